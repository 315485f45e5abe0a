"""Exponential tilting: reweight a law so that a far value becomes its mean, where absolute errors are small enough.

For any theta, P(S = x) is E exp(theta (S - x)) times the tilted law's mass at x. So theta needs no derivative, and need
not be found exactly. Queries are answered in bands, one tilt each. A band answers every query at which the tilted law
stands clear of the noise.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _devices, _precision
from jsiirv._xla.fusion import any_member, repeat_while
from jsiirv.numerics.dynamic_sum import dynamic_sum
from jsiirv.numerics.floats import as_float, difference, with_value
from jsiirv.numerics.scaled import Depth, Quantity, Scaled
from jsiirv.numerics.sides import both_tails

# In place of a band's number: the query needs no band, or no band could answer it.
_NO_BAND, _UNANSWERED = -1, -2
# However small an answer is, it is not trusted if this share of it could be noise.
_MOST_NOISE = 0.1
# How far a tilted mean may be from its target, in standard deviations.
SLACK = 0.75
_MOST_ITERATIONS = 90
# After this many steps of Newton's method, every third step halves the bracket, so that it is sure to close.
_FREE_NEWTON_STEPS = 6


class Tilt(NamedTuple):
    theta: Array
    spread: Array  # The tilted law's standard deviation.


class Band(NamedTuple):
    """What one tilt says of each query."""

    answers: Scaled
    accurate: Array
    differentiable: Array  # Whether the derivatives are accurate too.


class Tiltable(Protocol):
    """A pytree that stands for one law."""

    @property
    def is_log_concave(self) -> bool:
        """If so, a tilted law is always accurate at its own mean."""

    def moments(self) -> tuple[Array, Array, Array]:
        """An integer near the mean, the rest of the mean, and the variance."""

    def support(self) -> tuple[Array, Array]: ...

    def could_reach(self, y: Array) -> Array:
        """False where the answer is 0 and has no derivative."""

    def rules_out(self, y: Array) -> Array:
        """True at some of the values within the support that have no mass."""

    def aim(self, y: Array, quantity: Quantity, upper: Array) -> Array:
        """Where the mean of the tilt that serves y should lie."""

    def tilt_towards(self, target: Array) -> Tilt: ...

    def band(self, tilt: Tilt, y: Array, quantity: Quantity, upper: Array) -> Band:
        """The mass at y; or for a tail, the sum of the masses from y outwards; or for an excess, the sum of such tails.

        Outwards is up if `upper`, and then theta must not be negative; else down.
        """


def tolerance() -> float:
    """Half of the error that is promised in a log."""
    return 5 * _precision.table_error()


def _lead() -> float:
    """How many standard deviations from its pivot a band of a smooth law is nearly sure to reach.

    Errors grow with that distance, and float32 has no digits to spare.
    """
    return 0.0 if _precision.is_single() else 3.0


def allowed_error(answers: Scaled, quantity: Quantity) -> Array:
    """As a share of each answer."""
    answers = lax.stop_gradient(answers)
    allowed = jnp.clip(-tolerance() * answers.log(), tolerance(), _MOST_NOISE)
    # The other tail is found by subtraction, and must be accurate too.
    return jnp.minimum(allowed, tolerance() * (1 / answers.value() - 1)) if quantity == Quantity.TAILS else allowed


def stands_clear(answers: Scaled, noise: Array, quantity: Quantity) -> Array:
    """Whether answers whose mantissas have this much noise are accurate."""
    mantissa = lax.stop_gradient(answers.mantissa)
    return (mantissa > 0) & (noise < allowed_error(answers, quantity) * mantissa)


class Trial(NamedTuple):
    """What one theta gives."""

    excess: Array  # Of the tilted mean over the target.
    variance: Array
    step: Array  # The change of theta that Newton's method proposes.
    # A bound on the rate at which the log of the variance changes with theta, if one is known.
    bend: float | None = None


class _Newton(NamedTuple):
    iteration: Array
    done: Array
    theta: Array
    below: Array  # With `above`, a bracket on the theta that is sought.
    above: Array
    spread: Array


def find_tilt(trial: Callable[[Array], Trial], limit: Array, needless: Array) -> Tilt:
    """A tilt within `limit` whose mean is near the target, by Newton's method; or 0, if it is `needless`."""

    def improve(state: _Newton) -> _Newton:
        iteration, was_done, theta, below, above, spread = state
        excess, variance, step, bend = trial(theta)
        slack = SLACK * jnp.sqrt(variance) + 0.05
        done = was_done | (abs(excess) <= slack) | needless | jnp.isnan(variance) | (iteration >= _MOST_ITERATIONS)
        below, above = jnp.where(excess < 0, theta, below), jnp.where(excess < 0, above, theta)
        newton = theta + step
        trusted = (below < newton) & (newton < above) & ((iteration < _FREE_NEWTON_STEPS) | (iteration % 3 > 0))
        following = jnp.where(done, theta, jnp.where(trusted, newton, (below + above) / 2))
        if bend is not None:
            # A short step is sure to arrive, and needs no check.
            done |= trusted & (abs(excess) * jnp.expm1(bend * abs(step)) <= 2 * slack)
        return _Newton(iteration + 1, done, following, below, above, jnp.where(was_done, spread, jnp.sqrt(variance)))

    zero = jnp.zeros_like(limit)
    start = _Newton(jnp.int32(0), jnp.asarray(False), theta=zero, below=-limit, above=limit, spread=zero)
    end = repeat_while(lambda state: ~state.done, improve, start)
    return Tilt(end.theta, end.spread)


