"""A batch of sums with very different numbers of terms, held as a few batches of like lengths."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._input import ArrayLike, Numbers
from jsiirv._sizes import bucket
from jsiirv._trees import Concrete, Shape, Shared, pytree
from jsiirv.laws.families.table import Table
from jsiirv.laws.law import Law
from jsiirv.sums.assembling import assembled
from jsiirv.sums.law import Sum

# Each batch compiles a program of its own, which takes as long as working through this much padding.
_MOST_BATCHES, _CHEAP_PADDING = 8, 2**18
# The most probabilities that the sums may hold once all are padded to the longest.
_MOST_PADDED = 2**28


class Rows(NamedTuple):
    """The terms of many sums, as `assembled` takes those of one."""

    mantissas: Numbers
    scales: Numbers | None
    values: np.ndarray | None
    counts: np.ndarray | None
    are_chances: bool = False


def grouped(rows: Rows, order: np.ndarray | None, lengths: np.ndarray) -> Law:
    """A sum for each run of these lengths, along the terms in this order. None stands for the order given."""
    if order is not None:
        by_term: Any = jax.tree.map(lambda part: part.swapaxes(-1, -2)[..., order].swapaxes(-1, -2), rows[:3])
        rows = Rows._make([*by_term, None if rows.counts is None else rows.counts[..., order], rows.are_chances])
    longest = _batch_lengths(lengths)
    batch_of, firsts = np.searchsorted(longest, lengths), lengths.cumsum() - lengths
    members = [np.flatnonzero(batch_of == batch) for batch in range(len(longest))]
    sums = tuple(_padded_sums(rows, firsts[chosen], lengths[chosen]) for chosen in members)
    return sums[0] if len(sums) == 1 else Ragged(sums, Concrete(np.argsort(np.concatenate(members))))


def _batch_lengths(lengths: np.ndarray) -> list[int]:
    """The greatest length in each batch. Neighbouring batches are joined where that adds the least padding."""
    distinct, numbers = np.unique(lengths, return_counts=True)
    sizes: dict[int, int] = {}
    for length, number in zip(distinct.tolist(), numbers.tolist(), strict=True):
        sizes[bucket(length, coarse_below=16)] = sizes.get(bucket(length, coarse_below=16), 0) + number
    while len(sizes) > 1:
        padding, short, long = min(
            (sizes[short] * (long - short), short, long) for short, long in itertools.pairwise(sizes)
        )
        if padding > _CHEAP_PADDING and len(sizes) <= _MOST_BATCHES:
            break
        sizes[long] += sizes.pop(short)
    return list(sizes) or [0]


def _padded_sums(rows: Rows, firsts: np.ndarray, lengths: np.ndarray) -> Sum:
    """The sums whose terms start at these places, padded with terms that are surely 0."""
    longest, k = int(lengths.max(initial=0)), rows.mantissas.shape[-1]
    is_padding = np.arange(longest) >= lengths[:, None]

    def picked(array: Numbers, blank: ArrayLike) -> Any:
        """From `[..., n, k]` to `[..., sums, longest, k]`. The terms stay together in memory."""
        array, blank = array.swapaxes(-1, -2), np.reshape(blank, (-1, 1, 1))
        if _input.is_off_host(array):
            found: Any = jnp.take(array, firsts[:, None] + np.arange(longest), axis=-1, mode="clip")
            return jnp.moveaxis(jnp.where(is_padding, blank, found), -3, -1)
        # Whole runs are copied at once. Those that would pass the last term start earlier, and are then moved back.
        array, early = np.asarray(array), np.minimum(firsts, array.shape[-1] - longest)
        found = np.lib.stride_tricks.sliding_window_view(array, longest, axis=-1)[..., early, :]
        for late in np.flatnonzero(early < firsts):
            found[..., late, : lengths[late]] = array[..., firsts[late] : firsts[late] + lengths[late]]
        np.copyto(found, blank.astype(found.dtype), where=is_padding)
        return np.moveaxis(found, -3, -1)

    is_first = np.arange(k) + rows.are_chances == 0
    # Padding has no derivative, and the scale says so.
    scales = None if rows.scales is None else picked(rows.scales, np.where(is_first, 0, _precision.SCALE_OF_ZERO))
    values = None if rows.values is None else picked(rows.values, 0)
    counts = None if rows.counts is None else picked(rows.counts[..., None], 1)[..., 0]
    return assembled(picked(rows.mantissas, is_first), scales, values, counts, rows.are_chances)


@pytree
class Ragged(Law):
    """Sums on a last batch axis. Queries, moments, draws and tables go batch by batch, with little padding.

    For anything else, `as_one_batch` pads them all to the longest.
    """

    batches: tuple[Sum, ...]
    places: Shared[np.ndarray]  # Of each sum, counted through the batches' last axes in turn.

    @property
    def batch_shape(self) -> Shape:
        return (*self.batches[0].batch_shape[:-1], len(self.places.content))

    def member_support(self) -> tuple[Array, Array]:
        raise TypeError("sums of unequal lengths have no members to ask one by one; give law.as_one_batch()")

    def describe(self) -> str:
        return f"sums of up to {max(law.given_shape()[0] for law in self.batches):,} terms"

    def _members(self) -> list[np.ndarray]:
        """Which sums each batch holds."""
        ends = np.cumsum([law.batch_shape[-1] for law in self.batches])
        return np.split(np.argsort(self.places.content), ends[:-1])

    def _joined(self, parts: list[Any], trailing: int = 0) -> Any:
        """The batches' results in the order of the sums, whose axis has this many after it."""

        def join(*leaves: Array) -> Array:
            xp, axis = _input.namespace(*leaves), -1 - trailing
            found = xp.take(xp.concatenate([xp.asarray(leaf) for leaf in leaves], axis), self.places.content, axis)
            return _input.on_device(found)

        return jax.tree.map(join, *parts)

    def _at(self, method: str, name: str, given: ArrayLike, convert: Callable[[str, object], object]) -> Array:
        array = _input.as_array(name, given)
        # Checked as a whole, so that an error names the right place.
        convert(name, array)
        _input.broadcast_batches(**{"the law": self.batch_shape, "the query": array.shape})
        own = (array if array.shape[-1:] in ((), (1,)) else array[..., chosen] for chosen in self._members())
        return self._joined([getattr(law, method)(part) for law, part in zip(self.batches, own, strict=True)])

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        key = _input.as_key(key)
        keys = jax.random.split(key, len(self.batches))
        return self._joined([law.sample(own, shape) for law, own in zip(self.batches, keys, strict=True)])

    def table(self, size: int | None = None) -> Table:
        tables = [law.table(size) for law in self.batches]
        width = max(table.probs.shape[-1] for table in tables)
        _input.check_entries("the batch of tables", *self.batch_shape, width)
        xp = _input.namespace(tables)
        probs = [
            xp.pad(own.probs, [(0, 0)] * (own.probs.ndim - 1) + [(0, width - own.probs.shape[-1])]) for own in tables
        ]
        return Table(self._joined(probs, 1), self._joined([table.offset for table in tables]))

    def __getitem__(self, index: Any) -> Any:
        if _input.is_traced(index):
            return self.as_one_batch()[index]
        numbers = np.arange(math.prod(self.batch_shape)).reshape(self.batch_shape)[index]
        leading, sums = np.divmod(numbers, self.batch_shape[-1])
        if len(self.batch_shape) == numbers.ndim == 1:
            return self._chosen(sums)
        distinct, places = np.unique(sums, return_inverse=True)
        leading = np.unravel_index(leading, self.batch_shape[:-1]) if len(self.batch_shape) > 1 else ()
        return self._chosen(distinct).as_one_batch()[(*leading, places.reshape(sums.shape))]

    def _chosen(self, sums: np.ndarray) -> Law:
        places, firsts = self.places.content[sums], np.cumsum([0, *(law.batch_shape[-1] for law in self.batches)])
        kept = [np.flatnonzero((places >= first) & (places < end)) for first, end in itertools.pairwise(firsts)]
        batches = [
            law[..., places[own] - first]
            for law, own, first in zip(self.batches, kept, firsts, strict=False)
            if len(own)
        ]
        if len(batches) <= 1:
            return batches[0] if batches else self.batches[0][..., :0]
        return Ragged(tuple(batches), Concrete(np.argsort(np.concatenate(kept))))

    def as_one_batch(self) -> Sum:
        longest, k = max(law.given_shape() for law in self.batches)
        if (size := math.prod(self.batch_shape) * longest * k) > _MOST_PADDED:
            raise ValueError(
                f"this needs every sum padded to the longest, which takes {size:,} probabilities, above the limit of "
                f"{_MOST_PADDED:,}; index the batch and work in parts, or use law.table()"
            )
        given: list[Any] = [law.as_given() for law in self.batches]

        def joined(place: int, blank: ArrayLike, unset: float = 0, axes: int = 2) -> Any:
            parts = []
            for law, own in zip(self.batches, given, strict=True):
                terms = law.given_shape()[0]
                array = np.full((terms, k), unset) if own[place] is None else own[place]
                array, xp = array if axes == 2 else array[..., None], _input.namespace(array)
                padding = np.broadcast_to(blank, (longest - terms, array.shape[-1]))
                whole = [xp.broadcast_to(part, law.batch_shape + part.shape[-2:]) for part in (array, padding)]
                parts.append(xp.concatenate(whole, axis=-2))
            xp = _input.namespace(*parts)
            return xp.take(xp.concatenate(parts, axis=-3), self.places.content, axis=-3)

        is_plain = all((own[2] == np.arange(k)).all() for own in given)
        with _input.kept_concrete(self):
            scales = None if all(own[1] is None for own in given) else joined(1, 0.0)
            values = None if is_plain else joined(2, 0)
            law = assembled(joined(0, np.arange(k) == 0), scales, values, joined(3, 1, axes=1)[..., 0])
            return dataclasses.replace(law, offset=law.offset + self._joined([own[4] for own in given]))


