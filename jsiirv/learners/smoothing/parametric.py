"""Candidates with a few parameters: the normal curve and the count laws, plain and with polynomial corrections."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.running import running_total
from jsiirv.learners.smoothing.candidates import TINY, Candidate, Family
from jsiirv.learners.smoothing.core import Core
from jsiirv.learners.smoothing.grid import Grid, both_ways, node_reach
from jsiirv.learners.smoothing.polynomials import chance_of_reaching, orthonormal, series_in, standardised
from jsiirv.numerics.floats import difference

# The spread of samples that are all equal. The next value is then 33 standard deviations away.
_LEAST_SPREAD = 0.03
# The prior cost of a count law with a free dispersion, and of one whose mean is its only parameter. Tuned.
_COST_OF_FREE, _COST_OF_FIXED = 0.0, -1.0
# Data that lie over about this many standard deviations above their lower bound seldom count from there. Tuned.
_FAR_FROM_LOW = 5.0
# The prior cost of each term of a correction, from degree 1 on. The first two matter only near a bound. Tuned.
_TERM_COSTS = (0.0, 0.0, 3.0, 3.0, 2.0, 2.0, 2.0, 2.0)
# A correction may cut a curve to this share, but never to nothing. Tuned.
_LEAST_FACTOR = 0.02
# The polynomials are held at their values this many standard deviations out, lest they overflow.
_LARGEST_Z = 8
# The log mass changes by at most this from node to node, so that far nodes cost the near ones no digits.
_STEEPEST = 40.0


def normal_curve(grid: Grid, core: Core) -> Candidate:
    z = (grid.places - (difference(core.median, grid.centre) + core.shift)) / jnp.maximum(
        jnp.sqrt(core.variance), _LEAST_SPREAD
    )
    return Candidate.of(jnp.exp(-(z**2) / 2) * grid.lengths, 2, 0, Family.NORMAL)


def count_laws(grid: Grid, core: Core, low: Array, trials: Array | None, applies: Array) -> Candidate:
    """Laws from `low` on with the samples' mean: one with their variance, Poisson's, and the binomial law of `trials`.

    All are of the family in Katz, "Unified Treatment of a Broad Class of Discrete Probability Distributions".
    """
    shift = difference(core.median, grid.centre) + core.shift
    mean = jnp.maximum(difference(grid.centre, low) + shift, TINY)
    remoteness = jnp.log1p(mean**2 / jnp.maximum(core.variance, 1) / _FAR_FROM_LOW**2)
    kind = jnp.where(core.variance < mean, Family.BINOMIAL, Family.NEGATIVE_BINOMIAL)
    laws = [
        (core.variance / mean, 2, remoteness + _COST_OF_FREE, kind),
        (1, 1, remoteness + _COST_OF_FIXED, Family.POISSON),
        *([] if trials is None else [(1 - mean / trials, 1, _COST_OF_FIXED, Family.BINOMIAL)]),
    ]

    def of_law(dispersion: Array, freedom: Array, cost: Array, family: Array) -> Candidate:
        masses = _katz_masses(grid, shift, mean, jnp.maximum(dispersion, TINY))
        return Candidate.of(masses, freedom, jnp.where(applies, cost, jnp.inf), family)

    return jax.vmap(of_law)(*(jnp.array(column) for column in zip(*laws, strict=True)))


def _katz_masses(grid: Grid, shift: Array, mean: Array, dispersion: Array) -> Array:
    """Up to a factor. The logs of the ratios of neighbouring masses are added up from node to node, by quadrature."""
    places = grid.places.T.reshape(-1)
    gaps = jnp.diff(places)
    above_mean = cpu_barrier(places[:-1] - shift + jnp.maximum(gaps - 1, 0) / 2 + both_ways(node_reach(gaps)))
    ratios_less_one = -(above_mean / dispersion + 1) / jnp.maximum(mean + above_mean + 1, 1)
    steps = gaps * jnp.add(*cpu_barrier(jnp.log1p(jnp.maximum(ratios_less_one, -1)))) / 2
    steps = cpu_barrier(jnp.where(gaps > 0, jnp.clip(steps, -_STEEPEST, _STEEPEST), 0))
    logs = cpu_barrier(jnp.pad(running_total(steps), (1, 0)))
    return jnp.exp(logs - logs.max()).reshape(-1, 2).T * grid.lengths


def corrected(grid: Grid, base: Candidate, family: Array) -> Candidate:
    """`base`, times a polynomial of as high a degree as the samples support. A degree above 2 makes it of `family`."""
    z = jnp.clip(standardised(grid.places, base.masses, _LEAST_SPREAD)[0], -_LARGEST_Z, _LARGEST_Z)
    terms, shares = orthonormal(z, base.masses, len(_TERM_COSTS)), grid.counts / grid.total
    means, squares = (jnp.sum(part * cpu_barrier(shares.reshape(-1)), axis=1) for part in (terms, terms**2))
    # One far sample makes a high moment look significant, but inflates its variance as much.
    kept = chance_of_reaching(grid.total * means**2 / jnp.maximum(squares - means**2, 1) / 2 - np.array(_TERM_COSTS))
    factors = jnp.maximum(1 + series_in(terms, kept * means), _LEAST_FACTOR)
    found = Candidate.of(base.masses * factors, base.freedom + kept[2:].sum(), base.cost, family)
    return found._replace(shares=kept[2] * found.shares + (1 - kept[2]) * base.shares)
