"""Scheffé scores: what two candidates, and the data, say of the set where the first is the larger."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jsiirv import _input
from jsiirv._chunks import block_for, map_batch_in_chunks, map_in_chunks, map_rows
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._programs import kernel
from jsiirv._sizes import bucket
from jsiirv._trees import map_batch, map_leaves, pytree
from jsiirv._xla.dividing import share
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.reducing import partial_sums
from jsiirv.histogram import Histogram, as_histogram, in_bucket
from jsiirv.laws.combinators.mixture import stacked
from jsiirv.laws.comparing import Total, check_compared, common_cells, sum_over_pair
from jsiirv.laws.law import Law, as_law
from jsiirv.numerics.floats import as_float

# Candidates in order, with neighbours of one kind stacked on a batch axis so that they compile once.
Groups = tuple[Law, ...]
# XLA vectorises partial sums of this many cells each. With 32 it does not, and takes ten times as long.
_DEPTH = 8
# Tables are laid on their common range if that is at most this many times as long as the shortest.
_MOST_SPREAD = 4


@pytree
class ScheffeScores:
    """Masses `[..., i, j]` of the set where candidate i is larger than candidate j.

    `first - second` is the total variation distance between the two. A broken candidate has NaN in its row and column.

    Attributes:
        first: `[..., candidates, candidates]`, candidate i's mass on that set.
        second: of the same shape, candidate j's mass.
        data: of the same shape, the share of the samples.

    Example:
        >>> import jsiirv as js
        >>> coins = [js.table([0.75, 0.25]), js.table([0.25, 0.75])]
        >>> scores = js.scheffe_scores(coins, [0, 1, 1, 1])
        >>> print((scores.first - scores.second)[0, 1])
        0.5
    """

    first: Array
    second: Array
    data: Array

    def __repr__(self) -> str:
        return f"ScheffeScores({self.data.shape[-1]} candidates, batch {self.data.shape[:-2]})"

    def gaps(self) -> Array:
        """How far candidate i is from the data, on the worse of its two sets with candidate j.

        Returns:
            `[..., i, j]`: the larger difference between candidate i's mass and the share of the samples, on the set
            where i is the larger and on that where j is. It is NaN if either candidate is broken.

        Example:
            A rule that goes by the mean gap, and not the worst:

            >>> import jax.numpy as jnp, jsiirv as js
            >>> class LeastMeanGap(js.rules.Rule):
            ...     def eligible(self, scores):
            ...         means = jnp.nanmean(scores.gaps(), axis=1)
            ...         return means == jnp.nanmin(means)
            >>> coins = [js.table([0.75, 0.25]), js.table([0.25, 0.75])]
            >>> print(js.select(coins, [0, 1, 1, 1], LeastMeanGap()).index)
            1
        """
        return jnp.maximum(abs(self.first - self.data), abs(self.second - self.data).mT)

    def usable(self) -> Array:
        """Which candidates are valid laws.

        Returns:
            Booleans `[..., candidates]`.

        Example:
            A rule that picks nothing if any candidate is broken:

            >>> import jsiirv as js
            >>> coins = [js.table([0.75, 0.25]), js.table([0.25, 0.75])]
            >>> class AllOrNone(js.rules.Rule):
            ...     def eligible(self, scores):
            ...         return scores.usable() & scores.usable().all()
            >>> print(js.select(coins, [0, 1, 1, 1], AllOrNone()).index)
            1
        """
        return ~jnp.isnan(jnp.diagonal(self.first, axis1=-2, axis2=-1))


def as_groups(candidates: object) -> Groups:
    if isinstance(candidates, Law):
        if len(candidates.batch_shape) != 1 or not candidates.batch_shape[0]:
            raise ValueError(
                f"candidates has batch shape {candidates.batch_shape}; give a list of laws, or one law with "
                "one batch axis, and use jax.vmap for more"
            )
        return (candidates.as_one_batch(),)
    if not isinstance(candidates, Sequence):
        raise TypeError(f"candidates must be a list of laws or a batched law, not a {type(candidates).__name__}")
    if not candidates:
        raise ValueError("candidates is empty; give at least one law")
    for index, law in enumerate(candidates):
        if as_law(f"candidates[{index}]", law).batch_shape:
            raise ValueError(f"candidates[{index}] has batch shape {law.batch_shape}; list its members singly")
    return stacked(candidates, ())


def _both_sets(a: Array, b: Array, total: Total) -> Array:
    larger, smaller = _sides(a, b)
    return jnp.stack([total(larger * a), total(larger * b), total(smaller * b), total(smaller * a)])


def _sides(a: Array, b: Array) -> tuple[Array, Array]:
    """Where a is the larger, and where b is. They are floats, so that XLA can sum products with them in one pass."""
    return cpu_barrier((as_float(a > b), as_float(b > a)))


def score(groups: Groups, data: Histogram) -> ScheffeScores:
    """The scores of tabulated candidates on one histogram."""
    sizes = [group.batch_shape[0] for group in groups]
    firsts, count = np.cumsum([0, *sizes]), sum(sizes)
    empirical = data.law()
    at_data = [map_batch(lambda law: law.member_pmf(data.values), (group, group.batch_shape)) for group in groups]
    scores = jnp.zeros((3, count, count))
    for g, h in itertools.combinations_with_replacement(range(len(groups)), 2):
        rows, columns = np.triu_indices(sizes[g], 1) if g == h else np.indices((sizes[g], sizes[h])).reshape(2, -1)
        if len(rows):
            pairs = _score_pairs((groups[g], at_data[g], rows), (groups[h], at_data[h], columns), empirical.probs)
            i, j = firsts[g] + rows, firsts[h] + columns
            scores = scores.at[:, i, j].set(pairs[:, 0].T).at[:, j, i].set(pairs[:, 1].T)
    valid = jnp.concatenate(
        [map_batch(lambda law: law.member_is_valid(), (group, group.batch_shape)) for group in groups]
    )
    first, second, seen = nan_unless(valid[:, None] & valid, scores)
    return ScheffeScores(first, second, nan_unless(empirical.member_is_valid(), seen))


def score_on_cells(masses: Array, shares: Array, elsewhere: Array | float = 0) -> ScheffeScores:
    """`score`, from `masses[candidates, cells]` and the data's `shares[cells]`.

    One candidate may also have a mass `elsewhere[candidates]`, on values where no other has any.
    """
    totals, count, extra = masses.sum(axis=1), len(masses), -len(shares) % (4 * _DEPTH)
    masses, stacked_shares = cpu_barrier(
        (
            jnp.pad(masses, ((0, 0), (0, extra))).reshape(count, _DEPTH, -1),
            jnp.pad(shares, (0, extra)).reshape(_DEPTH, -1),
        )
    )

    def against_all(own: Array) -> list[Array]:
        parts = partial_sums([jnp.where(own > masses, part, 0) for part in (own, masses, stacked_shares)])
        return [part.sum(axis=1) for part in parts]

    first, second, seen = map_rows(against_all, (masses,), count, block_for(masses.size // _DEPTH, in_cache=True))
    first += jnp.reshape(elsewhere, (-1, 1)) * (1 - np.eye(count))
    first, second, seen = nan_unless(~jnp.isnan(totals + totals[:, None]), jnp.stack([first, second, seen]))
    return ScheffeScores(first, second, nan_unless(~jnp.isnan(shares.sum()), seen))


def _score_pairs(left: tuple[Law, Array, np.ndarray], right: tuple[Law, Array, np.ndarray], shares: Array) -> Array:
    """`[pairs, 2, 3]`: the three masses on each pair's set, and on the set of the reversed pair."""

    def one_pair(pair: Array) -> Array:
        (a, of_a), (b, of_b) = (
            map_leaves(lambda leaf, members=members: leaf[jnp.asarray(members)[pair]], (group, at_data))
            for group, at_data, members in (left, right)
        )
        data = jnp.stack([jnp.sum(shares * side) for side in _sides(of_a, of_b)])
        return jnp.column_stack([sum_over_pair(_both_sets, a, b).reshape(2, 2), data])

    return map_in_chunks(one_pair, len(left[2]))


