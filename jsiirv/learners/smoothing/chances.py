"""The probabilities of 0/1 terms whose sum is nearest to some samples."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv.learners.smoothing.core import Core
from jsiirv.numerics.floats import as_float

# This many terms have probabilities of their own. The others share them in groups.
_SINGLES = 12
_FREQUENCIES = 8
_STEPS = 50
# Added to the features' covariance, which is nearly singular.
_RIDGE = 3e-3
# The variance may stray by this share. Data that no such sum fits could else draw the fit onto one of their humps.
_LEEWAY = 0.3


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
    variance = jnp.clip(core.variance, 1e-9, jnp.maximum(mean * lack / terms, 1e-9))
    third = jnp.sum(core.counts * core.deviations**3) / core.total
    # Skewness within its noise is ignored. The bounds leave room for the sure terms and the impossible ones.
    skew = jnp.clip(third / variance * third**2 / (third**2 + 6 * variance**3 / core.total + 1e-30), -1, 1)
    chance = jnp.clip((1 - skew) / 2, variance / jnp.maximum(lack, 1e-9), 1 - variance / jnp.maximum(mean, 1e-9))
    chance = jnp.clip(chance, 1e-15, 1 - 1e-6)
    below_mean = jnp.stack([variance / (1 - chance), skew * variance])
    sure = jnp.clip(core.median + jnp.round(core.shift - below_mean).astype(core.median.dtype), 0, terms)
    middling = jnp.clip(jnp.round(variance / (chance * (1 - chance))), 1, terms).astype(sure.dtype)
    middling = jnp.minimum(middling, terms - sure) * np.array([1, 0])
    rest = as_float(core.median - sure) + core.shift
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
    angles = jnp.minimum(np.pi / _FREQUENCIES, 0.45 * lax.rsqrt(variance)) * np.arange(1, _FREQUENCIES + 1)
    features = jnp.concatenate([wave(angles[:, None] * core.deviations) for wave in (jnp.cos, jnp.sin)])
    shares = core.counts / core.total
    observed = jnp.sum(features * shares, axis=1)
    centred = features - observed[:, None]
    covariance = jnp.matmul(centred * shares, centred.T, precision="highest")
    covariance += (_RIDGE + 1 / core.total) * jnp.eye(len(features))
    inverse = jnp.linalg.inv(covariance)
    # In these units a step of 1 moves the mean of a group by up to about a standard deviation.
    units = jnp.minimum(1, jnp.sqrt(jnp.sqrt(variance) / counts))

    def descend(high: Array, start: Array, to_singles: Array) -> tuple[Array, Array]:
        # Groups that are likelier than not are described by their failures, so that nothing large is subtracted.
        sign, target = jnp.where(high, -1, 1), as_float(core.median - jnp.sum(high * sizes)) + core.shift

        def misfit(roots: Array) -> Array:
            chance = jnp.sin(roots)[:, None] ** 2
            fall = 2 * chance * jnp.sin(angles / 2) ** 2
            logs = jnp.log1p(-jnp.minimum(2 * fall * (1 - chance), 1 - 1e-6)) / 2
            phases = sign[:, None] * jnp.arctan2(chance * jnp.sin(angles), 1 - fall)
            log, phase = (jnp.sum(counts[:, None] * part, axis=0) for part in (logs, phases))
            return (
                jnp.ravel(jnp.exp(log) * jnp.stack([wave(phase - angles * target) for wave in (jnp.cos, jnp.sin)]))
                - observed
            )

        def loss(roots: Array) -> Array:
            excess = abs(jnp.sum(counts * jnp.sin(2 * roots) ** 2) / 4 / variance - 1) - _LEEWAY
            return jnp.einsum("i,ij,j", misfit(roots), inverse, misfit(roots), precision="highest") + 1e3 * jnp.maximum(
                excess, 0
            )

        def levenberg_marquardt(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            roots, least, damping = state
            slopes = jax.jacfwd(misfit)(roots) * units
            system = jnp.matmul(slopes, slopes.T, precision="highest") + damping * covariance
            trial = roots - units * jnp.matmul(jnp.linalg.solve(system, misfit(roots)), slopes, precision="highest")
            found = loss(trial)
            return (
                jnp.where(found < least, trial, roots),
                jnp.fmin(found, least),
                damping * jnp.where(found < least, 0.4, 4),
            )

        # Equal probabilities, and those of 0, are saddle points, so the start is moved off them.
        nudge = 0.05 * units * np.cos(2.4 * np.arange(len(sizes)) + 0.3) * jnp.minimum(1, jnp.sqrt(variance))
        # A narrow law has local minima, so some starts hand a share of the variance to the single terms.
        moved = to_singles * jnp.minimum(variance, _SINGLES / 6)
        spread = moved / np.sum(sizes == 1) * (1.3 + np.sin(2.4 * np.arange(len(sizes))))
        roots = jnp.arcsin(jnp.sqrt(jnp.minimum(start * (1 - moved / variance) + (sizes == 1) * spread, 0.9))) + nudge
        roots, least, _ = lax.fori_loop(0, _STEPS, levenberg_marquardt, (roots, loss(roots), jnp.ones(())))
        odds = jnp.clip(2 * jnp.log(abs(jnp.tan(roots))), -60, 60)

        def halve(_: int, bounds: Array) -> Array:
            too_high = jnp.sum(sign * counts * jax.nn.sigmoid(odds + sign * bounds.mean())) > target
            return bounds.at[too_high.astype(int)].set(bounds.mean())

        # A common tilt matches the mean, as the most likely sum does.
        return least, sign * odds + lax.fori_loop(0, 60, halve, jnp.array([-64.0, 64.0])).mean()

    guess, to_singles = np.tile([0, 1], 3), jnp.array([0, 0, 0.6, 0.6, 1, 1])
    losses, odds = jax.vmap(descend)(highs[guess], starts[guess], to_singles)
    return jnp.where(core.variance > 0, odds[jnp.nanargmin(losses)], jnp.where(highs[1], jnp.inf, -jnp.inf))
