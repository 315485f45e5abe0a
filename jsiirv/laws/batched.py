"""From a question about one member of a law to a compiled answer for its whole batch."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._chunks import map_batch_in_chunks, map_broadcast
from jsiirv._cores import in_parts, members_in_a_part
from jsiirv._input import ArrayLike, Levels, Numbers, Points, nan_unless
from jsiirv._programs import bucket_length, first_rows, kernel, padded_draws, takes_buckets
from jsiirv._trees import Shape, is_own, reshape_batch
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.padding import aligned_zeros, divisible
from jsiirv.laws import defaults, queries
from jsiirv.laws.contract import Contract
from jsiirv.numerics.series import MOST_REACH
from jsiirv.numerics.streaming import MOST_POINTS

_TOO_MANY_VALUES = (
    f"this would pass over more than {MOST_POINTS:,} of the law's values, or needs a compound law's table that is "
    "refused; use a coarser unit, or ask that table() for the cause"
)

# Each distinct point is answered only once if there are at least this many, and the second number for each value.
_FEWEST_TO_MERGE, _COPIES_TO_MERGE = 4096, 8

# Keyword arguments as pairs, which can be hashed and so can be static.
Options = tuple[tuple[str, bool], ...]


def of_members[T](law: Contract, question: Callable[[Contract], T], *, bulk: bool = False) -> T:
    """`question(member)` over the batch. With `bulk`, sums are first replaced by their tables."""
    if size := members_in_a_part(law):
        return in_parts(_over_members, law, size, lambda _: (question, bulk))
    return _over_members(law, question, bulk)


def checked_summary(law: Contract, question: Callable[[Contract], Array], *, bulk: bool = False) -> Array:
    """`of_members`, but a NaN from a valid concrete law raises, since it means that the work was refused."""
    result = of_members(law, question, bulk=bulk)
    if (bulk or law.may_refuse()) and _is_refusal(result, law):
        raise _refusal(law, _TOO_MANY_VALUES)
    return result


def ends_of(law: Contract, question: Callable[[Contract], tuple[Array, Array]]) -> tuple[Numbers, Numbers]:
    """The ends of a range for each member, concrete if the law is. A NaN member's are 0, so that it spoils no other."""
    with _input.kept_concrete(law):
        ends = of_members(law, question, bulk=question is queries.bulk)
    xp = jnp if _input.is_traced(ends) else np
    ends = jax.device_get(ends) if xp is np else ends
    low, high = (xp.where(xp.asarray(end) == _precision.bad_integer(), 0, end) for end in ends)
    return low, high


def concrete_ends(law: Contract, question: Callable[[Contract], tuple[Array, Array]]) -> tuple[np.ndarray, np.ndarray]:
    """`ends_of` as Python integers, whose differences cannot overflow."""
    low, high = (np.asarray(end).astype(object) for end in ends_of(law, question))
    return low, high


def bulk_width(law: Contract) -> int:
    """The most values in the bulk of any member of a concrete law."""
    low, high = concrete_ends(law, queries.bulk)
    return int(np.max(high - low, initial=0)) + 1


def checked_answers[Query: (Points, Levels)](
    law: Contract, answer: Callable[..., Array], query: Query, *flags: bool, **options: bool
) -> Array:
    """`answers`, but a NaN from a valid concrete law and query raises, since it means that the work was refused."""

    def ask(law: Contract) -> Array:
        return answers(law, answer, query, *flags, **options)

    # A search for quantiles could go on without its table, but would be slow.
    result = in_haste(ask, law.snug()) if isinstance(query, Points) else ask(law)
    if law.may_refuse() and _is_refusal(result, (law, query)):
        raise _refusal(
            law,
            "a query is too costly to answer accurately: it lies in a hole or a valley of a large sum or a "
            f"compound law, or so far out that it needs over {MOST_REACH:,} of a wide law's values on one side; ask "
            "law.table(), whose errors are absolute, or use a coarser unit",
        )
    return result


def excesses(law: Contract, t: Points, upper: bool) -> Array:
    """At points that are known to be whole, there is nothing to interpolate, which would double them."""
    are_whole = not _input.is_off_host(t) and not np.any(t.fraction)
    return checked_answers(law, queries.excess, t, upper, are_whole=are_whole)


def at_levels(law: Contract, answer: Callable[..., Array], levels: Levels, *flags: bool) -> Array:
    """`checked_answers`, for an answer that needs quantiles.

    A sum's table settles most single quantiles. A plain call tries that alone first, and so seldom waits for the search
    in the tails to compile.
    """
    if law.has_quick_table() and levels[0].size == 1 and not law.batch_shape and _input.is_plain_call():
        found = answers(law.snug().hasty(), answer, levels, *flags, table_only=True)
        if not _input.is_marked(found):
            return found
    return checked_answers(law, answer, levels, *flags)


