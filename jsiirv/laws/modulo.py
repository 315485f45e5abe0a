"""The law of a residue."""

import jax.numpy as jnp
from jax import Array

from jsiirv import _input, _precision
from jsiirv._chunks import map_broadcast
from jsiirv._programs import kernel
from jsiirv._pytree import for_kernel
from jsiirv.kernels.numerics import nan_unless
from jsiirv.kernels.refinement import Steps, refine
from jsiirv.kernels.residues import sum_modulo
from jsiirv.kernels.streaming import sum_over
from jsiirv.laws.base import Law
from jsiirv.laws.mixture import Mixture
from jsiirv.laws.sums import Sum
from jsiirv.laws.table import Table

# Above this, rows * modulus**2 is too much work, and a sum's residues are read off its table.
_MOST_DIRECT_WORK = 2**28


def modulo(law: Law, modulus: int) -> Table:
    return _modulo(for_kernel(law), _input.as_size("the modulus", modulus, most=_precision.MAX_STRIDE))


@kernel(1)
def _modulo(law: Law, modulus: int) -> Table:
    probs = map_broadcast(
        lambda member: nan_unless(member._valid(), _residues(member, modulus)), (law, law.batch_shape)
    )
    return Table(probs, jnp.zeros(law.batch_shape, _precision.int_type()))


def _residues(law: Law, modulus: int) -> Array:
    def binned(x: Array, masses: Array) -> Array:
        return jnp.zeros(modulus, masses.dtype).at[x % modulus].add(masses)

    if isinstance(law, Mixture):
        return jnp.sum(law.weights[:, None] * law._of_components(lambda part: _residues(part, modulus)), axis=0)
    if isinstance(law, Sum) and law.layout.content.rows * modulus**2 <= _MOST_DIRECT_WORK:
        terms = law._terms()
        residues = (terms.layout.step * terms.values()) % modulus
        count_bits = 1 if terms.layout.counts is None else terms.layout.plan.copies.bit_length()
        return jnp.roll(sum_modulo(terms.probs(), residues, terms.counts(), modulus, count_bits), law.offset % modulus)
    law = law._tabulated()
    if (points := law._points()) is not None:
        return binned(*points)
    steps = law._steps()
    if steps is not None and 2 * len(steps.edges) * len(steps.residues) * modulus <= _precision.max_cells():
        masses, _, counts = refine(steps, Steps(steps.edges, steps.heights, jnp.ones(modulus), jnp.asarray(modulus)))
        return binned(jnp.arange(len(masses)), jnp.sum(masses * counts, axis=1))
    return sum_over(lambda law, x, weight: binned(x, weight * law._pmf(x)), law, *law._bulk())
