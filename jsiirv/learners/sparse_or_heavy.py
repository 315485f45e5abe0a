"""The learner of Theorem 1.1."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array

from jsiirv import _input, _precision
from jsiirv._xla.fusion import cpu_barrier
from jsiirv.histogram import Gapless, Histogram
from jsiirv.laws.combinators.lattice import Lattice
from jsiirv.laws.comparing import masses_along
from jsiirv.laws.families.flat import Flat
from jsiirv.laws.families.table import Table
from jsiirv.learners.base import LARGEST_K, Fit, Learner, fit_one, halves, longest_stride
from jsiirv.learners.heavy import fit_stride, parts_for_normal
from jsiirv.learners.sparse import Sparse
from jsiirv.selection.rules import MinimumDistance, Rule, choose
from jsiirv.selection.scores import ScheffeScores, score, score_on_cells
from jsiirv.selection.select import as_rule

_FAMILIES = ("the trimmed histogram", "a flat law on a lattice")
# The samples for each cell, and for each nat of confidence, at eps = 1. Calibrated by benchmarks/calibrate.py.
_SAMPLES_PER_CELL, _SAMPLES_PER_NAT = 1.5, 8


@dataclasses.dataclass(frozen=True)
class SparseOrHeavy(Learner):
    """Learn a sum of any number of terms on k consecutive values, to within `eps` in total variation.

    This is Theorem 1.1 of Daskalakis, Diakonikolas, O'Donnell, Servedio and Tan, "Learning Sums of Independent
    Integer Random Variables". A random half of the samples gives the candidates: `Sparse`, and `Heavy` for each
    stride below k. `rule` picks one on the other half. The result is a lattice over a flat law, of stride 1 if
    `Sparse` won. Its size, and the time taken, do not depend on the number of terms.

    Args:
        k: each term lies on k consecutive values. A plain integer from 1 to 64.
        eps: the error to aim for in total variation, a plain number strictly between 0 and 1.
        rule: an object from `js.rules`; by default `MinimumDistance()`.

    Raises:
        ValueError: if a setting is out of range, or the candidates would have too many pieces to compare.
        TypeError: if `rule` is not a `Rule`.

    Example:
        >>> import jsiirv as js
        >>> js.learners.SparseOrHeavy(k=3, eps=0.1).samples_needed() < 50_000
        True
    """

    k: int
    eps: float
    rule: Rule = dataclasses.field(default=MinimumDistance(), kw_only=True)

    def __post_init__(self) -> None:
        k = _input.as_size("k", self.k, most=LARGEST_K)
        self._settle(k=k, eps=_input.as_fraction("eps", self.eps), rule=as_rule(self.rule))
        self._sparse()
        # Two candidates are compared on the pieces of both, for each residue modulo the product of their strides.
        if 4 * (parts_for_normal(self.eps) + 1) * (k - 1) ** 2 > _precision.max_cells():
            raise ValueError(f"k={k} with eps={self.eps} needs too many pieces to compare; raise eps or lower k")

    def _sparse(self) -> Sparse:
        # cZ + Y is off by about c / sigma, so it takes over from a width of the order of k / eps. A few
        # terms off the lattice can put that off by another factor of k.
        return Sparse(math.ceil(self.k * (self.k + 2) / self.eps), self.eps / 16)

    def samples_needed(self, delta: float = 0.1) -> int:
        """Samples that give an error of at most `eps` with probability 1 - `delta`, whatever the number of terms.

        The constants are calibrated by trials (`benchmarks/calibrate.py`), not proved: those of the proof ask
        for 2e10 samples at k = 3 and eps = 0.1. The form is that of a histogram's bound, on the larger candidate.

        Args:
            delta: the probability of failure, a plain number strictly between 0 and 1; by default 0.1.

        Returns:
            The number of samples, as a plain integer.

        Raises:
            ValueError: if `delta` is out of range.

        Example:
            >>> import jsiirv as js
            >>> js.learners.SparseOrHeavy(k=3, eps=0.1).samples_needed(delta=0.01) < 50_000
            True
        """
        cells = max(self._sparse().width, 2 * parts_for_normal(self.eps))
        nats = math.log(self.k / _input.as_fraction("delta", delta))
        return math.ceil((_SAMPLES_PER_CELL * cells + _SAMPLES_PER_NAT * nats) / self.eps**2)

    def fit_histogram(self, key: Array, data: Histogram) -> Fit:
        training, held_out = halves(key, data)
        longest, parts = longest_stride(self.k), parts_for_normal(self.eps)
        sparse = fit_one(self._sparse(), key, training).law
        assert isinstance(sparse, Table)
        heavy = jax.vmap(lambda stride: fit_stride(training, stride, longest, parts))(jnp.arange(1, longest + 1))
        index, status = choose(self.rule, _scores(sparse, heavy, held_out))
        best_heavy = jax.tree.map(lambda leaf: leaf[jnp.maximum(index - 1, 0)], heavy)
        unit_pieces = Flat.of(sparse.offset + jnp.arange(len(sparse.probs) + 1), sparse.probs)
        as_lattice = Lattice.of(unit_pieces, jnp.zeros(longest).at[0].set(1), jnp.ones_like(best_heavy.stride))
        pieces = max(len(sparse.probs), 2 * parts + 1)
        finalists = (_with_pieces(law, pieces) for law in (as_lattice, best_heavy))
        law = jax.tree.map(lambda a, b: jnp.where(index == 0, a, b), *finalists)
        return Fit(
            law, status, law.stride, jnp.minimum(index, 1), _FAMILIES, {"stride": law.stride, "residues": law.residues}
        )


def _scores(sparse: Table, heavy: Lattice, held_out: Histogram) -> ScheffeScores:
    if not isinstance(held_out, Gapless):
        return score((jax.tree.map(lambda leaf: leaf[None], sparse), heavy), held_out)
    # A lattice fills whole turns, and so reaches less than a stride beyond the samples.
    reach = heavy.batch_shape[0] - 1
    values = held_out.values[0] - reach + jnp.arange(len(held_out.values) + 2 * reach)
    masses = jnp.vstack(cpu_barrier([sparse.member_pmf(values), jax.vmap(masses_along, (0, None))(heavy, values)]))
    return score_on_cells(masses, jnp.pad(held_out.law().probs, reach))


def _with_pieces(law: Lattice, pieces: int) -> Lattice:
    """Padded with empty pieces, so that every outcome has one shape."""
    assert isinstance(law.coarse, Flat)
    extra = (0, pieces - len(law.coarse.masses))
    return dataclasses.replace(
        law, coarse=Flat.of(jnp.pad(law.coarse.edges, extra, mode="edge"), jnp.pad(law.coarse.masses, extra))
    )