def in_haste[T](ask: Callable[[Any], T], law: Contract) -> T:
    """`ask(law)`. A plain call tries `law.hasty()` first, and so seldom waits for the slower routes to compile."""
    # A traced result would not show whether it is marked as bad.
    if not _input.is_plain_call() or (hasty := law.hasty()) is law:
        return ask(law)
    found = ask(hasty)
    return ask(law) if any(map(_input.is_marked, jax.tree.leaves(found))) else found


def _refusal(law: Contract, cost: str) -> ValueError:
    """The error for a NaN from a valid concrete law. It is one of `cost`, unless a user's own formula is at fault."""
    for own in _written_by_users(law):
        totals, name = np.ravel(of_members(own, defaults.likely_total)), type(own).__name__
        if len(wrong := totals[abs(totals - 1) >= defaults.total_tolerance()]):
            return ValueError(
                f"the masses of {name} add to {wrong[0]:.10g} where they were found, not to 1; if its formula is right "
                f"but loses digits, rewrite it{_precision.x64_remedy()}, and if it has more mass far away, define "
                "member_bulk"
            )
        cost = f"either the formulas of {name} give NaN at these parameters, or {cost}"
    return ValueError(cost)


def _written_by_users(law: Contract) -> list[Contract]:
    return [law] if not is_own(law) else [found for part in law.parts() for found in _written_by_users(part)]


def check_possible(law: Contract, s: ArrayLike, name: str, *, at_least: bool) -> None:
    """Refuse a concrete condition of probability 0."""
    if not _input.is_traced(law, s):
        given = _input.as_numbers(name, s)
        with _input.kept_concrete():
            logs = checked_answers(law, queries.log_evidence, _input.as_points(name, given), at_least=bool(at_least))
            possible = _input.namespace(logs).asarray(logs) > -np.inf
            _input.check(possible, name, given, "it has probability 0, so nothing can be said given it")


def answers[Query: (Points, Levels)](
    law: Contract, answer: Callable[..., Array], query: Query, *flags: bool, **options: bool
) -> Array:
    """`answer(member, queries, *flags, **options)` over the batch, with `flags` traced. Its own axes come last."""
    shape = _input.broadcast_batches(**{"the law": law.batch_shape, "the query": query[0].shape})
    _input.check_entries("the answer", *shape)
    law, query = law.snug(), type(query)(query[0], *(_unbroadcast(part) for part in query[1:]))

    def answered(query: Query) -> Array:
        settings: tuple[object, ...] = flags, answer, tuple(options.items())
        if not (size := members_in_a_part(law, query)):
            return _over_queries(law, query, *settings)

        def others(place: slice) -> tuple[object, ...]:
            return jax.tree.map(lambda leaf: _for_members(leaf, law, place), query), *settings

        return in_parts(_over_queries, law, size, others, axis=max(query[0].ndim - len(law.batch_shape), 0))

    members = math.prod(law.batch_shape)
    if math.prod(shape) <= members or not takes_buckets(law, query):
        return answered(query)
    in_a_bucket = functools.partial(_in_a_bucket, answered, batch=law.batch_shape, cost=members * law.breadth())
    if isinstance(query, Points) and not law.batch_shape and _mostly_repeat(query):
        return _once_each(in_a_bucket, query)
    return in_a_bucket(query)


@kernel(1, 2)
def _over_members[T](law: Contract, question: Callable[[Contract], T], bulk: bool) -> T:
    def checked(member: Contract) -> T:
        return jax.tree.map(functools.partial(nan_unless, member.member_is_valid()), question(member))

    return map_batch_in_chunks(checked, (law.tabulated() if bulk else law,), law.batch_shape)


def sample(law: Contract, key: Array, shape: Shape) -> Array:
    _input.check_entries("the sample", *shape, *law.batch_shape)
    draws = padded_draws(functools.partial(_samples, key, law), shape, math.prod(law.batch_shape), (key, law))
    # A member that is refused has no good draw, so one draw of each tells.
    if law.may_refuse() and draws.size and _is_refusal(_first_draws(draws, shape), law):
        raise _refusal(law, _TOO_MANY_VALUES)
    return draws


def _first_draws(draws: Array, shape: Shape) -> Numbers:
    return draws if _input.is_off_host(draws) else np.asarray(draws)[(0,) * len(shape)]


def _is_refusal(result: Array, given: object) -> bool:
    """Whether a concrete result is marked as bad, though nothing in `given` was."""
    return _input.is_marked(result) and not _input.is_concrete_nan(given)


def _mostly_repeat(points: Points) -> bool:
    """Whether they are whole numbers on the host, and far more than their range holds, as a data set of counts is."""
    if points.floor.size < _FEWEST_TO_MERGE or _input.is_off_host(points) or np.any(points.fraction):
        return False
    return _COPIES_TO_MERGE * (int(points.floor.max()) - int(points.floor.min())) < points.floor.size