def first_cells(x: Array, quantity: Quantity) -> tuple[Array, Array]:
    """The cell nearest to x that counts towards the lower side of a tail or an excess, and towards the upper."""
    return x - 1 if quantity == Quantity.EXCESSES else x, x + 1


def by_tilting(law: Tiltable, x: Array, quantity: Quantity, depth: Depth) -> Band:
    """With answers `[2, queries]`, the lower and upper side. Of excesses, only that away from the mean is right."""
    fixed = lax.stop_gradient(law)
    queries = _queries(fixed, x, quantity)
    may_rule_out = quantity == Quantity.MASS and not law.is_log_concave
    if len(x) > 1:
        queries = queries._replace(impossible=queries.impossible | (may_rule_out and fixed.rules_out(queries.y)))
        (mantissa, scale), differentiable, bands = _in_bands(quantity, depth, law, queries)
        found = Band(Scaled(mantissa, lax.stop_gradient(scale)), bands.of_query != _UNANSWERED, differentiable > 0)
    else:
        found = _band(law, queries, _tilt_for(fixed, queries, 0, quantity), queries.upper[0], quantity)
        (mantissa, scale), settled = found.answers, found.accurate | queries.impossible
        if may_rule_out:
            # The search for a lattice is skipped if every member's answer stands clear of the noise.
            is_hole = lax.cond(any_member(~settled), lambda: fixed.rules_out(queries.y), lambda: settled & False)
            mantissa, settled = with_value(jnp.where(is_hole, 0, mantissa), mantissa), settled | is_hole
        found = Band(Scaled(mantissa, scale).only(fixed.could_reach(queries.y)), settled, found.differentiable)
    outward = found.answers
    return found._replace(
        answers=Scaled.stack(both_tails(queries.upper, outward) if quantity == Quantity.TAILS else [outward, outward])
    )


class _Queries(NamedTuple):
    y: Array  # The first cell that counts.
    upper: Array  # Whether the cells above it count too, or those below.
    impossible: Array  # Whether the answer is known to be 0. Its derivatives still need a band.
    mean: Array


def _queries(law: Tiltable, x: Array, quantity: Quantity) -> _Queries:
    anchor, shift, _ = law.moments()
    low, high = law.support()
    # The two tails part at x + 1/2.
    upper = difference(x, anchor) - shift > (-0.5 if quantity == Quantity.TAILS else 0)
    below, above = first_cells(x, quantity)
    y = x if quantity == Quantity.MASS else jnp.where(upper, above, below)
    return _Queries(y, upper, (y < low) | (y > high), as_float(anchor) + shift)


def _tilt_for(law: Tiltable, queries: _Queries, pivot: Array | int, quantity: Quantity) -> Tilt:
    theta, spread = law.tilt_towards(law.aim(queries.y[pivot], quantity, queries.upper[pivot]))
    if quantity != Quantity.MASS:
        theta = jnp.where(queries.upper[pivot], jnp.maximum(theta, 0), jnp.minimum(theta, 0))
    return Tilt(theta, spread)


def _band(law: Tiltable, queries: _Queries, tilt: Tilt, upper: Array, quantity: Quantity) -> Band:
    found = law.band(tilt, queries.y, quantity, upper)
    mantissa, scale = found.answers
    mantissa = with_value(jnp.where(queries.impossible, 0, jnp.maximum(mantissa, 0)), mantissa)
    return found._replace(answers=Scaled(mantissa, scale))


class _Bands(NamedTuple):
    """The bands that were used, of which there is at most one for each query."""

    of_query: Array  # The number of the band that answered each query.
    thetas: Array  # Each band's tilt.
    uppers: Array  # 1 if the band sums upwards.


