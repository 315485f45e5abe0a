"""Picking one of several candidate laws."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jsiirv import _devices, _input
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._programs import kernel
from jsiirv._staging import is_settled, staged
from jsiirv._trees import map_batch, map_leaves, picked, pytree
from jsiirv.histogram import Histogram
from jsiirv.laws.combinators.mixture import Mixture
from jsiirv.laws.families.table import Table
from jsiirv.laws.law import Law
from jsiirv.laws.ranges import poisoned_law
from jsiirv.numerics.floats import as_float
from jsiirv.selection.rules import MinimumDistance, Rule, choose
from jsiirv.selection.scores import Groups, ScheffeScores, as_groups, checked_scores
from jsiirv.status import Status


@pytree
class Selection:
    """The chosen candidate's `index` and `law`, all the `scores`, and a `status`.

    Attributes:
        index: `[...]`, the winner's place among the candidates; the least integer where the status is not `OK`.
        law: the winner, with batch shape `[...]`; NaN where the status is not `OK`.
        scores: the `ScheffeScores`, of shape `[..., candidates, candidates]`.
        status: `[...]`, codes of `Status`.

    Example:
        >>> import jsiirv as js
        >>> coins = [js.table([0.75, 0.25]), js.table([0.25, 0.75])]
        >>> chosen = js.select(coins, [0, 1, 1, 1])
        >>> print(chosen.index, chosen.law.pmf(1))
        1 0.75
    """

    index: Array
    law: Law
    scores: ScheffeScores
    status: Array

    def __repr__(self) -> str:
        if not _input.can_show(self, self.index.shape):
            return f"Selection({self.scores!r})"
        status = Status(int(self.status))
        return f"Selection({status.name}: {status.advice})" if status else f"Selection({self.index}: {self.law!r})"


def as_rule(rule: object) -> Rule:
    if not isinstance(rule, Rule):
        raise TypeError(f"rule must be an object from js.rules, such as js.rules.MinimumDistance(), not {rule!r}")
    return rule


def select(candidates: Law | Sequence[Law], data: ArrayLike | Histogram, rule: Rule = MinimumDistance()) -> Selection:
    """Pick the candidate that `data` favours. The guarantees need data that did not shape the candidates.

    Args:
        candidates: a list of laws of any kinds without batch axes, or one law with one batch axis.
        data: integer samples `[..., samples]`, or a `Histogram` with batch shape `[...]`.
        rule: an object from `js.rules`; by default `MinimumDistance()`.

    Returns:
        A `Selection` with batch shape `[...]`. If the index is traced or batched and the candidates differ in kind,
        `.law` is a mixture with all its weight on the winner.

    Raises:
        TypeError: if `candidates` is neither a law nor a list of laws, or `rule` is not a `Rule`.
        ValueError: if there is no candidate, their batch shape is wrong, the data are bad, or two candidates are too
            wide to compare. Traced input gives a status other than `OK` for the last two.

    Example:
        >>> import jsiirv as js
        >>> int(js.select([js.table([0.9, 0.1]), js.flat([0, 2], [1.0])], [0, 1, 1, 0]).index)
        1
    """
    groups, rule = as_groups(candidates), as_rule(rule)
    scores = checked_scores(groups, data)
    chooser, square = Partial(choose, rule), jax.ShapeDtypeStruct(scores.data.shape[-2:], scores.data.dtype)
    index, status = _choose(
        chooser if is_settled(rule) else staged(chooser, jax.tree.map(lambda _: square, scores)), scores
    )
    if not index.shape and not _input.is_traced(index) and status == Status.OK:
        winner, home = candidates[int(index)], _devices.home_of(index)
        return Selection(index, winner if home is None else jax.device_put(winner, home), scores, status)
    return Selection(index, chosen_law(groups, index), scores, status)


@kernel()
def _choose(chooser: Callable[[ScheffeScores], tuple[Array, Array]], scores: ScheffeScores) -> tuple[Array, Array]:
    index, status = map_batch(chooser, (scores, scores.data.shape[:-2]))
    return nan_unless(status == Status.OK, index), status


@_devices.in_own_settings
def chosen_law(groups: Groups, index: Array) -> Law:
    """Candidate `index`, or NaN where that is negative."""

    def members(group: Law, wanted: Array) -> Law:
        return picked(group, group.batch_shape, jnp.clip(wanted, 0, group.batch_shape[0] - 1))

    if len(groups) == 1:
        return poisoned_law(members(groups[0], index), index >= 0)
    ends = np.cumsum([0, *(group.batch_shape[0] for group in groups)])
    inside = (index[..., None] >= ends[:-1]) & (index[..., None] < ends[1:])
    # A loser may be NaN, which even a weight of 0 would pass on.
    parts = [
        map_leaves(_finite, members(group, (index - first)[..., None]))
        for group, first in zip(groups, ends[:-1], strict=True)
    ]
    return Mixture(Table(nan_unless(index[..., None] >= 0, as_float(inside)), jnp.zeros_like(index)), tuple(parts))


def _finite(leaf: Array) -> Array:
    return jnp.where(jnp.isnan(leaf), 1, leaf)
