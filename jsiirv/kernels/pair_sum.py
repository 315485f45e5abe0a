"""The answers of a sum A + B from those of A and B, to relative accuracy, whatever their widths.

P(A + B = x) is the sum over y of P(A = y) P(B = x - y), and tails and expected excesses are alike. The sum starts at
the likeliest y and grows outwards. What it lacks beyond the last y on each side is at most a tail of A times a tail
of B, so it can stop as soon as both products are negligible.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._chunks import MOST_SCRATCH, map_in_blocks
from jsiirv.kernels.dynamic_sum import dynamic_sum
from jsiirv.kernels.numerics import difference, nan_unless
from jsiirv.kernels.running import running_max
from jsiirv.kernels.scaled import Depth, Scaled

# How far the sum may grow on each side.
MOST_REACH = 2**22
# Values of y on each side in one step, by whether an operand holds a sum, which has a high price for each call.
_STEP = {False: 32, True: 512}
_BLOCK = 16


class _Question(NamedTuple):
    order: int  # 0 for the mass, 1 for the two tails, 2 for the two expected excesses.
    depth: Depth
    step: int


def pair_answers(a: Any, b: Any, x: Array, order: int, depth: Depth) -> Scaled:
    """`[sides, queries]`: the mass, or the lower and upper tail or excess. NaN where the sum would grow too far."""
    question = _Question(order, depth, _step(a, b))

    def of_block(x: Array) -> Scaled:
        mantissa, (scale, _) = _summed(question, (a, b), x, _likeliest(*lax.stop_gradient((a, b)), x))
        return Scaled(mantissa, lax.stop_gradient(scale))

    # A block runs as long as its hardest query, so blocks are small, and a query that repeats the last is not asked.
    is_new = jnp.pad(x[1:] != x[:-1], (1, 0), constant_values=True)
    breadth = max(pair_breadth(a, b), 0 if a._holds_sum() or b._holds_sum() else MOST_SCRATCH // _BLOCK)
    found = map_in_blocks(of_block, jnp.where(is_new, x, -_precision.largest_value() - 1), breadth)
    return found.take((slice(None), running_max(jnp.where(is_new, jnp.arange(len(x)), 0))))


def _step(a: Any, b: Any) -> int:
    return _STEP[a._holds_sum() or b._holds_sum()]


def pair_breadth(a: Any, b: Any) -> int:
    """The entries of scratch memory that one query takes."""
    return 2 * _step(a, b) * (a._breadth() + b._breadth())


def _less(x: Array, y: Array) -> Array:
    """x - y, held just beyond every support."""
    edge = _precision.largest_value() + 1
    return jnp.where(abs(difference(x, y)) < float(edge), x - y, jnp.where(x > y, edge, -edge))


def _likeliest(a: Any, b: Any, x: Array) -> Array:
    """The value of A given the sum, as if both were normal. A poor guess costs only time."""
    of_a, of_b, limit = a._moments(), b._moments(), _precision.largest_value() - 2 * MOST_REACH
    excess = difference(x, of_a.anchor + of_b.anchor) - of_a.shift - of_b.shift

    def value_of(own: Any) -> Array:
        moved = jnp.nan_to_num(own.shift + excess * (own.variance / (of_a.variance + of_b.variance)))
        return _less(own.anchor, -jnp.clip(jnp.round(moved), -limit / 2, limit / 2).astype(x.dtype))

    # From the narrower one, which floats place more exactly.
    y = jnp.where(of_a.variance <= of_b.variance, value_of(of_a), _less(x, value_of(of_b)))
    low, high = b._support()
    return jnp.clip(jnp.clip(jnp.clip(y, _less(x, high), _less(x, low)), *a._support()), -limit, limit)


def _tails_at(law: Any, x: Array, depth: Depth) -> Scaled:
    """`[2, *x.shape]`."""
    return jax.tree.map(lambda *sides: jnp.stack(sides).reshape(2, *x.shape), *law._tails(depth)(x.reshape(-1)))


def _places(question: _Question, start: Array, number: Array) -> Array:
    """The values of y in step `number`, and then the next one below them and the next one above."""
    outwards = number * question.step + jnp.arange(question.step + 1)
    return start + jnp.concatenate([-1 - outwards[:-1], outwards[:-1], -1 - outwards[-1:], outwards[-1:]])[:, None]


def _beyond(a: Any, ends: Array, depth: Depth) -> Scaled:
    """The mass of A up to the first of `ends[2, queries]`, and from the second on."""
    return _tails_at(a, ends - jnp.arange(2)[:, None], depth).take((jnp.arange(2), jnp.arange(2)))


def _log_error(beyond: Scaled, tails_of_b: Scaled) -> Array:
    """Given B's tails at x less the ends, where that for the lower end is taken one step inwards."""
    return jnp.max(beyond.log() + tails_of_b.take((1 - jnp.arange(2), jnp.arange(2))).log(), axis=0)