def scheffe_scores(candidates: Law | Sequence[Law], data: ArrayLike | Histogram) -> ScheffeScores:
    """For each pair of candidates: both masses, and the data's, on the set where the first is the larger.

    A pair costs what `tv` does, so succinct laws are never made dense.

    Args:
        candidates: a list of laws of any kinds without batch axes, or one law with one batch axis.
        data: integer samples `[..., samples]`, or a `Histogram` with batch shape `[...]`.

    Returns:
        `ScheffeScores` of shape `[..., candidates, candidates]`.

    Raises:
        TypeError: if `candidates` is neither a law nor a list of laws.
        ValueError: if there is no candidate, their batch shape is wrong, the data are bad, or two candidates are too
            wide to compare. Traced input gives NaN for the last two.

    Example:
        >>> import jsiirv as js
        >>> scores = js.scheffe_scores([js.table([0.75, 0.25]), js.table([0.25, 0.75])], [0, 0, 1, 1])
        >>> print(scores.first[0, 1], scores.second[0, 1], scores.data[0, 1])
        0.75 0.25 0.5
    """
    return checked_scores(as_groups(candidates), data)


def checked_scores(groups: Groups, data: ArrayLike | Histogram) -> ScheffeScores:
    histogram, window = in_bucket(as_histogram("data", data)), common_cells(*groups)
    if window and window.stop - window.start <= _MOST_SPREAD * min(group.probs.shape[-1] for group in groups):  # type: ignore[attr-defined]
        scores = _scores_of_tables(groups, histogram, _input.narrowed(np.array(window.start)), bucket(len(window)))
    else:
        scores = _batched_scores(groups, histogram)
    check_compared(scores.first, groups)
    return scores


@kernel()
def _batched_scores(groups: Groups, data: Histogram) -> ScheffeScores:
    tabulated = tuple(group.tabulated() for group in groups)
    return map_batch_in_chunks(Partial(score, tabulated), (data,), data.batch_shape)


@kernel(3)
def _scores_of_tables(groups: Groups, data: Histogram, low: Array, size: int) -> ScheffeScores:
    # Values past the last that a law may take have no mass, even if they wrap round.
    values = low + jnp.arange(size)
    masses = jnp.concatenate([map_batch(lambda law: law.member_pmf(values), (own, own.batch_shape)) for own in groups])

    def of_histogram(masses: Array, data: Histogram) -> ScheffeScores:
        total = nan_unless(data.total > 0, as_float(data.total))
        return score_on_cells(masses, share(as_float(data.dense(low, size)), total))

    return map_batch_in_chunks(Partial(of_histogram, masses), (data,), data.batch_shape)
