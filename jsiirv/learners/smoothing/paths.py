"""Random paths through knots in order, from the first to the last.

A CPU takes the knots one by one. An accelerator would launch kernels for each, so it does more work in a few steps.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv.numerics.floats import as_float

# The score of a step that cannot be taken: far below any other, yet finite, so that no difference of two is NaN.
RULED_OUT = -1e30


def step_chances(scores: Array) -> Array:
    """The probability that a path takes each step, if its log weight is the sum of `scores[a, b]` over its steps.

    The knots must number one more than a power of two.
    """
    return lax.platform_dependent(scores, cpu=knot_by_knot, default=by_halves)


def knot_by_knot(scores: Array) -> Array:
    number = jnp.arange(len(scores))

    def add_knot(onward: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
        knot, row = given
        top = jnp.max(row + onward)
        weights = jnp.exp(row + onward - top)
        # Transition probabilities add to 1 however much the scores of many samples were rounded.
        return jnp.where(number == knot, top + jnp.log(weights.sum()), onward), weights * (1 / weights.sum())

    steps = lax.scan(add_knot, jnp.zeros(len(number)), (number[:-1], scores[:-1]), reverse=True)[1]
    steps = jnp.triu(jnp.pad(steps, ((0, 1), (0, 0))), 1)
    visits = lax.fori_loop(
        0, len(number) - 1, lambda knot, visits: visits + visits[knot] * steps[knot], as_float(number == 0)
    )
    return visits[:, None] * steps


def by_halves(scores: Array) -> Array:
    onward = jnp.append(_log_product(_between_all(scores[:-1, :-1]), scores[:-1, -1:]), 0)
    steps = jnp.triu(jax.nn.softmax(scores + onward, axis=1), 1)
    start = as_float(jnp.arange(len(scores)) == 0)
    visits = lax.linalg.triangular_solve(-steps, start[None], left_side=False, lower=False, unit_diagonal=True)
    return visits.T * steps


def _log_product(a: Array, b: Array) -> Array:
    """The product of matrices that are held as logs."""
    terms = a[..., None] + b[..., None, :, :]
    top = lax.stop_gradient(terms.max(axis=-2))
    return top + jnp.log(jnp.exp(terms - top[..., None, :]).sum(axis=-2))


def _between_all(scores: Array) -> Array:
    """The log weight of all paths from each knot to each. Neighbouring runs of knots are joined until one is left."""
    within = jnp.zeros((len(scores), 1, 1), scores.dtype)
    while len(within) > 1:
        runs, size = len(within) // 2, within.shape[-1]
        knots = 2 * size * jnp.arange(runs)[:, None] + jnp.arange(size)
        first, second, across = within[::2], within[1::2], scores[knots[:, :, None], size + knots[:, None, :]]
        # A path from the first run to the second takes exactly one step across.
        joined = _log_product(_log_product(first, across), second)
        within = jnp.block([[first, joined], [jnp.full_like(joined, RULED_OUT), second]])
    return within[0]
