"""Pytrees with leading batch axes, and mapping one-member functions over them."""

import copy
import dataclasses
import functools
import hashlib
import math
from annotationlib import Format, get_annotations
from collections.abc import Callable
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv import _input, _precision
from jsiirv._sharding import as_on_one_device

Shape = tuple[int, ...]


def static(**options: Any) -> Any:
    """A field of a `pytree` class that is part of its structure, and so is never traced or batched.

    Its value must be hashable. Each new value compiles new programs.

    Args:
        **options: passed to `dataclasses.field`, such as `default`.

    Returns:
        The field, to assign in the body of the class.

    Example:
        >>> import jax, jsiirv as js
        >>> @js.extend.pytree
        ... class Die:
        ...     bias: jax.Array
        ...     faces: int = js.extend.static(default=6)
        >>> len(jax.tree.leaves(Die(0.5)))
        1
    """
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """A frozen dataclass that `jit`, `vmap` and `grad` take as an argument. Users have `extend.pytree`."""
    # JAX takes dataclasses with equally many fields to have equal structures, so each carries its name.
    cls.__annotations__ = {**get_annotations(cls, format=Format.FORWARDREF), "_kind": str}
    cls._kind = static(default=cls.__name__, kw_only=True)  # type: ignore[attr-defined]
    # Without these, `copy` would take the route of `pickle`, which needs concrete arrays and plans a sum afresh.
    for name, method in (("__copy__", _copy), ("__deepcopy__", _deep_copy)):
        if not hasattr(cls, name):
            setattr(cls, name, method)
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls))


def _copy(node: Any) -> Any:
    return dataclasses.replace(node)


def _deep_copy(node: Any, memo: dict[int, object]) -> Any:
    fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(node) if field.init}
    return dataclasses.replace(node, **copy.deepcopy(fields, memo))


@pytree
class Shared[T]:
    """Arrays without batch axes, common to every member of a batch."""

    content: T


@jax.tree_util.register_static
class Concrete[T](Shared[T]):
    """Shared NumPy arrays that the caller's `jit`, `vmap` and `grad` leave concrete.

    Our own kernels take them as arguments (see `for_kernel`), so that new values compile nothing.
    """

    @functools.cached_property
    def _identity(self) -> tuple[Any, ...]:
        leaves, structure = jax.tree.flatten(self.content)
        digests = ((leaf.shape, hashlib.sha256(leaf.tobytes()).digest()) for leaf in map(np.asarray, leaves))
        return (structure, *digests)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Concrete) and self._identity == other._identity


def is_own(thing: object) -> bool:
    """Whether its class is the library's, and not one that a user wrote."""
    return type(thing).__module__.startswith("jsiirv.")


def is_shared(node: object) -> bool:
    return isinstance(node, Shared)


def for_kernel[T](tree: T) -> T:
    """`tree` with its concrete arrays turned into leaves."""
    if isinstance(tree, jax.Array | np.ndarray):
        return tree
    nodes, structure = jax.tree.flatten(tree, is_leaf=is_shared)
    first = tree[0] if isinstance(tree, tuple) and tree else tree
    is_law = hasattr(type(first), "batch_shape")
    if is_law and nodes and nodes[0] is first:
        raise TypeError(
            f"{type(first).__name__} is not a pytree; put @js.extend.pytree above the class, as for any subclass"
        )
    other_float = np.dtype("float64" if _precision.is_single() else "float32")
    if is_law and any(getattr(node, "dtype", None) is other_float for node in nodes):
        raise ValueError("this law was built in the other precision; set jax_enable_x64 once, before building any law")
    if not any(map(is_shared, nodes)):
        return tree
    return jax.tree.unflatten(structure, [Shared(node.content) if is_shared(node) else node for node in nodes])


def map_leaves[T](function: Callable[..., Any], tree: T, *rest: T) -> T:
    """Apply `function` to the leaves that have batch axes."""
    return jax.tree.map(
        lambda node, *others: node if is_shared(node) else function(node, *others), tree, *rest, is_leaf=is_shared
    )


def for_leaves(tree: object, batched: object, shared: object) -> Any:
    """A prefix of `tree` with one thing for the leaves that have batch axes, and another for the rest."""
    return jax.tree.map(lambda node: shared if is_shared(node) else batched, tree, is_leaf=is_shared)


def reshape_batch[T](tree: T, old: Shape, new: Shape) -> T:
    return map_leaves(lambda leaf: leaf.reshape(new + leaf.shape[len(old) :]), tree)


def broadcast_batch[T](tree: T, old: Shape, new: Shape) -> T:
    if old == new:
        return tree
    with _input.kept_concrete(tree):
        return map_leaves(lambda leaf: jnp.broadcast_to(leaf, new + leaf.shape[len(old) :]), tree)


def member_of[T](tree: T, batch: Shape, member: jax.Array | int) -> T:
    """The member with this number in the flattened batch."""
    flat = reshape_batch(tree, batch, (math.prod(batch),))
    # JAX refuses to index an empty axis, even in a loop of no steps.
    return map_leaves(lambda leaf: leaf[member] if len(leaf) else jnp.zeros_like(leaf, shape=leaf.shape[1:]), flat)


def index_batch[T](tree: T, shape: Shape, index: Any) -> T:
    index = index if isinstance(index, tuple) else (index,)
    if not _input.is_traced(index):
        # JAX would clamp an index that is out of range; NumPy raises.
        np.broadcast_to(0, shape)[index]
    xp = _input.namespace(index)
    members = xp.arange(math.prod(shape)).reshape(shape)[index]
    with _input.kept_concrete(tree, index):
        return picked(tree, shape, members)


@functools.partial(jax.jit, static_argnums=1)
def picked[T](tree: T, shape: Shape, members: jax.Array) -> T:
    """The members with these numbers in the flattened batch."""

    def gathered(tree: T, members: jax.Array) -> T:
        return map_leaves(lambda leaf: leaf[members], reshape_batch(tree, shape, (math.prod(shape),)))

    return as_on_one_device(gathered, [tree, members])


def map_batch[T](function: Callable[..., T], *arguments: tuple[Any, Shape]) -> T:
    """Map over (tree, batch shape) pairs that broadcast. Work on a tree is not repeated for its copies."""
    shape = np.broadcast_shapes(*(own for _, own in arguments))
    aligned = [(1,) * (len(shape) - len(own)) + own for _, own in arguments]
    for axis in reversed(range(len(shape))):
        in_axes = tuple(
            for_leaves(tree, 0, None) if own[axis] != 1 else None
            for (tree, _), own in zip(arguments, aligned, strict=True)
        )
        function = jax.vmap(function, in_axes, axis_size=shape[axis])
    return function(*(reshape_batch(tree, own, tuple(n for n in own if n != 1)) for tree, own in arguments))
