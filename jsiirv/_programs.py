"""Keeping compiled programs few: lengths are rounded up to buckets, and old programs are let go."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from jsiirv import _devices, _input, _precision
from jsiirv._input import Numbers
from jsiirv._sharding import as_on_one_device
from jsiirv._sizes import bucket, next_power_of_two
from jsiirv._trees import Shape, for_kernel
from jsiirv._xla.allocator import keep_scratch_mapped
from jsiirv._xla.padding import MANY_DIVISORS, to_divisible

# A program on sums takes about 200 memory mappings, and Linux ends a process that has 65,530.
_MOST_PROGRAMS = 160
# A call on this many entries takes no longer than a call on one, so shorter ones are padded to it.
LEAST_LENGTH = 256
# A call on this many takes well under a millisecond, so up to here a length is padded to a power of two.
_CHEAP_LENGTH = 2**16
# These about halve the time that XLA takes to compile for a CPU. The pass makes several kernels of each short sum.
_UNOPTIMISED: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}


def kernel[T](*static: int, is_light: bool = False) -> Callable[[Callable[..., T]], Any]:
    """`jax.jit` with these static arguments, for a function that plain calls reach with arrays of any shape.

    The concrete layout of a sum becomes an argument too, so that new weights or counts compile nothing. So a kernel
    cannot return a sum that users will hold.

    JAX would keep thousands of its programs. Here only the `_MOST_PROGRAMS` that were last used are kept, so a long
    loop over shapes runs in bounded memory.

    A kernel `is_light` if it is only for plain calls, and its steps are so small that optimising them gains nothing.
    """

    def compiled(function: Callable[..., T]) -> Any:
        def program_for(*arguments: object) -> tuple[Any, list[object]]:
            passed = [given if place in static else for_kernel(given) for place, given in enumerate(arguments)]
            leaves, structure = jax.tree.flatten([given for place, given in enumerate(passed) if place not in static])
            shapes = tuple([getattr(leaf, "shape", ()) for leaf in leaves])
            signature = structure, shapes, _precision.is_single(), *(passed[place] for place in static)
            return _program(function, static, _devices.on_cpu(leaves), is_light, signature), passed

        @functools.wraps(function)
        def call(*arguments: object) -> T:
            program, passed = program_for(*arguments)
            return program(*passed)

        def trace(*arguments: object) -> jax.stages.Traced:
            program, passed = program_for(*arguments)
            return program.trace(*passed)

        def ahead_of_time(*arguments: object) -> Callable[..., T]:
            """Compiled now, for these static arguments, and for others that are shaped like these."""
            program = trace(*arguments).lower().compile()
            return lambda *like: program(*(for_kernel(given) for at, given in enumerate(like) if at not in static))

        call.trace, call.compiled = trace, ahead_of_time  # type: ignore[attr-defined]
        return call

    return compiled


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def _program(
    function: Callable[..., object], static: tuple[int, ...], is_cpu: bool, is_light: bool, signature: Hashable
) -> Any:
    """JAX keeps a function's programs as long as the function lives, so each signature gets a function of its own."""
    keep_scratch_mapped()

    @functools.wraps(function)
    def traced(*arguments: object) -> object:
        def with_static(*given: object) -> object:
            return function(*(arguments[place] if place in static else part for place, part in enumerate(given)))

        with _devices.own_settings(is_cpu):
            return as_on_one_device(with_static, [None if at in static else part for at, part in enumerate(arguments)])

    return jax.jit(traced, static_argnums=static, compiler_options=_UNOPTIMISED if is_light and is_cpu else None)


def first_rows[T](padded: T, count: int | None, arranged: Callable[[Numbers], Numbers]) -> T:
    """The first `count` rows of each array, then `arranged`. In the host's memory that compiles nothing."""

    def cut(leaf: jax.Array) -> jax.Array:
        if _input.is_off_host(leaf):
            return arranged(leaf[:count])
        return jax.device_put(arranged(np.asarray(leaf)[:count]), may_alias=True)

    return jax.tree.map(cut, padded)


def takes_buckets(*given: object) -> bool:
    """A traced call has a program of its own anyway, and padding would move the parts of an array that is on a mesh."""
    return (
        not _input.is_traced(*given) and _devices.mesh_of(filter(_devices.is_committed, jax.tree.leaves(given))).empty
    )


def bucket_length(length: int, each: int, *, traced: bool = False) -> int:
    """The padded number of queries or draws, where each costs as much as this many entries.

    A traced call has a program of its own anyway, so it is padded only to a length that has many divisors.
    """
    if length > _CHEAP_LENGTH:
        # A few lengths to an octave, each of which has many divisors.
        unit = MANY_DIVISORS * next_power_of_two(length) // 2**13
        return min(-(-length // unit) * unit, _precision.MOST_ENTRIES)
    if traced or length <= 1:
        return bucket(length) if to_divisible(length) else length
    return bucket(max(length, LEAST_LENGTH // max(each, 1)), coarse_below=_CHEAP_LENGTH // max(each, 1))


def padded_draws[T](draw: Callable[[Shape], T], shape: Shape, cost: int, given: object) -> T:
    """`draw(shape)`, by way of one of a few lengths unless `given` is traced. Longer draws must extend shorter ones."""
    count = math.prod(shape)
    length = bucket_length(count, cost, traced=not takes_buckets(given))
    if count <= 1 or (length,) == shape:
        return draw(shape)
    return first_rows(draw((length,)), count, lambda rows: rows.reshape(shape + rows.shape[1:]))
