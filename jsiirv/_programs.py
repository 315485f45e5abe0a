"""Keeping compiled programs few: lengths are rounded up to buckets, and old programs are let go."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jsiirv import _input, _precision
from jsiirv._input import Numbers
from jsiirv._sizes import bucket, next_power_of_two
from jsiirv._trees import Shape, for_kernel
from jsiirv._xla.padding import MANY_DIVISORS, to_divisible

T = TypeVar("T")

# A program on sums takes about 200 memory mappings, and Linux ends a process that has 65,530.
_MOST_PROGRAMS = 160
# A call on this many entries takes no longer than a call on one, so shorter ones are padded to it.
LEAST_LENGTH = 256
# A call on this many takes well under a millisecond, so up to here a length is padded to a power of two.
_CHEAP_LENGTH = 2**16
_KERNELS: list[Any] = []
_traces = 0


def kernel(*static: int) -> Callable[[Callable[..., T]], Any]:
    """`jax.jit` with these static arguments, for a function that plain calls reach with arrays of any shape.

    The concrete layout of a sum becomes an argument too, so that new weights or counts compile nothing. So a kernel
    cannot return a sum that users will hold.

    JAX would keep thousands of its programs. Here all are dropped whenever `_MOST_PROGRAMS` have been made, so a long
    loop over shapes runs in bounded memory, and a program that is still in use is compiled again now and then.
    """

    def compiled(function: Callable[..., T]) -> Any:
        @functools.wraps(function)
        def counted(*arguments: object) -> T:
            global _traces
            _traces += 1
            if _traces % _MOST_PROGRAMS == 0:
                for other in _KERNELS:
                    other.clear_cache()
            return function(*arguments)

        jitted = jax.jit(counted, static_argnums=static)
        _KERNELS.append(jitted)

        @functools.wraps(function)
        def call(*arguments: object) -> T:
            return jitted(*(given if place in static else for_kernel(given) for place, given in enumerate(arguments)))

        call.trace = jitted.trace  # type: ignore[attr-defined]
        return call

    return compiled


def first_rows(padded: T, count: int | None, arranged: Callable[[Numbers], Numbers]) -> T:
    """The first `count` rows of each array, then `arranged`. That is done on the host, where it compiles nothing."""

    def cut(leaf: jax.Array) -> jax.Array:
        if _input.is_traced(leaf):
            return arranged(leaf[:count])
        return jax.device_put(arranged(np.asarray(leaf)[:count]))

    return jax.tree.map(cut, padded)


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


def padded_draws(draw: Callable[[Shape], T], shape: Shape, cost: int, given: object) -> T:
    """`draw(shape)`, by way of one of a few lengths unless `given` is traced. Longer draws must extend shorter ones."""
    count = math.prod(shape)
    length = bucket_length(count, cost, traced=_input.is_traced(given))
    if count <= 1 or (length,) == shape:
        return draw(shape)
    return first_rows(draw((length,)), count, lambda rows: rows.reshape(shape + rows.shape[1:]))