def _at_points(method: str, name: str, convert: Callable[[str, object], object]) -> Callable[..., Array]:
    def answer(self: Ragged, *given: ArrayLike, **named: ArrayLike) -> Array:
        (points,) = (*given, *named.values())
        return self._at(method, name, points, convert)

    return answer


def _of_each(method: str) -> Callable[..., Any]:
    return lambda self: self._joined([getattr(law, method)() for law in self.batches])


def _when_padded(method: str) -> Callable[..., Any]:
    return lambda self, *given, **named: getattr(self.as_one_batch(), method)(*given, **named)


_METHODS = {
    **{
        method: _at_points(method, "x", _input.as_points)
        for method in ("pmf", "cdf", "sf", "logpmf", "logcdf", "logsf")
    },
    **{method: _at_points(method, "t", _input.as_points) for method in ("stop_loss", "deficit")},
    **{method: _at_points(method, "q", _input.as_levels) for method in ("ppf", "isf")},
    "tail_mean": _at_points("tail_mean", "level", _input.as_levels),
    **{method: _of_each(method) for method in ("mean", "var", "entropy", "support")},
    **{
        method: _when_padded(method)
        for method in (
            *("given_sum", "leave_one_out", "clip", "map"),
            *("__add__", "__radd__", "__sub__", "__mul__", "__rmul__", "__mod__", "__floordiv__"),
        )
    },
}
for _name, _method in _METHODS.items():
    setattr(Ragged, _name, _method)
