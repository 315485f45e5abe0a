"""A normal curve on a lattice, corrected by as many Hermite terms as the samples support."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv._chunks import sum_in_blocks
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.running import running_total
from jsiirv.laws.families.curve import Curve, edges_at
from jsiirv.learners.smoothing.core import Core
from jsiirv.learners.smoothing.stride import Comb
from jsiirv.numerics.floats import as_float, difference, distance

_PIECES = 128
# The prior cost of each term that all residues share, from the skewness on. Tuned.
_SHARED_COSTS = (2.0, 3.5, 2.0, 2.0, 2.0, 2.0)
# The prior cost of letting each term differ by residue, from the mean on. Tuned.
_OWN_COSTS = (0.5, 1.0, 1.0, 1.0)
_DEGREE = len(_SHARED_COSTS) + 2
# The curve reaches this many standard deviations each way. A normal law has 8e-11 of its mass beyond.
_REACH = 6.5
# Lines fit worst where the mass is, so the pieces there are cosh(this), or 3.8, times as narrow as the last ones.
_GRADING = 2
_EDGES = tuple(_REACH * np.sinh(np.linspace(-_GRADING, _GRADING, _PIECES + 1)) / np.sinh(_GRADING))
# The spread of samples that are all equal. The next value is then 33 standard deviations away.
_LEAST_SPREAD = 0.03
# A correction may cut the normal curve to this share, but never to nothing. Tuned.
_LEAST_FACTOR = 0.02
# A turn of a very narrow law holds values far beyond `_REACH`. There z is capped in the polynomials, lest they
# overflow, and z**2 in the normal curve, lest a residue's whole mass underflow: exp(-120 / 2) fits in float32.
_LARGEST_Z, _LARGEST_Z_SQUARED = 8, 120


def _polynomials(z: Array) -> list[Array]:
    """The Hermite polynomials of degree 1 to `_DEGREE`, scaled to be orthonormal under the normal law."""
    terms = [jnp.ones_like(z), z]
    for degree in range(1, _DEGREE):
        terms.append((z * terms[-1] - math.sqrt(degree) * terms[-2]) * (degree + 1) ** -0.5)
    return terms[1:]


def _chance_of_reaching(gains: Array) -> Array:
    """The posterior probability that the series includes each term, when it may stop after any."""
    stops = jax.nn.softmax(jnp.pad(running_total(gains), (1, 0)))
    return running_total(stops, reverse=True)[1:]


def _coefficients(z: Array, core: Core, comb: Comb) -> tuple[Array, Array]:
    """The polynomials' coefficients `[degree, residue]`, shrunk towards 0, and the degrees of freedom that they use."""

    def by_residue(z: Array, counts: Array, residue: Array) -> Array:
        terms, member = jnp.stack(_polynomials(z)), counts * (residue == jnp.arange(len(comb.counts))[:, None])
        return jnp.matmul(jnp.concatenate([terms, terms**2, jnp.ones_like(z)[None]]), member.T, precision="highest")

    sums = sum_in_blocks(by_residue, z, core.counts, comb.residue)
    counts, total = sums[-1], core.total
    means = sums[:_DEGREE].sum(axis=1) / total
    # One far sample makes a high moment look significant, but inflates its variance as much.
    noise = jnp.maximum(sums[_DEGREE:-1].sum(axis=1) / total - means**2, 1)
    shared = _chance_of_reaching(total * means[2:] ** 2 / noise[2:] / 2 - np.array(_SHARED_COSTS))

    own = len(_OWN_COSTS)
    gaps = sums[:own] / jnp.maximum(counts, 1) - means[:own, None]
    freedom, scatter = jnp.sum(counts > 0) - 1, jnp.sum(counts * gaps**2, axis=1) / noise[:own]
    # Each residue's term is a random effect, whose variance is estimated from how much they scatter.
    surplus = jnp.maximum(scatter - freedom, 0)
    signal = surplus[:, None] * counts / jnp.maximum(total - jnp.sum(counts**2) / total, 1)
    gains = (surplus - freedom * jnp.log1p(surplus / jnp.maximum(freedom, 1))) / 2
    kept = _chance_of_reaching(gains - np.array(_OWN_COSTS))[:, None] * signal / (1 + signal)
    coefficients = jnp.pad(shared * means[2:], (2, 0))[:, None] + jnp.pad(kept * gaps, ((0, _DEGREE - own), (0, 0)))
    return coefficients, shared.sum() + kept.sum() * freedom / (freedom + 1)


def fit_hermite(core: Core, comb: Comb, shares: Array) -> tuple[Curve, Array]:
    """The curve with these `shares` of the residues, and the degrees of freedom of its correction."""
    spread, stride = jnp.maximum(jnp.sqrt(core.variance), _LEAST_SPREAD), as_float(comb.stride)
    coefficients, freedom = _coefficients(core.deviations / spread, core, comb)
    centre = difference(core.median, comb.origin) + core.shift
    turns = (centre + spread * np.array(_EDGES)) / stride
    edges = edges_at(comb.origin, jnp.floor(turns).at[-1].add(1), comb.stride)
    length = as_float(distance(edges[1:], edges[:-1])) / stride
    # Two-point Gaussian quadrature for a run of integers: the nodes lie one standard deviation from its middle.
    reach = jnp.sqrt(jnp.maximum(length**2 - 1, 0) / 12)
    nodes = difference(edges[:-1], comb.origin) - centre + stride * ((length - 1) / 2 + np.array([[-1], [1]]) * reach)
    z = cpu_barrier(nodes / spread)[:, None] + (jnp.arange(len(shares)) / spread)[:, None]
    terms = _polynomials(jnp.clip(z, -_LARGEST_Z, _LARGEST_Z))
    factor = 1 + sum(weight[:, None] * term for weight, term in zip(coefficients, terms, strict=True))
    left, right = jnp.exp(-jnp.minimum(z**2, _LARGEST_Z_SQUARED) / 2) * jnp.maximum(factor, _LEAST_FACTOR)
    tilts = jnp.clip((right - left) / (right + left) * length / (2 * jnp.maximum(reach, 0.5)), -1, 1)
    masses = (left + right) * length
    masses *= shares[:, None] / masses.sum(axis=1, keepdims=True)
    return Curve(edges, masses.T, tilts.T, comb.stride), freedom
