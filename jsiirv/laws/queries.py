"""From a law's primitives at integers to the answers that users ask for, at real points and levels.

Each function takes one law without batch axes, and a vector of queries. Which tail is wanted is traced, so that
`cdf` and `sf`, say, share one compiled program.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._input import Levels, Points, nan_unless
from jsiirv._xla.indexing import rank
from jsiirv._xla.running import running_max
from jsiirv.laws.contract import Contract
from jsiirv.laws.moments import Moments
from jsiirv.numerics.floats import as_float, at_most, with_value
from jsiirv.numerics.scaled import Depth, Scaled
from jsiirv.numerics.search import Hint, rising_search
from jsiirv.numerics.sides import both_excesses

# Each round of the search for a sum's quantile asks at several points near its guess, since they share their work.
# These bound the points on each side for one level, and for all levels together.
_MOST_PROBES, _MOST_PROBES_IN_ALL = 32, 4096


def mean(law: Contract) -> Array:
    return law.member_moments().mean()


def variance(law: Contract) -> Array:
    return law.member_moments().variance


def moments(law: Contract) -> Moments:
    return law.member_moments()


def entropy(law: Contract) -> Array:
    return law.member_entropy()


def support(law: Contract) -> tuple[Array, Array]:
    return law.member_ends()


def bulk(law: Contract) -> tuple[Array, Array]:
    return law.member_bulk()


def reach(law: Contract) -> tuple[Array, Array]:
    """The ends of the support, or on an unbounded side those of the bulk."""
    (low, high), (first, last), largest = law.member_ends(), law.member_bulk(), _precision.largest_value()
    return jnp.where(low == -largest, first, low), jnp.where(high == largest, last, high)


def evidence(law: Contract, s: Points, at_least: bool) -> Scaled:
    """The probability of the condition S = s, or S >= s."""
    ask = (lambda x: law.member_tails(Depth.LOG)(x)[1]) if at_least else lambda x: law.member_mass(x, Depth.LOG)
    return evidence_from(ask, s, at_least)


def evidence_from(ask: Callable[[Array], Scaled], s: Points, at_least: bool) -> Scaled:
    """`ask` gives upper tails for the condition S >= s, and else masses."""
    if at_least:
        return ask(s.floor - (s.fraction <= 0)).only(s.fraction < jnp.inf)
    return ask(s.floor).only(s.fraction == 0)


def log_evidence(law: Contract, s: Points, at_least: bool) -> Array:
    """Or for S >= s, anything that is -inf just where that is, which the support tells."""
    if not at_least:
        return evidence(law, s, at_least).log()
    return evidence_from(lambda x: Scaled.plain(as_float(x < law.member_ends()[1])), s, at_least).log()


def mass(law: Contract, x: Points, *, log: bool) -> Array:
    found = law.member_mass(x.floor, Depth.LOG if log else Depth.FLOAT).only(x.fraction == 0)
    return nan_unless(~jnp.isnan(x.fraction), at_most(0, found.log()) if log else at_most(1, found.value()))


def probability(law: Contract, x: Points, upper: Array, *, log: bool) -> Array:
    depth = Depth.LOG if log else Depth.FLOAT
    below, above = law.member_tails(depth)(x.floor)
    below, above = below.only(x.fraction > -jnp.inf), above.only(x.fraction < jnp.inf)
    wanted, other = Scaled.where(upper, above, below), Scaled.where(upper, below, above)
    # Only the smaller tail has a small relative error, so a probability above 1/2 is taken as 1 less the other tail.
    # That tail is capped at 1/2, or rounding could make the result step backwards where the two formulas meet.
    small = wanted.value() <= 0.5
    rest = at_most(0.5, other.value())
    result = jnp.where(small, wanted.log(), jnp.log1p(-rest)) if log else jnp.where(small, wanted.value(), 1 - rest)
    if len(result) > 1 and (is_monotone := law.member_tails_are_monotone(depth)) is not True:
        result = lax.cond(is_monotone, lambda same: same, lambda wobbly: _in_order(wobbly, x, falling=upper), result)
    return nan_unless(~jnp.isnan(x.fraction), result)


def _in_order(results: Array, x: Points, *, falling: Array) -> Array:
    """Remove the wobble of rounding from results that should be monotone in x."""
    key = jnp.where(jnp.isinf(x.fraction), x.floor + jnp.sign(x.floor), x.floor)
    in_order = jnp.all(key[1:] >= key[:-1])
    order = lax.cond(in_order, lambda: jnp.arange(len(key)), lambda: jnp.argsort(key).astype(key.dtype))
    order = jnp.where(falling, order[::-1], order)
    known = jnp.where(jnp.isnan(results) | jnp.isnan(x.fraction), -jnp.inf, lax.stop_gradient(results))
    in_turn = jnp.zeros_like(results).at[order].set(running_max(known[order]))
    return with_value(in_turn, jnp.where(jnp.isinf(results), 0, results))


def quantile(law: Contract, q: Levels, from_top: Array | bool, *, table_only: bool = False) -> Array:
    """With `table_only`, a sum's quantile is marked as bad unless its table settles it."""
    law, q = lax.stop_gradient((law.member_prepared(), q))
    # Search in the smaller tail, which is the accurate one.
    level, complemented = q.log, q.complemented
    from_below = complemented == from_top
    # A level that is met but for rounding counts as met, so that ppf(cdf(x)) is x. `fuzz` allows for the error in the
    # law's tail, which is larger for a sum. `slack` allows for the rounding of a level near 1 to the float type.
    roundings = 2 if not law.holds_sum() else 100 if _precision.is_single() else 2000
    slack = jnp.where(complemented & q.exact, jnp.minimum(_precision.epsilon() / 4 * jnp.exp(-level), 0.75), 0)
    fuzz = roundings * _precision.epsilon() * (1 - level)
    settled = ~(level > -jnp.inf)  # The levels 0 and 1 give an end of the support, and need no search.
    level += jnp.log1p(jnp.where(from_below, -slack, slack)) + jnp.where(from_below, -fuzz, fuzz)
    first, last = law.member_ends()
    low, high = (jnp.where(settled, jnp.where(from_below, first, last), end) for end in (first, last))
    hint = None
    if law.holds_sum():
        low, high, guess = _from_table(law, from_below, level, low, high)
        if table_only:
            return nan_unless(~jnp.isnan(q.log) & (low == high), high)
        hint = Hint(guess, jnp.sqrt(variance(law)), min(_MOST_PROBES, _MOST_PROBES_IN_ALL // len(level)))
    found, known = _search(law, from_below, level, low, high, hint)
    return nan_unless(~jnp.isnan(q.log) & known, found)


def _search(
    law: Contract, from_below: Array, level: Array, low: Array, high: Array, hint: Hint | None = None
) -> tuple[Array, Array]:
    """The least x at which the log of the lower tail rises to `level`, or that of the upper falls to it."""
    tails, listed = law.member_tails(Depth.LEVEL), law.member_values()
    if listed is not None and len(level) > len(listed):
        # For so many levels, it is quicker to work out every value's tails once.
        below, above = (side.log() for side in tails(listed))
        # One sorted array serves both tails: the lower tail's logs rise to 0, and the upper's, negated, rise from 0.
        both = running_max(jnp.concatenate([jnp.minimum(below, 0), -above]))
        found = rank(both, jnp.where(from_below, level, -level), inclusive=False)
        index = jnp.clip(jnp.where(from_below, found, found - len(listed)), 0, len(listed) - 1)
        return jnp.clip(listed[index], low, high), jnp.ones(level.shape, bool)

    def margin(x: Array) -> Array:
        below, above = (side.log().reshape(x.shape) for side in tails(x.reshape(-1)))
        return jnp.where(from_below, below - level, level - above)

    return rising_search(margin, low, high, hint)


def _from_table(law: Contract, from_below: Array, level: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
    """A lower bound, an upper bound and a guess for each quantile, from the law's table.

    The bounds are the table's quantiles at the level less and plus its error. For most levels they are equal.
    """
    levels = jnp.exp(level) + _precision.table_error() * jnp.array([[-1], [1], [0]]) * jnp.where(from_below, 1, -1)
    logs = jnp.log(jnp.maximum(levels, _precision.NEGLIGIBLE_MASS))
    sides, logs, lows, highs = (part.reshape(-1) for part in jnp.broadcast_arrays(from_below, logs, low, high))
    table = law.tabulated()
    found = _search(table, sides, logs, lows, highs)[0].reshape(levels.shape)
    # A compound law's table is NaN if it cannot be made accurately, and then says nothing.
    sure = (levels > _precision.table_error() / 2) & table.member_is_valid()
    return jnp.where(sure[0], found[0], low), jnp.where(sure[1], found[1], high), found[2]


def between_integers(
    excesses: Callable[[Array], tuple[Array, Array]], floor: Array, fraction: Array
) -> tuple[Array, Array]:
    """The lower and upper expected excess at `floor + fraction`. Both are linear from one integer to the next."""
    lower, upper = (side.reshape(2, -1) for side in excesses(jnp.concatenate([floor, floor + 1])))
    return (1 - fraction) * lower[0] + fraction * lower[1], (1 - fraction) * upper[0] + fraction * upper[1]


def excess(law: Contract, t: Points, upper: Array, *, are_whole: bool) -> Array:
    # A point beyond every support has a large fraction (see `Points`). No mass lies further out, so the excess on that
    # side is 0 whatever the fraction, and `both_excesses` derives the other side from the mean.
    fraction = jnp.where(abs(t.fraction) <= 1, t.fraction, 0)
    below, above = (
        law.member_excesses(t.floor) if are_whole else between_integers(law.member_excesses, t.floor, fraction)
    )
    lower, higher = both_excesses(
        law.member_moments(), t.floor, lambda outward: jnp.where(outward, above, below), t.fraction
    )
    return nan_unless(~jnp.isnan(t.fraction), jnp.where(upper, higher, lower))


def tail_mean(law: Contract, level: Levels, *, table_only: bool = False) -> Array:
    # Rockafellar and Uryasev's form, which shares out an atom at the quantile, and needs no derivative of it.
    law = law.member_prepared()
    threshold = quantile(law, level, False, table_only=table_only)
    top, whole = (level.log == -jnp.inf) & level.complemented, (level.log == -jnp.inf) & ~level.complemented
    share = jnp.where(level.complemented, jnp.exp(jnp.where(top, 0, level.log)), -jnp.expm1(level.log))
    found = as_float(threshold) + law.member_excesses(jnp.maximum(threshold, -_precision.largest_value()))[1] / share
    found = jnp.where(top & (threshold == _precision.largest_value()), jnp.inf, found)
    return nan_unless(threshold != _precision.bad_integer(), jnp.where(whole, mean(law), found))
