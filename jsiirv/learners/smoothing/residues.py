"""How the samples of each residue differ from the rest: in number, and a little in place and spread."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv._xla.indexing import add_up, tally
from jsiirv.learners.smoothing.candidates import TINY
from jsiirv.learners.smoothing.polynomials import chance_of_reaching, orthonormal, standardised
from jsiirv.numerics.floats import as_float

# The prior cost of letting each term differ by residue, from the mean on. Tuned.
_TERM_COSTS = (0.5, 1.0, 1.0)
# The polynomials are held at their values this many standard deviations out, so that a heavy tail cannot rule them.
_LARGEST_Z = 4.5
# In cZ + Y, a Y that stays within one turn is independent of the turn. A Y that spreads over many leaves the residue
# independent of the value, so that a higher residue comes with a slightly lower turn. Blurs run from one to the other.
_BLURS = (0.0, 0.25, 0.5, 0.75, 1.0)
# The prior on the blur is centred on how full the last residue is, with this standard deviation. Tuned.
_DOUBT_OF_BLUR = 0.6


def residue_factors(
    places: Array, masses: Array, piece: Array, residue: Array, counts: Array, stride: Array, longest: int
) -> tuple[Array, Array, Array]:
    """`CombedCurve.shapes` and `teeth` for pieces with these places and masses, and their degrees of freedom.

    `piece`, `residue` and `counts` are those of each cell.
    """
    z, spread = standardised(places, masses, 0.5)
    terms = orthonormal(jnp.clip(z, -_LARGEST_Z, _LARGEST_Z), masses, len(_TERM_COSTS))
    totals = as_float(tally(residue, counts, longest))
    total, others = totals.sum(), jnp.sum(totals > 0) - 1
    sums = jax.vmap(lambda term: add_up(residue, as_float(counts) * term[piece], longest))(terms)
    gaps = sums / jnp.maximum(totals, 1) - sums.sum(axis=1, keepdims=True) / total

    lateness = (np.arange(longest) - jnp.sum(totals * np.arange(longest)) / total) / (as_float(stride) * spread)
    fullness = jnp.minimum(totals[stride - 1] * as_float(stride) / total, 1)
    # With a stride of 2, a turn might as well start at the other residue, which is a blur of 2.
    blurs = np.array(_BLURS) * (1 + (stride == 2))
    misfits = jnp.sum(totals * (gaps[0] + blurs[:, None] * lateness) ** 2, axis=1)
    blur = jnp.sum(jax.nn.softmax(-(misfits + ((blurs - fullness) / _DOUBT_OF_BLUR) ** 2) / 2) * blurs)
    expected = jnp.zeros_like(gaps).at[0].set(-blur * lateness).at[1].set((blur * lateness) ** 2 / 2**0.5)

    # What is left is a random effect of each residue, whose variance is estimated from how much they scatter.
    surplus = jnp.maximum(jnp.sum(totals * (gaps - expected) ** 2, axis=1) - others, 0)
    signal = surplus[:, None] * totals / jnp.maximum(total - jnp.sum(totals**2) / total, 1)
    gains = (surplus - others * jnp.log1p(surplus / jnp.maximum(others, 1))) / 2
    kept = chance_of_reaching(gains - np.array(_TERM_COSTS))[:, None] * signal / (1 + signal)
    effects = expected + kept * (gaps - expected)

    # The root of 1 plus the series, to second order in its first term.
    shapes = jnp.concatenate([jnp.ones_like(terms[:1]), terms])
    roots = jnp.concatenate([jnp.ones_like(effects[:1]), effects / 2]).at[2].add(-(effects[0] ** 2) / 32**0.5)
    products = jnp.matmul(shapes * masses, shapes.T, precision="highest")
    norms = jnp.sum(roots * jnp.matmul(products, roots, precision="highest"), axis=0)
    teeth = roots * jnp.sqrt(totals / (total * jnp.maximum(norms, TINY)))
    return shapes.T, teeth.T, others + kept.sum() * others / (others + 1)