class _Banded(NamedTuple):
    """Flags and band numbers are floats here, so that the custom derivative can give them ordinary zeros."""

    answers: Scaled
    differentiable: Array
    bands: _Bands


class _Search(NamedTuple):
    number: Array  # Of the next band.
    pending: Array  # Which queries are neither answered nor given up.
    spread: Array  # Of the last band's law.
    found: _Banded


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _in_bands(quantity: Quantity, depth: Depth, law: Tiltable, queries: _Queries) -> _Banded:
    """Tilt towards one pending query, the pivot; take what that answers; and repeat, from the mean outwards."""
    y, (low, high), spread = queries.y, law.support(), jnp.sqrt(law.moments()[2])
    # An excess can be Chernoff's bound times the square of a distance.
    underflow = Depth.FLOAT.floor() - 2 * jnp.log1p(abs(as_float(y)) + spread)
    from_mean = jnp.nan_to_num(abs(as_float(y) - queries.mean))

    def add_band(search: _Search) -> _Search:
        number, pending, spread, (answers, differentiable, bands) = search
        nearest = jnp.argmax(jnp.where(pending, -from_mean, -jnp.inf))
        # A band reaches both ways, so the pivot lies as far beyond the nearest query as is likely to leave no gap.
        # But the large answers near the mean are often added up or subtracted, and so get a band's best digits.
        lead = _lead() * spread * (from_mean[nearest] > spread)
        is_near = (queries.upper == queries.upper[nearest]) & (from_mean <= from_mean[nearest] + lead)
        pivot = jnp.argmax(jnp.where(pending & is_near, from_mean, -1))
        tilt, upper = _tilt_for(law, queries, pivot, quantity), queries.upper[pivot]
        new = _band(law, queries, tilt, upper, quantity)
        served = pending & ((queries.upper == upper) | (quantity == Quantity.MASS))
        inside = jnp.clip(y, low, high)
        central = abs(difference(inside, inside[pivot])) <= 2 * tilt.spread
        is_pivot = jnp.arange(len(y)) == pivot
        accurate = new.accurate | (queries.impossible & central) | (is_pivot & law.is_log_concave)
        # An answer's scale is Chernoff's bound on it. If even that underflows, a float of 0 is right.
        taken = served & (accurate | ((new.answers.scale < underflow) & (depth == Depth.FLOAT)))
        # If this tilt cannot answer its own pivot, no other will answer the pivot's neighbours.
        abandoned = served & ~taken & ~taken[pivot] & central | is_pivot & ~taken
        bands = _Bands(
            jnp.where(taken, as_float(number), jnp.where(abandoned, _UNANSWERED, bands.of_query)),
            bands.thetas.at[number].set(tilt.theta),
            bands.uppers.at[number].set(as_float(upper)),
        )
        answers = Scaled.where(taken, new.answers, answers)
        differentiable = jnp.where(taken, new.differentiable, differentiable)
        pending &= ~taken & ~abandoned
        return _Search(number + 1, pending, jnp.nan_to_num(tilt.spread), _Banded(answers, differentiable, bands))

    zeros = jnp.zeros(len(y), _precision.float_type())
    pending = law.could_reach(y) & ~jnp.isnan(queries.mean)
    nothing = _Banded(Scaled(zeros, zeros), zeros + 1, _Bands(zeros + _NO_BAND, zeros, zeros))
    start = _Search(jnp.int32(0), pending, jnp.nan_to_num(spread), nothing)
    return lax.while_loop(lambda search: search.pending.any(), add_band, start).found


@_in_bands.defjvp
@_devices.in_own_settings
def _in_bands_jvp(
    quantity: Quantity, depth: Depth, primals: tuple[Tiltable, _Queries], tangents: tuple[Tiltable, _Queries]
) -> tuple[_Banded, _Banded]:
    # The search for bands has no derivative. Once they are known, the answers are a sum over them.
    law, queries = primals
    found = _in_bands(quantity, depth, law, queries)
    bands = lax.stop_gradient(found.bands)

    def one_band(number: Array, given: tuple[Tiltable, _Queries, _Bands]) -> Array:
        law, queries, bands = given
        tilt = Tilt(bands.thetas[number], jnp.ones(()))
        answers = _band(law, queries, tilt, bands.uppers[number] > 0, quantity).answers
        return jnp.where(bands.of_query == number, answers.mantissa, 0)

    def mantissas(law: Tiltable) -> Array:
        return dynamic_sum(one_band, bands.of_query.max() + 1, (law, queries, bands))

    slope = jax.jvp(mantissas, (law,), tangents[:1])[1]
    unchanged = jax.tree.map(jnp.zeros_like, found)
    return found, unchanged._replace(answers=unchanged.answers._replace(mantissa=slope))
