"""Running an experiment's trials in chunks, on one device or many."""

import collections
import functools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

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

# Of one run's results, which take 12 bytes each.
MOST_RESULTS = 2**28
# Each holds a chunk in memory.
_MOST_THREADS = 16
_PROGRAMS_KEPT = 32
# JAX gives the same program for every run of a trial, and reading one takes milliseconds.
_chunk_for_trial = functools.lru_cache(maxsize=_PROGRAMS_KEPT)(chunk_for)


class Workers(NamedTuple):
    chunk: int | None  # On each device.
    mesh: Mesh | None

    @property
    def devices(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    @property
    def span_hosts(self) -> bool:
        return self.mesh is not None and self.mesh.is_multi_process

    def sized_for(self, experiment: Experiment, trials: int) -> "Workers":
        """With a chunk that shares `trials` evenly, rounded so that few programs are compiled."""
        most = self.chunk or _chunk_for_trial(trial.trace(experiment, np.int32(0)).jaxpr.jaxpr)
        each = -(-trials // self.devices)
        even = bucket(-(-each // -(-each // most)), coarse_below=8)
        return self._replace(chunk=even if even <= most and each < 4 * most else most)

    def step(self) -> int:
        assert self.chunk is not None
        return self.chunk * self.devices

    def staged(self, experiment: Experiment, trials: int) -> Trials:
        """All the trials as one loop, for use under a transformation."""
        firsts = jnp.arange(0, trials, self.step(), dtype=jnp.int32)
        # Reverse mode then keeps no trial's intermediate results.
        results = jax.lax.map(jax.checkpoint(lambda first: run_chunk(experiment, first, self)), firsts)
        return jax.tree.map(lambda leaf: leaf.reshape(-1)[:trials], results)

    def stream(self, experiment: Experiment, start: int, stop: int) -> Iterator[Trials]:
        """Trials start..stop-1 in order, as NumPy arrays."""
        shared = experiment if self.mesh is None else _on_every_device(experiment, self.mesh)
        # Compiled here, since JAX's settings belong to the calling thread.
        traced, is_double = run_chunk.trace(shared, np.int32(0), self), not _precision.is_single()
        may_deadlock = jax.default_backend() == "cpu" and waits_in_pool(traced.jaxpr.jaxpr)
        if self.devices > 1 and not self.span_hosts and may_deadlock:
            # CPU devices share one thread pool, so one of them does the work.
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
                    # Hosts must all start the same chunks, so theirs are not queued.
                    if len(pending) > (0 if self.span_hosts else threads):
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                pool.shutdown(cancel_futures=True)

    def _threads(self) -> int:
        """A chunk for each core is over twice as fast as XLA's sharing of one. An accelerator needs one in waiting."""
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


def as_workers(chunk: Any, devices: Any) -> Workers:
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
