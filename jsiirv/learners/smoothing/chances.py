"""The probabilities of 0/1 terms whose sum is nearest to some samples."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv._xla.fusion import cpu_barrier, repeat_while
from jsiirv._xla.solving import solve_definite
from jsiirv.learners.smoothing.core import Core
from jsiirv.numerics.floats import as_float
from jsiirv.numerics.inversion import Complex, wave_less_one
from jsiirv.numerics.search import bisect

# The numbers here steer a search. Where no reason is given, the value is a rule of thumb with no derivation.

# This many terms have probabilities of their own. The others share them in groups.
_SINGLES = 12
# The characteristic function is matched at this many evenly spaced angles, up to pi. For a wide law their spacing is
# the second number over the standard deviation, so that at the last a normal law's has fallen to 0.0015.
_FREQUENCIES, _SPACING = 8, 0.45
# Added to the features' covariance, which is nearly singular.
_RIDGE = 3e-3
# The fit's variance may differ from the samples' by this share, and beyond it pays this penalty. Without that, data
# that no such sum fits could draw the fit onto one of their humps.
_LEEWAY, _PENALTY = 0.3, 1e3
# Every start takes a few steps, and then the best goes on alone, until a step gains less than so many nats.
_FIRST_STEPS, _MOST_STEPS, _LEAST_GAIN = 3, 50, 0.002
# The damping at first, and its factors after a step that helps and after one that does not.
_DAMPING, _AFTER_SUCCESS, _AFTER_FAILURE = 0.1, 0.25, 6
# A narrow law has local minima, so each guess is tried with these shares of `_MOST_MOVED` given to the single terms.
_SHARES_MOVED = (0.0, 0.6, 1.0)
# Two thirds of the variance that the single terms can hold, which is 1/4 each.
_MOST_MOVED = _SINGLES / 6
# The single terms take unequal parts of it, in proportion to this plus a sine. It is over 1, so all are positive.
_MEAN_PART = 1.3
# Equal probabilities, and those of 0, are saddle points, so each start is moved by a wave of this size and phase.
_NUDGE, _NUDGE_PHASE = 0.05, 0.3
# Multiples of the golden angle spread evenly round the circle, so that no two groups are moved alike.
_GOLDEN_ANGLE = 2.4
# A start stays clear of the probability 1, which is a saddle point too.
_HIGHEST_START = 0.9
# Log odds are held within the first number. The second is larger, so that a tilt by it can turn any term over.
_LARGEST_ODDS, _LARGEST_TILT = 60, 64.0
# Bounds that keep quotients and logarithms finite in float32.
_LEAST_MOMENT, _LEAST_CHANCE, _TINY, _NEARLY_ONE = 1e-9, 1e-15, 1e-30, 1 - 1e-6


class _Point(NamedTuple):
    roots: Array  # Each group's probability is sin(root)**2, which no step can take out of 0..1.
    loss: Array
    gaps: Array  # Of the features, from the samples'.
    slopes: Array  # Of those, in each root.


class _Descent(NamedTuple):
    point: _Point
    damping: Array
    steps: Array
    is_done: Array


def group_sizes(terms: int) -> np.ndarray:
    """No group is over a third of what is left, so any three numbers that add to `terms` can be made of them."""
    sizes = []
    while terms:
        sizes.append(1 if terms <= _SINGLES else -(-terms // 3))
        terms -= sizes[-1]
    return np.array(sizes)


def _starts(core: Core, sizes: np.ndarray) -> tuple[Array, Array, Array]:
    """Two guesses with the samples' first three moments, and the nearest variance that such a sum can have.

    One is a shifted binomial law. The other has only rare successes and rare failures. Each says which groups are
    likelier than not, and gives every group's probability of its rarer outcome.
    """
    terms = int(sizes.sum())
    mean, lack = as_float(core.median) + core.shift, as_float(terms - core.median) - core.shift
    variance = jnp.clip(core.variance, _LEAST_MOMENT, jnp.maximum(mean * lack / terms, _LEAST_MOMENT))
    third = jnp.sum(core.counts * core.deviations**3) / core.total
    # The third moment is shrunk by its sampling variance, which for a normal law is 6 * variance**3 / samples.
    skew = jnp.clip(third / variance * third**2 / (third**2 + 6 * variance**3 / core.total + _TINY), -1, 1)
    # Outside these bounds, the binomial law would need a negative number of impossible terms or of sure ones.
    least, most = variance / jnp.maximum(lack, _LEAST_MOMENT), 1 - variance / jnp.maximum(mean, _LEAST_MOMENT)
    chance = jnp.clip((1 - skew) / 2, least, most)
    chance = jnp.clip(chance, _LEAST_CHANCE, _NEARLY_ONE)
    below_mean = jnp.stack([variance / (1 - chance), skew * variance])
    sure = jnp.clip(core.median + jnp.round(core.shift - below_mean).astype(core.median.dtype), 0, terms)
    middling = jnp.clip(jnp.round(variance / (chance * (1 - chance))), 1, terms).astype(sure.dtype)
    middling = jnp.minimum(middling, terms - sure) * np.array([1, 0])
    rest = as_float(core.median - sure) + core.shift
    # A row for each guess, and a column for each kind of term: nearly impossible, middling and nearly sure.
    room = jnp.column_stack([terms - sure - middling, middling, sure])
    means = jnp.array([[0, rest[0], 0], [(variance + rest[1]) / 2, 0, (variance - rest[1]) / 2]])
    chances = jnp.clip(means / jnp.maximum(room, 1), 0, 1)
    high = jnp.array([[False, chances[0, 1] > 0.5, True], [False, False, True]])
    chances = chances.at[0, 1].min(1 - chances[0, 1])

    def place(room: Array, size: Array) -> tuple[Array, Array]:
        kind = jnp.argmax(room, axis=1)
        return room - size * (kind[:, None] == np.arange(3)), kind

    kinds = lax.scan(place, room, jnp.asarray(sizes, room.dtype))[1].T
    return jnp.take_along_axis(high, kinds, 1), jnp.take_along_axis(chances, kinds, 1), variance


def fit_chances(core: Core, sizes: np.ndarray) -> Array:
    """The log odds of each group of terms, by the generalised method of moments on the characteristic function."""
    highs, starts, variance = _starts(core, sizes)
    counts = as_float(jnp.asarray(sizes))
    angles = jnp.minimum(np.pi / _FREQUENCIES, _SPACING * lax.rsqrt(variance)) * np.arange(1, _FREQUENCIES + 1)
    features = jnp.concatenate([wave(angles[:, None] * core.deviations) for wave in (jnp.cos, jnp.sin)])
    shares = core.counts / core.total
    observed = jnp.sum(features * shares, axis=1)
    centred = features - observed[:, None]
    covariance = jnp.matmul(centred * shares, centred.T, precision="highest")
    covariance += (_RIDGE + 1 / core.total) * jnp.eye(len(features))
    inverse = solve_definite(covariance, jnp.eye(len(features)))
    # In these units a step of 1 moves the mean of a group by up to about a standard deviation.
    units = jnp.minimum(1, jnp.sqrt(jnp.sqrt(variance) / counts))

    turn = wave_less_one(angles)

    def signs(high: Array) -> tuple[Array, Array]:
        """Groups that are likelier than not are described by their failures, so that nothing large is subtracted."""
        return jnp.where(high, -1, 1), as_float(core.median - jnp.sum(high * sizes)) + core.shift

    def at(high: Array, roots: Array) -> _Point:
        (sign, target), (sine, cosine) = signs(high), cpu_barrier((jnp.sin(roots), jnp.cos(roots)))
        # Rows are angles, and columns groups. Each factor of the characteristic function is 1 plus `less_one`.
        step = Complex(turn.real[:, None], turn.imag[:, None] * sign)
        less_one = Complex(step.real * sine**2, step.imag * sine**2)
        square = jnp.minimum(-2 * less_one.real * cosine**2, _NEARLY_ONE)
        log, phase = (
            jnp.sum(counts * part, 1)
            for part in (jnp.log1p(-square) / 2, jnp.arctan2(less_one.imag, 1 + less_one.real))
        )
        found = cpu_barrier(Complex(log, phase - angles * target).exp())
        rates = step.times(Complex(1 + less_one.real, -less_one.imag)).times(
            Complex(*(part[:, None] for part in found))
        )
        slopes = jnp.concatenate(rates) * jnp.tile(2 * counts * sine * cosine * units / (1 - square), (2, 1))
        gaps, excess = jnp.concatenate(found) - observed, abs(jnp.sum(counts * (sine * cosine) ** 2) / variance - 1)
        loss = jnp.sum(gaps * inverse * gaps[:, None]) + _PENALTY * jnp.maximum(excess - _LEEWAY, 0)
        return _Point(roots, loss, gaps, slopes)

    def levenberg_marquardt(high: Array, state: _Descent) -> _Descent:
        roots, loss, gaps, slopes = state.point
        system = jnp.matmul(slopes, slopes.T, precision="highest") + state.damping * covariance
        trial = at(high, roots - units * jnp.sum(solve_definite(system, gaps[:, None]) * slopes, 0))
        helps = (trial.loss < loss) & ~state.is_done
        is_done = state.is_done | (abs(trial.loss - loss) * core.total < 2 * _LEAST_GAIN) & (
            state.steps >= _FIRST_STEPS
        )
        point = jax.tree.map(functools.partial(jnp.where, helps), trial, state.point)
        return _Descent(
            point, state.damping * jnp.where(helps, _AFTER_SUCCESS, _AFTER_FAILURE), state.steps + 1, is_done
        )

    def first_steps(high: Array, start: Array, to_singles: Array) -> _Descent:
        phases = _GOLDEN_ANGLE * np.arange(len(sizes))
        nudge = _NUDGE * units * np.cos(phases + _NUDGE_PHASE) * jnp.minimum(1, jnp.sqrt(variance))
        moved = to_singles * jnp.minimum(variance, _MOST_MOVED)
        parts = moved / np.sum(sizes == 1) * (_MEAN_PART + np.sin(phases))
        chances = jnp.minimum(start * (1 - moved / variance) + (sizes == 1) * parts, _HIGHEST_START)
        point = at(high, jnp.arcsin(jnp.sqrt(chances)) + nudge)
        state = _Descent(point, as_float(jnp.asarray(_DAMPING)), jnp.int32(0), jnp.asarray(False))
        return lax.fori_loop(0, _FIRST_STEPS, lambda _, state: levenberg_marquardt(high, state), state)

    guess, to_singles = np.tile([0, 1], len(_SHARES_MOVED)), jnp.asarray(np.repeat(_SHARES_MOVED, 2))
    tried = highs[guess], jax.vmap(first_steps)(highs[guess], starts[guess], to_singles)
    high, best = jax.tree.map(lambda leaf: leaf[jnp.nanargmin(tried[1].point.loss)], tried)
    best = repeat_while(
        lambda state: ~state.is_done & (state.steps < _MOST_STEPS), functools.partial(levenberg_marquardt, high), best
    )
    (sign, target), odds = signs(high), 2 * jnp.log(abs(jnp.tan(best.point.roots)))
    odds = jnp.clip(odds, -_LARGEST_ODDS, _LARGEST_ODDS)

    def mean_is_too_high(tilt: Array) -> Array:
        return jnp.sum(sign * counts * jax.nn.sigmoid(odds + sign * tilt)) > target

    # The most likely sum has the samples' mean. Adding one number to all the log odds gives this one that mean too.
    below, above = bisect(mean_is_too_high, *jnp.array([-_LARGEST_TILT, _LARGEST_TILT]))
    return jnp.where(core.variance > 0, sign * odds + (below + above) / 2, jnp.where(highs[1], jnp.inf, -jnp.inf))