def _once_each(answered: Callable[[Any], Array], points: Points) -> Array:
    least = points.floor.min()
    steps = points.floor - least
    is_asked = np.zeros(steps.max() + 1, bool)
    is_asked[steps] = True
    found = answered(Points(least + _input.narrowed(np.flatnonzero(is_asked)), _input.narrowed(np.zeros(()))))
    return first_rows(found, None, lambda rows: rows[is_asked.cumsum() - 1][steps])


def _in_a_bucket[Query: (Points, Levels)](
    answered: Callable[[Query], Array], query: Query, batch: Shape, cost: int
) -> Array:
    """`answered(query)`, with the queries padded to one of a few lengths so that a new length seldom compiles.

    The axes along which one member has many queries are merged into a first axis, which is padded, and then restored.
    """
    shape = np.broadcast_shapes(batch, query[0].shape)
    own = _with_axes(batch, len(shape))
    free = [axis for axis, size in enumerate(own) if size == 1]
    lengths, front = tuple(shape[axis] for axis in free), range(len(free))
    count = math.prod(lengths)

    def padded(part: Numbers) -> Numbers:
        xp = _input.namespace(part)
        part = xp.moveaxis(xp.reshape(part, _with_axes(part.shape, len(shape))), free, front)
        sizes = iter(part.shape[len(free) :])
        part = part.reshape(count, *(1 if size == 1 else next(sizes) for size in batch))
        # The padding repeats the last query. A new value could cost new work, and could spoil a sorted order.
        if xp is jnp:
            return jnp.pad(part, [(0, bucket_length(count, cost) - count)] + [(0, 0)] * len(batch), mode="edge")
        longer = aligned_zeros((bucket_length(count, cost), *part.shape[1:]), part.dtype)
        longer[:count], longer[count:] = part, part[-1]
        return longer

    def restored(answers: Numbers) -> Numbers:
        rest = tuple(size for size in batch if size != 1) + answers.shape[1 + len(batch) :]
        return _input.namespace(answers).moveaxis(answers.reshape(lengths + rest), front, free)

    return first_rows(answered(type(query)(*(padded(part) if part.ndim else part for part in query))), count, restored)


def _for_members(queries: Numbers, law: Contract, place: slice) -> Numbers:
    """Those for a part of the law's first batch axis."""
    axis = np.ndim(queries) - len(law.batch_shape)
    return queries if axis < 0 or queries.shape[axis] == 1 else np.asarray(queries)[(slice(None),) * axis + (place,)]


def _unbroadcast(array: Numbers) -> Numbers:
    """A NumPy array that only repeats one number as that number, so that no copies of it are sent to the device."""
    return array.flat[0] if isinstance(array, np.ndarray) and array.size > 1 and not any(array.strides) else array


def _with_axes(shape: Shape, axes: int) -> Shape:
    """`shape` with 1s in front, as broadcasting would extend it."""
    return (1,) * (axes - len(shape)) + shape


@kernel(3, 4)
def _over_queries[Query: (Points, Levels)](
    law: Contract, query: Query, flags: tuple[Array, ...], answer: Callable[..., Array], options: Options
) -> Array:
    """Give each member all of its queries as one vector, so that they share their work."""
    shape = np.broadcast_shapes(law.batch_shape, query[0].shape)
    own = _with_axes(law.batch_shape, len(shape))
    order = sorted(range(len(shape)), key=lambda axis: own[axis] == 1)
    members, each = (math.prod(own), math.prod(size for size, mine in zip(shape, own, strict=True) if mine == 1))

    def arranged(leaf: Array) -> Array:
        # An empty vector of queries gets one dummy, so that `answer` can still be traced for the type of its result.
        leaf = jnp.broadcast_to(leaf, shape).transpose(order).reshape(members, each)
        return divisible(jnp.pad(leaf, ((0, 0), (0, each == 0))))

    def checked(member: Contract, asked: Query) -> Array:
        return nan_unless(member.member_is_valid(), answer(member, asked, *flags, **dict(options)))

    # Padding would make XLA store a scalar part once for every query, so a scalar is only broadcast.
    first: Array = arranged(query[0])
    query = type(query)(first, *(arranged(part) if part.ndim else jnp.full(first.shape, part) for part in query[1:]))
    result = map_batch_in_chunks(checked, (reshape_batch(law, law.batch_shape, (members,)), query), (members,))
    result = cpu_barrier(result)[:, :each]
    result = result.reshape(*(shape[axis] for axis in order), *result.shape[2:])
    return result.transpose(*np.argsort(order).tolist(), *range(len(shape), result.ndim))


@kernel(2)
def _samples(key: Array, law: Contract, shape: Shape) -> Array:
    def checked(member: Contract, key: Array) -> Array:
        return nan_unless(member.member_is_valid(), member.member_sample(key, count))

    batch, count = law.batch_shape, math.prod(shape)
    draws = map_broadcast(checked, (law.tabulated(), batch), (jax.random.split(key, batch), batch))
    return jnp.moveaxis(draws, -1, 0).reshape(shape + batch)
