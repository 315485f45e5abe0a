"""Running a study's trials block by block: as one traced loop, or from the host."""

import collections
import functools
import math
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.extend.core import Jaxpr

from jsiirv import _cores, _devices, _input, _precision
from jsiirv._chunks import chunk_for
from jsiirv._sharding import reads_mesh
from jsiirv._trees import for_kernel
from jsiirv._xla.thread_pool import waits_in_pool
from jsiirv.simulation.checkpoint import Checkpoint
from jsiirv.simulation.collecting import blank_results, check_results, fill
from jsiirv.simulation.study import HostStep, Study, one_trial, prepare, run_block
from jsiirv.simulation.workers import Workers, block_for

# The host takes far longer over a trial than a device does, and progress is shown and saved only between blocks.
_MOST_FOR_HOST = 128
_FIRST = np.int32(0)


@functools.lru_cache(maxsize=32)
def _chunk_for_trial(program: Jaxpr, is_cpu: bool) -> int:
    """Sizing a chunk takes milliseconds. JAX reuses a trial's jaxpr, so the answer can be kept."""
    with _devices.own_settings(is_cpu):
        return chunk_for(program)


class Run:
    """The first `trials` trials of each of a study's first `members`, in that order.

    On a CPU, `step` bounds how many trials are run before any is seen, for a caller that may stop early.
    """

    def __init__(
        self,
        study: Study,
        members: int,
        trials: int,
        workers: Workers,
        host: HostStep | None = None,
        step: int | None = None,
    ) -> None:
        self.members, self.trials, self.host = members, trials, host
        workers = Workers(workers.chunk) if workers.devices and reads_mesh(study) else workers
        self.is_traced, self.home = _input.is_staging(study), _devices.home_of(study)
        self.is_cpu = (
            workers.devices[0].platform == "cpu" if workers.devices else _devices.on_cpu(jax.tree.leaves(study))
        )
        self.first = prepare(study, _FIRST, _FIRST, 1)
        traced = one_trial.trace(study, self.first, _FIRST)
        self.shapes = traced.out_info if host is None else host.shapes
        check_results(members * trials, self.shapes)
        # CPU devices share one thread pool. If each waited inside it, no thread would be left to do the work.
        self.waits = self.is_cpu and waits_in_pool(traced.jaxpr.jaxpr)
        self.study = (workers.with_one_device_a_host() if self.waits else workers).placed(study)
        if workers.devices:
            self.first = prepare(self.study, _FIRST, _FIRST, 1)
        mesh = _devices.mesh_of(jax.tree.leaves(self.study))
        self.devices = math.prod(mesh.shape[axis] for axis in (*mesh.auto_axes, *mesh.explicit_axes))
        self.spans_hosts = not self.is_traced and not all(
            leaf.is_fully_addressable for leaf in jax.tree.leaves(self.study) if isinstance(leaf, Array)
        )
        most = workers.chunk or (_MOST_FOR_HOST if host else _chunk_for_trial(traced.jaxpr.jaxpr, self.is_cpu))
        self.block = block_for(members, min(step, trials) if step and self.is_cpu else trials, self.devices, most)

    def results(self, store: Checkpoint | None = None) -> Any:
        """The trials' results, stacked as `[members * trials, ...]`, on the device of the study's arrays."""
        if self.is_traced:
            return self._in_one_loop()
        shapes, structure = jax.tree.flatten(self.shapes)
        arrays = blank_results(self.members * self.trials, shapes)
        fill(arrays, lambda done: map(jax.tree.leaves, self.parts(done)), store, self.spans_hosts)
        return jax.device_put(jax.tree.unflatten(structure, arrays), self.home, may_alias=True)

    def _prepared(self, member: Array | np.int32) -> Any:
        return prepare(self.study, member, np.int32(max(self.members - 1, 0)), self.block.members)

    def _in_one_loop(self) -> Any:
        def of_members(member: Array | np.int32) -> Any:
            prepared = self._prepared(member) if self.members > 1 else self.first
            # With `jax.checkpoint`, a gradient computes each block again, and does not store every trial's working.
            run = jax.checkpoint(lambda first: run_block(self.study, prepared, first, self.block))
            return jax.lax.map(run, jnp.arange(0, self.trials, self.block.trials, dtype=jnp.int32))

        def in_order(leaf: Array) -> Array:
            groups, steps, members, trials, *own = leaf.shape
            grid = leaf.swapaxes(1, 2).reshape(groups * members, steps * trials, *own)
            return grid[: self.members, : self.trials].reshape(self.members * self.trials, *own)

        firsts = jnp.arange(0, self.members, self.block.members, dtype=jnp.int32)
        return jax.tree.map(in_order, jax.lax.map(of_members, firsts))

    def parts(self, done: int = 0) -> Iterator[Any]:
        """The results of the trials after the first `done`, in order, some at a time, as NumPy arrays."""
        fetched = self._fetched(done)
        return fetched if self.host is None else map(self.host.finish, fetched)

    def _blocks(self, done: int) -> Iterator[tuple[Any, int, int]]:
        """For each block: its members, prepared; the first one's number; and its first trial."""
        start, block = done // self.trials, self.block
        for member in range(start, self.members, block.members):
            prepared = self.first if (member, block.members) == (0, 1) else self._prepared(np.int32(member))
            prepared = for_kernel(prepared)
            resumed = done % self.trials if (member, block.members) == (start, 1) else 0
            yield from ((prepared, member, first) for first in range(resumed, self.trials, block.trials))

    def _fetched(self, done: int) -> Iterator[Any]:
        is_double, study, program = not _precision.is_single(), for_kernel(self.study), None

        def run(program: jax.stages.Compiled, prepared: Any, member: int, first: int) -> Any:
            with jax.enable_x64(is_double):
                results = program(study, prepared, np.int32(first))
                results = multihost_utils.process_allgather(results, tiled=True) if self.spans_hosts else results

            def wanted(leaf: Array) -> np.ndarray:
                grid = np.asarray(leaf)[: self.members - member, : self.trials - first]
                rows = grid.reshape(len(grid) * grid.shape[1], *leaf.shape[2:])
                return rows[max(done - member * self.trials - first, 0) :]

            return jax.tree.map(wanted, results)

        threads, pending = self._threads(), collections.deque[Future[Any]]()
        with ThreadPoolExecutor(threads) as pool:
            try:
                for prepared, member, first in self._blocks(done):
                    # JAX's settings are local to a thread, so the program is compiled in the caller's.
                    program = program or run_block.trace(self.study, prepared, _FIRST, self.block).lower().compile()
                    pending.append(pool.submit(run, program, prepared, member, first))
                    # Every host must start the same blocks, even if the caller stops early, so hosts run none ahead.
                    if len(pending) > (0 if self.spans_hosts or self.waits else threads):
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                pool.shutdown(cancel_futures=True)

    def _threads(self) -> int:
        """How many blocks run at once.

        On a CPU, a block for each core is over twice as fast as letting XLA split one block among the cores. On an
        accelerator, a second block keeps it busy while the first one's results are fetched.
        """
        if self.devices > 1:
            return 1
        return _cores.threads() if self.is_cpu else 2
