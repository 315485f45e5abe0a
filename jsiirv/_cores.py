"""Sharing a plain call on a large batch among a CPU's cores.

XLA runs a loop over chunks on little more than one core, so the parts of a batch are called from threads. They all have
one shape, so batches of any size share their program. For that, the last part overlaps the one before.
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
# With fewer parts than this, the work that is done twice in the overlap could cost more than the threads gain.
_FEWEST_PARTS = 4


def threads() -> int:
    return min(os.process_cpu_count() or 1, _MOST_THREADS)


def members_in_a_part(law: Any, *others: object) -> int:
    """Along the first batch axis; or 0 if the batch is best left whole."""
    if not law.batch_shape:
        return 0
    entries = sum(np.size(leaf) for leaf in jax.tree.leaves(law, is_shared) if not is_shared(leaf))
    if entries < _FEWEST_PARTS * _PART_ENTRIES or _input.is_off_host(law, others) or not _is_all_own(law):
        return 0
    if not (_devices.on_cpu() and _input.is_plain_call() and jax.sharding.get_abstract_mesh().empty):
        return 0
    size = max(next_power_of_two(_PART_ENTRIES * law.batch_shape[0] // entries + 1) // 2, 1)
    return size if size < law.batch_shape[0] else 0


def _is_all_own(law: Any) -> bool:
    """A user's law may call LAPACK, which can deadlock when it is run from several threads."""
    return is_own(law) and all(map(_is_all_own, law.parts()))


def in_parts(kernel: Any, law: Any, size: int, others: Callable[[slice], tuple[object, ...]], axis: int = 0) -> Any:
    """`kernel(part, *others(place))` for each part of the batch, with the results joined along this axis."""
    count, on_host, is_double = law.batch_shape[0], map_leaves(np.asarray, law), not _precision.is_single()

    def arguments(start: int) -> tuple[object, ...]:
        place = slice(min(start, count - size), min(start + size, count))
        return map_leaves(lambda leaf: leaf[place], on_host), *others(place)

    # JAX's settings are local to a thread, so the program is compiled in the caller's.
    program = kernel.compiled(*arguments(0))

    def of_part(start: int) -> object:
        with jax.enable_x64(is_double):
            return jax.device_get(program(*arguments(start)))

    def joined(*leaves: np.ndarray) -> jax.Array:
        overlap = len(leaves) * size - count
        last = np.split(leaves[-1], [overlap], axis)[1]
        return jax.device_put(np.concatenate([*leaves[:-1], last], axis), may_alias=True)

    with ThreadPoolExecutor(threads()) as pool:
        return jax.tree.map(joined, *pool.map(of_part, range(0, count, size)))
