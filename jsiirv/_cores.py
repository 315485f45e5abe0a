"""Sharing a plain call on a large batch among a CPU's cores.

XLA runs a loop over chunks on little more than one core, so the parts of a batch are called from threads. They all have
one shape, so batches of any size share their program.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jsiirv import _devices, _input, _precision
from jsiirv._sizes import next_power_of_two
from jsiirv._trees import is_own, is_shared, map_leaves

# Each thread holds a program's scratch memory.
_MOST_THREADS = 16
# A part has up to this many entries, which take far longer than the call does.
_PART_ENTRIES = 2**19
# With fewer parts than this, the overlap of the last two could cost more than the threads gain.
_FEWEST_PARTS = 4


def threads() -> int:
    return min(os.process_cpu_count() or 1, _MOST_THREADS)


def members_in_a_part(law: Any, *others: object) -> int:
    """Along the first batch axis; or 0 if the batch is best left whole."""
    # A user's law may call LAPACK, which deadlocks when it is run from several threads.
    if not law.batch_shape or not is_own(law) or law.parts():
        return 0
    entries = sum(leaf.size for leaf in jax.tree.leaves(law, is_shared) if not is_shared(leaf))
    if entries < _FEWEST_PARTS * _PART_ENTRIES or _input.is_off_host(law, others):
        return 0
    if not (_devices.on_cpu() and _input.is_plain_call() and jax.sharding.get_abstract_mesh().empty):
        return 0
    size = max(next_power_of_two(_PART_ENTRIES * law.batch_shape[0] // entries + 1) // 2, 1)
    return size if size < law.batch_shape[0] else 0


def in_parts[L, T](call: Callable[[L, slice], T], law: L, size: int, axis: int = 0) -> T:
    """`call` of each part of the batch and its place, with the results joined along this axis."""
    count, on_host = law.batch_shape[0], map_leaves(np.asarray, law)  # type: ignore[attr-defined]
    # JAX's settings are local to a thread.
    is_double, device = not _precision.is_single(), jax.config.jax_default_device

    def of_part(start: int) -> T:
        # The last part overlaps the one before, so that it has the same shape.
        first = min(start, count - size)
        place = slice(first, first + size)
        with jax.enable_x64(is_double), jax.default_device(device):
            return call(map_leaves(lambda leaf: leaf[place], on_host), place)

    def joined(*leaves: np.ndarray) -> jax.Array:
        last = leaves[-1][(slice(None),) * axis + (slice(-count % size, None),)]
        return jax.device_put(np.concatenate([*leaves[:-1], last], axis), may_alias=True)

    # The first call compiles the program in this thread, and returns as soon as it has started.
    started = of_part(0)
    with ThreadPoolExecutor(threads()) as pool:
        rest = list(pool.map(lambda start: jax.device_get(of_part(start)), range(size, count, size)))
    return jax.tree.map(joined, jax.device_get(started), *rest)
