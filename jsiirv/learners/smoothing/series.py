"""A smooth free-form curve: the log of a rough one, as a series of polynomials that are shrunk towards 0."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.running import running_total
from jsiirv.learners.smoothing.candidates import TINY, Candidate, Family
from jsiirv.learners.smoothing.grid import Grid, both_ways, node_reach
from jsiirv.learners.smoothing.polynomials import orthonormal, series_in, standardised

_DEGREE = 32
# The polynomials are in the running total of the density to a power. The power 0 would give the value itself, and a
# higher one draws long tails in. It rises through the first range as the variance of the log density does through the
# second. That variance is 1/2 for a normal law, little more for several humps, and 1 for exponential tails. Tuned.
_WARPS, _LOG_VARIANCES = (0.1, 0.35), (0.7, 1.1)
# Under a prior, the signal at degree k is (d / k) ** power times the noise. These are the choices of both. Tuned.
_CROSSINGS, _POWERS = np.geomspace(1.5, 2 * _DEGREE, 14), (4.0, 12.0)
_SIGNALS = np.concatenate([(_CROSSINGS[:, None] / np.arange(1, _DEGREE + 1)) ** power for power in _POWERS])
# The step from the rough curve is right only to second order, so the log of a mass may move by at most this.
_LONGEST_STEP = 1.5


def smoothed(grid: Grid, rough: Array) -> Candidate:
    """One step of Newton's method on the penalised likelihood, from the masses `rough`."""
    densities = cpu_barrier(jnp.log(jnp.maximum(rough / jnp.maximum(grid.lengths, 1), TINY)))
    level = jnp.sum(rough * densities)
    heaviness = (jnp.sum(rough * (densities - level) ** 2) - _LOG_VARIANCES[0]) / np.ptp(_LOG_VARIANCES)
    warp = _WARPS[0] + np.ptp(_WARPS) * jnp.clip(heaviness, 0, 1)
    widths = jnp.add(*jnp.exp(warp * densities)) * grid.lengths
    warped = running_total(widths) + widths * (both_ways(node_reach(grid.lengths)) / jnp.maximum(grid.lengths, 1) - 0.5)
    terms = orthonormal(standardised(warped / widths.sum(), rough, TINY)[0], rough, _DEGREE)
    scores = rough * (densities - level - 1) + grid.counts / grid.total
    coefficients = jnp.sum(terms * cpu_barrier(scores.reshape(-1)), axis=1)
    evidence = (
        -(
            jnp.matmul(1 / (1 + _SIGNALS), grid.total * coefficients**2, precision="highest")
            + np.log1p(_SIGNALS).sum(axis=1)
        )
        / 2
    )
    kept = jnp.matmul(jax.nn.softmax(evidence), _SIGNALS / (1 + _SIGNALS), precision="highest")
    step = level + series_in(terms, kept * coefficients) - densities
    masses = rough * jnp.exp(jnp.clip(step, -_LONGEST_STEP, _LONGEST_STEP))
    return Candidate.of(masses, kept.sum(), 0, Family.FREE_FORM)
