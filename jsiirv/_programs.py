"""Keeping compiled programs few: lengths are rounded up to buckets, and old programs are let go."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jsiirv import _input

T = TypeVar("T")

# A program on sums takes about 200 memory mappings, and Linux ends a process that has 65,530.
_MOST_PROGRAMS = 160
_KERNELS: list[Any] = []
_traces = 0


def kernel(*static: int) -> Callable[[Callable[..., T]], Any]:
    """`jax.jit` with these static arguments, for a function that plain calls reach with arrays of any shape.

    JAX would keep thousands of its programs. Here all are dropped whenever `_MOST_PROGRAMS` have been made, so a long
    loop over shapes runs in bounded memory, and a program that is still in use is compiled again now and then.
    """

    def compiled(function: Callable[..., T]) -> Any:
        @functools.wraps(function)
        def counted(*arguments: Any) -> T:
            global _traces
            _traces += 1
            if _traces % _MOST_PROGRAMS == 0:
                for other in _KERNELS:
                    other.clear_cache()
            return function(*arguments)

        _KERNELS.append(jax.jit(counted, static_argnums=static))
        return _KERNELS[-1]

    return compiled


def first_rows(padded: T, count: int | None, arranged: Callable[[Any], Any]) -> T:
    """The first `count` rows of each array, then `arranged`. That is done on the host, where it compiles nothing."""

    def cut(leaf: Any) -> Any:
        if _input.is_traced(leaf):
            return arranged(leaf[:count])
        return jax.device_put(arranged(np.asarray(leaf)[:count]))

    return jax.tree.map(cut, padded)
