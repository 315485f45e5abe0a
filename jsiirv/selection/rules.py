"""Rules that pick a candidate from the Scheffé scores. A candidate that is NaN is never picked."""

import abc
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv.selection.scores import ScheffeScores
from jsiirv.status import Status

__all__ = ["MinimumDistance", "Rule", "Scheffe", "Tournament"]

# Of candidates whose distances differ by fewer machine epsilons than this, the first wins, however sums were rounded.
_TIE = 8


class Rule(abc.ABC):
    """The base of the rules that `js.select` takes. A subclass writes `eligible`.

    An instance is static under `jax.jit`, so it must be hashable and must not change: make a subclass that has settings
    a frozen dataclass.

    Example:
        A rule that refuses any candidate that is far from the data:

        >>> import dataclasses, jax.numpy as jnp, jsiirv as js
        >>> @dataclasses.dataclass(frozen=True)
        ... class Within(js.rules.Rule):
        ...     limit: float
        ...
        ...     def eligible(self, scores):
        ...         return jnp.where(scores.usable(), scores.gaps(), 0).max(axis=1) <= self.limit
        >>> coins = [js.table([0.75, 0.25]), js.table([0.25, 0.75])]
        >>> js.Status(int(js.select(coins, [0, 0, 1, 1], Within(0.1)).status)).name
        'NO_WINNER'
    """

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    @abc.abstractmethod
    def eligible(self, scores: ScheffeScores) -> Array:
        """Which candidates the rule may return, as booleans. Of several, the one nearest the data is taken.

        A candidate that is not a valid law is never taken. If no valid one is eligible, the status is `NO_WINNER`.

        Args:
            scores: the `ScheffeScores` on one histogram, of shape `[candidates, candidates]`. They may be traced.

        Returns:
            Booleans `[candidates]`.

        Example:
            >>> import jsiirv as js
            >>> coins = [js.table([0.75, 0.25]), js.table([0.25, 0.75])]
            >>> class NotTheLast(js.rules.Rule):
            ...     def eligible(self, scores):
            ...         return scores.usable().at[-1].set(False)
            >>> print(js.select(coins, [0, 1, 1, 1], NotTheLast()).index)
            0
        """


def choose(rule: Rule, scores: ScheffeScores) -> tuple[Array, Array]:
    """The index and the status, from the scores on one histogram."""
    usable = scores.usable()
    distance = jnp.where(usable, scores.gaps(), 0).max(axis=1)
    if np.shape(eligible := rule.eligible(scores)) != usable.shape:
        raise ValueError(f"eligible gave shape {np.shape(eligible)}; it must give one boolean for each candidate")
    eligible = usable & eligible
    least = jnp.min(distance, where=eligible, initial=jnp.inf)
    index = jnp.argmax(eligible & (distance <= least + _TIE * jnp.finfo(distance.dtype).eps))
    status = jnp.select(
        [~usable.any(), jnp.isnan(scores.data).all(), jnp.isnan(jnp.sum(distance, where=eligible)), ~eligible.any()],
        [Status.NOT_A_NUMBER, Status.BAD_DATA, Status.NOT_A_NUMBER, Status.NO_WINNER],
        Status.OK,
    )
    return index, status


@dataclasses.dataclass(frozen=True)
class MinimumDistance(Rule):
    """The candidate whose masses are nearest the data's, in the worst case over its own Scheffé sets.

    This is the modified minimum distance rule of Mahalanabis and Štefankovič, "Density Estimation in Linear
    Time". With probability 1 - delta its error is at most 3 times the best candidate's, plus
    `2 * sqrt(log(2 * l**2 / delta) / (2 * m))`, for l candidates and m samples that played no part in making
    them. It has nothing to tune, and always picks one.

    Example:
        >>> import jsiirv as js
        >>> coins = [js.table([0.75, 0.25]), js.table([0.25, 0.75])]
        >>> print(js.select(coins, [0, 1, 1, 1], js.rules.MinimumDistance()).index)
        1
    """

    def eligible(self, scores: ScheffeScores) -> Array:
        return scores.usable()


@dataclasses.dataclass(frozen=True)
class Tournament(Rule):
    """Lemma 5.4 of the paper: every pair plays, and a candidate with no loss wins.

    If some candidate is within `eps` of the truth, then with probability 1 - delta the winner is within
    `6 * eps`, given `2 * log(2 * l / delta) / eps**2` fresh samples for l candidates. Otherwise every
    candidate may lose, and the status is `NO_WINNER`.

    Args:
        eps: how near the truth some candidate is taken to be, a plain number strictly between 0 and 1.

    Raises:
        ValueError: if `eps` is out of range.

    Example:
        >>> import jsiirv as js
        >>> coins = [js.table([0.75, 0.25]), js.table([0.25, 0.75])]
        >>> print(js.select(coins, [0, 1, 1, 1], js.rules.Tournament(eps=0.05)).index)
        1
    """

    eps: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "eps", _input.as_fraction("eps", self.eps))

    def eligible(self, scores: ScheffeScores) -> Array:
        # The paper's rule has no draws, so close candidates would knock each other out, and its margin of eps leaves
        # no room for sampling noise. Here a pair within 5 * eps draws, and the margin is 1.5 * eps.
        contested = scores.first - scores.second > 5 * self.eps
        first_wins = contested & (scores.data > scores.first - 1.5 * self.eps)
        second_wins = contested & ~first_wins & (scores.data < scores.second + 1.5 * self.eps)
        # Each pair plays once, on the set where the earlier candidate is the larger.
        return ~(jnp.triu(second_wins).any(axis=1) | jnp.triu(first_wins).any(axis=0))


@dataclasses.dataclass(frozen=True)
class Scheffe(Rule):
    """Every pair plays, the one whose mass on their Scheffé set is nearer the data's wins, and most wins decide.

    From Devroye and Lugosi, "Combinatorial Methods in Density Estimation". With probability 1 - delta its error is
    at most 9 times the best candidate's, plus `8 * sqrt(log(2 * l**2 / delta) / (2 * m))`, for l candidates and m
    fresh samples. With two candidates the factors are 3 and 2.

    Example:
        >>> import jsiirv as js
        >>> coins = [js.table([0.75, 0.25]), js.table([0.25, 0.75])]
        >>> print(js.select(coins, [0, 1, 1, 1], js.rules.Scheffe()).index)
        1
    """

    def eligible(self, scores: ScheffeScores) -> Array:
        usable = scores.usable()
        played = jnp.triu(usable[:, None] & usable, 1)
        first_wins = abs(scores.first - scores.data) <= abs(scores.second - scores.data)
        wins = jnp.sum(played & first_wins, axis=1) + jnp.sum(played & ~first_wins, axis=0)
        return wins == wins.max()
