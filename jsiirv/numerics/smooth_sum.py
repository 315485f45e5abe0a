"""The sum of a smooth function over any number of integers, from a few thousand of its values.

By Poisson's summation formula, every K-th value of a function that is smooth on the scale K gives its sum to a
rounding. Near the low end the function may be rough, so smooth windows share it out among the strides 1, 2, 4, ...,
and each stride takes over at a distance in proportion to it.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from jsiirv.numerics.floats import as_float

# The longest stride covers the range in at most 2**9 steps.
_STEP_BITS = 9
# In units of its stride, a window opens like a normal law's cdf with this mean and standard deviation.
_OPENS_AT, _OPENS_OVER = 13, 1.5
# By this many of its own steps, a stride has handed everything over to the next.
_STEPS = 4 * _OPENS_AT


def smooth_sum(function: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Over low..high. If that is wide, `function` must vanish at `high`, and be rough only near `low`."""
    bits = 8 * low.dtype.itemsize
    top = jnp.maximum(bits - lax.clz(high - low) - _STEP_BITS, 0)
    lower_levels, lower_steps = np.divmod(np.arange((bits - 1 - _STEP_BITS) * _STEPS), _STEPS)
    level = jnp.concatenate([jnp.asarray(lower_levels), jnp.full(2**_STEP_BITS, top)])
    step = np.r_[lower_steps, np.arange(2**_STEP_BITS)]
    is_top = np.arange(len(step)) >= len(lower_steps)
    is_used = (is_top | (level < top)) & (step <= (high - low) >> level)
    opened, handed_over = (ndtr((step / stride - _OPENS_AT) / _OPENS_OVER) for stride in (1, 2))
    weight = (jnp.where(level > 0, opened, 1) - jnp.where(is_top, 0, handed_over)) * as_float(1 << level)
    return jnp.sum(jnp.where(is_used, weight, 0) * function(low + (jnp.where(is_used, step, 0) << level)))