def _one_step(question: _Question, laws: Any, x: Array, y: Array, wanted: Array) -> tuple[Scaled, Scaled, Array]:
    """The terms of one step added up, an estimate of all later ones, and the log of a bound on its error."""
    (a, b), (order, depth, _) = laws, question
    # A finished query asks about a value outside every support, which costs a law nothing.
    y, z = (jnp.where(wanted, asked, -_precision.largest_value() - 1) for asked in (y, _less(x, y)))
    inwards = z[-2:] - jnp.array([[1], [0]])
    masses = jax.tree.map(lambda leaf: leaf.reshape(-1, len(x)), a._mass(y[:-2].reshape(-1), depth))
    beyond, tails = (
        _beyond(a, y[-2:], depth),
        _tails_at(b, jnp.concatenate([z, inwards]) if order == 1 else inwards, depth),
    )
    outer_tails = tails.take((slice(None), slice(-2, None)))
    if order == 0:
        answers = jax.tree.map(lambda leaf: leaf.reshape(1, *z.shape), b._mass(z.reshape(-1), depth))
    elif order == 1:
        answers = tails.take((slice(None), slice(-2)))
    else:
        answers = Scaled.plain(jnp.stack(b._excesses(z.reshape(-1))).reshape(2, *z.shape))
    answers = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), answers)
    inside = masses.take((slice(None), None)).times(answers.take(slice(-2))).total()
    # A's mass beyond each end is counted as if it lay there. That is right where B's answer has stopped changing.
    outside = beyond.take((slice(None), None)).times(answers.take(slice(-2, None))).total().only(jnp.asarray(order > 0))
    if order == 2:
        lower, upper = (side.reshape(2, -1) for side in a._excesses(y[-2:].reshape(-1)))
        slopes = outer_tails.value()
        outside = outside.plus(Scaled.plain(jnp.stack([lower[0] * slopes[0, 0], upper[1] * slopes[1, 1]])))
    return inside, outside, _log_error(beyond, outer_tails)


class _Progress(NamedTuple):
    number: Array  # Of the next step.
    inside: Scaled
    answers: Scaled
    steps: Array  # How many each query has taken.
    wanted: Array  # Whether it needs another.


def _is_wanted(error: Array, answers: Scaled, floor: Array | float, *, strict: bool) -> Array:
    """The bound is on a probability. An excess or a derivative may be many times one, so theirs is `strict`."""
    return error > jnp.maximum(answers.log().min(axis=0), floor) + (1 + strict) * math.log(_precision.epsilon())


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _summed(question: _Question, laws: Any, x: Array, start: Array) -> tuple[Array, tuple[Array, Array]]:
    """The mantissas; then their scales, and as floats how many steps they took."""
    floor = question.depth.floor()

    def add_step(state: _Progress) -> _Progress:
        more, outside, error = _one_step(question, laws, x, _places(question, start, state.number), state.wanted)
        inside = state.inside.plus(more)
        answers = Scaled.where(state.wanted, inside.plus(outside), state.answers)
        wanted = state.wanted & _is_wanted(error, answers, floor, strict=question.order == 2)
        wanted &= abs(x) <= _precision.largest_value()
        return _Progress(state.number + 1, inside, answers, state.steps + state.wanted, wanted)

    zeros = Scaled.plain(jnp.zeros((2 if question.order else 1, len(x))))
    first = _Progress(jnp.zeros((), x.dtype), zeros, zeros, jnp.zeros(len(x)), jnp.ones(len(x), bool))
    end = lax.while_loop(
        lambda state: state.wanted.any() & (state.number < MOST_REACH // question.step), add_step, first
    )
    return nan_unless(~end.wanted, end.answers.mantissa), (end.answers.scale, end.steps)


@_summed.defjvp
def _summed_jvp(question: _Question, primals: Any, tangents: Any) -> Any:
    # The search for the number of steps has no derivative. Once that is known, the answers are a plain sum.
    laws, x, start = primals
    mantissa, found = _summed(question, *primals)
    answers = lax.stop_gradient(Scaled(mantissa, found[0]))
    steps = _steps_for_slopes(question, lax.stop_gradient(laws), x, start, answers, lax.stop_gradient(found[1]))

    def of_step(number: Array, given: tuple[Any, ...]) -> Array:
        laws, x, start, steps, scale = given
        inside, outside, _ = _one_step(question, laws, x, _places(question, start, number), number < steps)
        both = inside.on_scale(scale) + jnp.where(number == steps - 1, outside.on_scale(scale), 0)
        return jnp.where(number < steps, both, 0)

    def mantissas(laws: Any) -> Array:
        return dynamic_sum(of_step, steps.max(), (laws, x, start, steps, answers.scale))

    slope = jax.jvp(mantissas, (laws,), (tangents[0],))[1]
    finished = (steps < MOST_REACH // question.step) & ~jnp.isnan(answers.mantissa)
    return (mantissa, found), (nan_unless(finished, slope), jax.tree.map(jnp.zeros_like, found))


def _steps_for_slopes(question: _Question, laws: Any, x: Array, start: Array, answers: Scaled, steps: Array) -> Array:
    """A mass of 0 can have a derivative, so the sum must also reach the values that could gain mass."""
    a, b = (law._opened() for law in laws)
    floor = jnp.where(answers.mantissa.min(axis=0) > 0, question.depth.floor(), Depth.FLOAT.floor())

    def is_short(steps: Array) -> Array:
        ends = _places(question, start, jnp.zeros((), x.dtype))[-2:] + (steps - 1) * question.step * jnp.array(
            [[-1], [1]]
        )
        tails = _tails_at(b, _less(x, ends) - jnp.array([[1], [0]]), question.depth)
        error = _log_error(_beyond(a, ends, question.depth), tails)
        within_limits = (steps < MOST_REACH // question.step) & (abs(x) <= _precision.largest_value())
        return _is_wanted(error, answers, floor, strict=True) & within_limits

    def grow(state: tuple[Array, Array]) -> tuple[Array, Array]:
        short = is_short(state[0])
        return jnp.where(short, jnp.minimum(state[0] + state[0] // 4 + 1, MOST_REACH // question.step), state[0]), short

    return lax.while_loop(lambda state: state[1].any(), grow, (steps.astype(x.dtype), jnp.ones(len(x), bool)))[0]
