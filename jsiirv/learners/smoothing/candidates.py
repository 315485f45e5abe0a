"""What every family of curves offers, and the one rule by which they are weighed."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv.learners.smoothing.grid import INNER, Grid

# A floor that keeps logs and quotients finite in float32.
TINY = 1e-30
# A parameter costs this much. It is 1 in Akaike's criterion, and more here, since a simple curve that is right gains
# more than one that is wrong loses. Tuned.
_COST_OF_PARAMETER = 1.7
# A candidate is judged as if this many samples more might lie anywhere in their range, so that none rules it out.
_STRAYS = 0.2


class Family(enum.IntEnum):
    NORMAL = 0
    CORRECTED = 1
    FREE_FORM = 2
    HISTOGRAM = 3
    POISSON = 4
    BINOMIAL = 5
    NEGATIVE_BINOMIAL = 6
    CORRECTED_COUNTS = 7


FAMILY_NAMES = (
    "a normal curve",
    "a normal curve with corrections",
    "a free-form curve",
    "the histogram",
    "a Poisson law",
    "a binomial law",
    "a negative binomial law",
    "a count law with corrections",
)


class Candidate(NamedTuple):
    masses: Array  # At the nodes of the grid. They add to 1.
    freedom: Array  # How many parameters were fitted, in effect.
    cost: Array  # Minus the log of its prior weight. It is infinite if the candidate does not apply.
    shares: Array  # Of each `Family` in it.

    @staticmethod
    def of(masses: Array, freedom: Array | float, cost: Array | float, family: Array | Family) -> Candidate:
        """From masses of any total."""
        shares = (np.arange(len(Family)) == jnp.asarray(family)).astype(masses.dtype)
        total, freedom, cost = jnp.sum(masses), *(jnp.asarray(part, masses.dtype) for part in (freedom, cost))
        return Candidate(masses / jnp.maximum(total, TINY), freedom, jnp.where(total > TINY, cost, jnp.inf), shares)


def averaged(grid: Grid, candidates: Candidate) -> Candidate:
    """The mean of candidates on a first axis, under their posterior weights."""
    expected = grid.total * candidates.masses + _STRAYS * grid.lengths / (2 * grid.lengths[INNER].sum())
    # Each term is near 0 where the fit is good, so that the sum keeps its digits however many samples there are.
    terms = grid.counts * jnp.log(jnp.maximum(expected, TINY) / jnp.maximum(grid.counts, 1))
    scores = jnp.sum(terms, (1, 2)) - _COST_OF_PARAMETER * candidates.freedom - candidates.cost
    weights = jax.nn.softmax(scores)
    finite = candidates._replace(cost=jnp.zeros_like(weights))
    return jax.tree.map(lambda leaf: jnp.einsum("c,c...", weights, leaf, precision="highest"), finite)
