"""Running an experiment's trials in chunks, on one device or many."""

import collections
import functools
import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from tqdm.auto import tqdm

from jsiirv import _input, _precision
from jsiirv._chunks import chunk_for
from jsiirv._programs import kernel
from jsiirv._sizes import bucket
from jsiirv._xla.thread_pool import waits_in_pool
from jsiirv.trials.experiment import Experiment, trial
from jsiirv.trials.results import Trials

# The most trials in one call. Their results take up to 12 bytes each, so this is 3 GiB.
MOST_RESULTS = 2**28
# Each thread holds a chunk of trials in memory.
_MOST_THREADS = 16
_PROGRAMS_KEPT = 32
# Sizing a chunk from a jaxpr takes milliseconds. JAX reuses a trial's jaxpr, so the answer can be kept.
_chunk_for_trial = functools.lru_cache(maxsize=_PROGRAMS_KEPT)(chunk_for)


class Workers(NamedTuple):
    """Where trials run, and how many at once."""

    chunk: int | None  # Trials at once on each device, or None until `sized_for` chooses.
    mesh: Mesh | None  # None for the default device.

    @property
    def devices(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    @property
    def span_hosts(self) -> bool:
        return self.mesh is not None and self.mesh.is_multi_process

    def sized_for(self, experiment: Experiment, trials: int) -> "Workers":
        """With a chunk that shares `trials` evenly, rounded so that few programs are compiled."""
        most = self.chunk or _chunk_for_trial(trial.trace(experiment, np.int32(0)).jaxpr.jaxpr)
        per_device = math.ceil(trials / self.devices)
        chunks = math.ceil(per_device / most)
        even = bucket(math.ceil(per_device / chunks), coarse_below=8)
        # With four chunks or more, the padding of the last one costs little, and one size serves every count.
        return self._replace(chunk=even if even <= most and per_device < 4 * most else most)

    def step(self) -> int:
        """Trials at once on all the devices together."""
        assert self.chunk is not None
        return self.chunk * self.devices

    def staged(self, experiment: Experiment, trials: int) -> Trials:
        """All the trials as one loop, for use under a transformation."""
        firsts = jnp.arange(0, trials, self.step(), dtype=jnp.int32)
        # With `jax.checkpoint`, a gradient computes each chunk again, and does not store every trial's working.
        results = jax.lax.map(jax.checkpoint(lambda first: run_chunk(experiment, first, self)), firsts)
        return jax.tree.map(lambda leaf: leaf.reshape(-1)[:trials], results)

    def stream(self, experiment: Experiment, start: int, stop: int) -> Iterator[Trials]:
        """Trials start..stop-1 in order, as NumPy arrays."""
        shared = experiment if self.mesh is None else _on_every_device(experiment, self.mesh)
        # JAX's settings are local to a thread, so the program is compiled in the caller's and not in the pool's.
        traced, is_double = run_chunk.trace(shared, np.int32(0), self), not _precision.is_single()
        may_deadlock = jax.default_backend() == "cpu" and waits_in_pool(traced.jaxpr.jaxpr)
        if self.devices > 1 and not self.span_hosts and may_deadlock:
            # CPU devices share one thread pool. If each waited inside it, no thread would be left, so use one device.
            yield from self._replace(mesh=None).stream(experiment, start, stop)
            return
        program = traced.lower().compile()

        def run(first: int) -> Trials:
            with jax.enable_x64(is_double):
                result = program(shared, np.int32(first))
                result = multihost_utils.process_allgather(result, tiled=True) if self.span_hosts else result
            return jax.tree.map(lambda leaf: np.asarray(leaf)[: stop - first], result)

        threads = self._threads() if stop - start > self.step() and not may_deadlock else 1
        pending = collections.deque[Future[Trials]]()
        with ThreadPoolExecutor(threads) as pool:
            try:
                for first in range(start, stop, self.step()):
                    pending.append(pool.submit(run, first))
                    # Every host must start the same chunks, even if the caller stops early, so hosts run none ahead.
                    if len(pending) > (0 if self.span_hosts else threads):
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                pool.shutdown(cancel_futures=True)

    def _threads(self) -> int:
        """How many chunks run at once.

        On a CPU, a chunk for each core is over twice as fast as letting XLA split one chunk among the cores. On an
        accelerator, a second chunk keeps it busy while the first one's results are fetched.
        """
        if self.mesh is not None:
            return 1
        return min(os.cpu_count() or 1, _MOST_THREADS) if jax.default_backend() == "cpu" else 2


@kernel(1)
def _on_every_device(experiment: Experiment, mesh: Mesh) -> Experiment:
    # `device_put` cannot copy a key to other hosts.
    return jax.lax.with_sharding_constraint(experiment, NamedSharding(mesh, PartitionSpec()))


@kernel(2)
def run_chunk(experiment: Experiment, first: Array, workers: Workers) -> Trials:
    indices = first + jnp.arange(workers.step(), dtype=first.dtype)
    run = jax.vmap(trial, (None, 0))
    if workers.mesh is not None:
        # Each device then loops by itself, and none waits for another until the results are gathered.
        shared, split = PartitionSpec(), PartitionSpec("trials")
        run = jax.shard_map(run, mesh=workers.mesh, in_specs=(shared, split), out_specs=split, check_vma=False)
    return run(experiment, indices)


def as_workers(chunk: int | None, devices: Sequence[jax.Device] | None) -> Workers:
    chunk = None if chunk is None else _input.as_size("chunk", chunk)
    if devices is None:
        return Workers(chunk, None)
    listed = list(np.ravel(devices)) if isinstance(devices, Sequence | np.ndarray) else [devices]
    if not listed or not all(isinstance(device, jax.Device) for device in listed) or len(set(listed)) < len(listed):
        raise TypeError(f"devices must be a list of distinct JAX devices, such as jax.devices(), not {devices!r}")
    return Workers(chunk, Mesh(np.array(listed), ("trials",), axis_types=(AxisType.Auto,)))


def check_results(count: int) -> None:
    if count > MOST_RESULTS:
        raise ValueError(f"that is {count:,} trials in all, over {MOST_RESULTS:,}; run them in parts with other keys")


def progress_bar(total: int | None, done: int = 0) -> tqdm:
    """It appears after two seconds, and only in a terminal or a notebook."""
    return tqdm(total=total, initial=done, unit=" trials", unit_scale=True, delay=2, leave=False, disable=None)
