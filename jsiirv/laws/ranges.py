"""Keeping the values of derived laws inside the integer type."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv import _input, _precision
from jsiirv._input import nan_unless
from jsiirv._trees import broadcast_batch, map_leaves
from jsiirv.laws import queries
from jsiirv.laws.batched import of_members
from jsiirv.laws.law import Law

L = TypeVar("L", bound=Law)


def poisoned_law(law: L, good: jax.Array) -> L:
    """`law`, with NaN for the members that are not `good`."""

    def poison(leaf: jax.Array) -> jax.Array:
        is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
        return nan_unless(jnp.expand_dims(good, range(good.ndim, leaf.ndim)), leaf) if is_float else leaf

    return map_leaves(poison, broadcast_batch(law, law.batch_shape, good.shape))


def within_range(law: L, factor: Any, shift: Any, good: Any) -> L:
    """`law`, once `factor * law + shift` is seen to fit. If that is traced, it is NaN where not, or not `good`."""
    with _input.kept_concrete(law):
        low, high = (_input.as_floats("the law", end) for end in of_members(law, queries.reach))
    factor, shift, largest = (
        _input.as_floats("factor", factor),
        _input.as_floats("shift", shift),
        _precision.largest_value(),
    )
    xp = _input.namespace(low, factor, shift)
    reach = xp.maximum(abs(factor * low + shift), abs(factor * high + shift))
    rule = f"it must stay within {largest} of 0: use a coarser unit{_precision.x64_remedy()}"
    fits = _input.check(reach <= float(largest), "the law", reach, rule, verb="would reach") & good
    return (
        poisoned_law(law, jnp.broadcast_to(fits, np.broadcast_shapes(fits.shape, law.batch_shape)))
        if _input.is_traced(fits)
        else law
    )
