"""What the author of a law needs beside `js.Law`. The manual's page on extending it shows their use."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterable
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._trees import static
from jsiirv.laws.forms import Consecutive, FlatPieces, LinearPieces, PointMasses
from jsiirv.laws.law import Law
from jsiirv.laws.moments import Moments
from jsiirv.numerics.floats import as_value
from jsiirv.numerics.scaled import Depth, Scaled

__all__ = ["Consecutive", "Depth", "FlatPieces", "LinearPieces", "Moments", "PointMasses", "Scaled", "pytree", "static"]


# A law is marked as invalid by NaN, so one with no float of its own is given this field to hold that.
_MARK = "_mark"


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """A class decorator that makes a frozen dataclass, which `jit`, `vmap` and `grad` take as an argument.

    The constructor turns numbers, lists of them and NumPy arrays into JAX arrays of the current precision. A field may
    also hold a law, another pytree or None, or be declared with `static`. `__post_init__` runs only when you build an
    object, so it may check concrete parameters. Objects pickle by the name of their class, and open only in the
    precision that wrote them.

    Args:
        cls: a class with annotated fields.

    Returns:
        The same class, registered with JAX.

    Raises:
        ValueError: from the constructor, if an integer is too large for the current precision.

    Example:
        >>> import jax, jsiirv as js
        >>> @js.extend.pytree
        ... class Interval:
        ...     low: jax.Array
        ...     high: jax.Array
        >>> print(jax.tree.map(lambda end: 2 * end, Interval(1, 3)).high)
        6
    """
    made: Any = dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    fixed = [field.name for field in dataclasses.fields(made) if field.metadata.get("static")]
    traced = [field.name for field in dataclasses.fields(made) if field.name not in fixed]
    plain_init = made.__init__

    @functools.wraps(plain_init)
    def init(self: object, *arguments: object, **named: object) -> None:
        plain_init(self, *arguments, **named)
        fields = vars(self)
        fields.update({name: _as_arrays(name, fields[name]) for name in traced} | {_MARK: None})
        if isinstance(self, Law) and not any(
            jnp.issubdtype(getattr(leaf, "dtype", int), np.floating) for leaf in jax.tree.leaves(self)
        ):
            fields[_MARK] = _input.on_device(np.zeros(self.batch_shape))

    def flatten(self: object) -> tuple[list[object], tuple[object, ...]]:
        return [vars(self)[name] for name in (*traced, _MARK)], tuple(vars(self)[name] for name in fixed)

    def unflatten(settings: tuple[object, ...], children: Iterable[object]) -> T:
        # JAX also puts placeholders into the fields, so the constructor is passed by.
        self = object.__new__(cls)
        vars(self).update(zip((*fixed, *traced, _MARK), (*settings, *children), strict=True))
        return self

    made.__init__, made.__getstate__, made.__setstate__ = init, _state, _restore
    for name in {"member_bulk", "member_sample"} & vars(cls).keys():
        setattr(cls, name, _giving_integers(vars(cls)[name]))
    jax.tree_util.register_pytree_node(cls, flatten, unflatten)
    return cls


def _as_arrays(name: str, given: object) -> object:
    def converted(leaf: object) -> object:
        if not isinstance(leaf, Array | np.ndarray | np.generic | numbers.Number | list) and not hasattr(leaf, "iloc"):
            return leaf
        array = _input.as_numbers(name, leaf)
        if array.dtype == bool:
            return jnp.asarray(array)
        return _input.on_device(
            array if _input.is_traced(array) or array.dtype.kind not in "iu" else _input.as_integers(name, array)[0]
        )

    def is_whole_field(node: object) -> bool:
        return isinstance(node, Law) or (isinstance(node, list) and not any(isinstance(item, Law) for item in node))

    return jax.tree.map(converted, given, is_leaf=is_whole_field)


def _giving_integers(method: Callable[..., object]) -> Callable[..., object]:
    """So that an author may return Python numbers, or whole floats."""
    return functools.wraps(method)(lambda *arguments: jax.tree.map(as_value, method(*arguments)))


def _state(self: object) -> tuple[str, dict[str, object]]:
    return _precision.float_type().name, vars(self)


def _restore(self: object, state: tuple[str, dict[str, object]]) -> None:
    _precision.check_stored(state[0])
    vars(self).update(state[1])
