"""Keeping the values of derived laws inside the integer type."""

import jax
import jax.numpy as jnp
import numpy as np

from jsiirv import _input, _precision
from jsiirv._input import Numbers, nan_unless
from jsiirv._trees import broadcast_batch, map_leaves
from jsiirv.laws import queries
from jsiirv.laws.batched import ends_of
from jsiirv.laws.law import Law


def poisoned_law[L: Law](law: L, good: jax.Array) -> L:
    """`law`, with NaN for the members that are not `good`."""

    def poison(leaf: jax.Array) -> jax.Array:
        is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
        return nan_unless(jnp.expand_dims(good, range(good.ndim, leaf.ndim)), leaf) if is_float else leaf

    return map_leaves(poison, broadcast_batch(law, law.batch_shape, good.shape))


def within_range[L: Law](law: L, factor: Numbers, shift: Numbers, good: Numbers = True) -> L:
    """`law`, after checking that the values of `factor * law + shift` fit the integer type.

    A concrete fault raises. If anything is traced, the members that do not fit, or are not `good`, become NaN.
    """
    low, high = (_input.as_floats("the law", end) for end in ends_of(law, queries.reach))
    factor, shift = _input.as_floats("factor", factor), _input.as_floats("shift", shift)
    largest = _precision.largest_value()
    xp = _input.namespace(low, factor, shift)
    reach = xp.maximum(abs(factor * low + shift), abs(factor * high + shift))
    rule = f"it must stay within {largest} of 0: use a coarser unit{_precision.x64_remedy()}"
    fits = _input.check(reach <= float(largest), "the law", reach, rule, verb="would reach") & good
    if not _input.is_traced(fits):
        return law
    return poisoned_law(law, jnp.broadcast_to(fits, np.broadcast_shapes(fits.shape, law.batch_shape)))
