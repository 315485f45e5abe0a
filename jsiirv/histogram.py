"""Histograms, and counting samples into them."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._chunks import map_batch_in_chunks, map_broadcast
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._programs import kernel, takes_buckets
from jsiirv._sizes import bucket
from jsiirv._trees import Shape, index_batch, pytree
from jsiirv._words import counted
from jsiirv._xla.dividing import share
from jsiirv._xla.indexing import tally
from jsiirv.laws.families.atoms import Atoms
from jsiirv.numerics.floats import as_float, held_difference
from jsiirv.numerics.runs import count_runs

# With more samples than this for each value of their range, tallying them is quicker than sorting them.
_SAMPLES_PER_VALUE = 8
# Histograms up to this length are padded to it, and so share their compiled programs.
_LEAST_CELLS = 64


@pytree
class Histogram:
    """Sorted `values[..., cells]` and their `counts`. `js.histogram` and `js.draw_histogram` return one.

    Cells of count 0 may pad it, and may repeat the value before them. Bad traced input makes every count the least
    integer.

    Attributes:
        values: `[..., cells]`, sorted integers.
        counts: `[..., cells]`, how often each occurred.
        total: `[...]`, the number of samples.
        batch_shape: the leading axes, along which separate histograms lie.

    Example:
        >>> import jsiirv as js
        >>> js.histogram([7, -3, 7, 7])
        Histogram(4 samples, 2 values from -3 to 7)
    """

    values: Array
    counts: Array

    @property
    def batch_shape(self) -> Shape:
        """The leading axes, along which separate histograms lie.

        Example:
            >>> import jsiirv as js
            >>> js.histogram([[0, 1, 1], [2, 2, 2]]).batch_shape
            (2,)
        """
        return self.counts.shape[:-1]

    @property
    def total(self) -> Array:
        """The number of samples, of shape `batch_shape`. It is the least integer after bad traced input.

        Example:
            >>> import jsiirv as js
            >>> print(js.histogram([7, -3, 7, 7]).total)
            4
        """
        return nan_unless(as_float(self.counts).min(axis=-1) >= 0, self.counts.sum(axis=-1))

    def __getitem__(self, index: object) -> Self:
        """Index the batch axes as NumPy would.

        Args:
            index: any NumPy index into an array of shape `batch_shape`. Integers in it may be traced.

        Returns:
            A histogram with the chosen members.

        Raises:
            IndexError: a concrete index is out of range. A traced one is clamped, as in JAX.

        Example:
            >>> import jsiirv as js
            >>> js.histogram([[0, 1, 1], [2, 2, 2]])[0]
            Histogram(3 samples, 2 values from 0 to 1)
        """
        return index_batch(self, self.batch_shape, index)

    def __repr__(self) -> str:
        if not _input.can_show(self, self.batch_shape):
            return f"Histogram({self.counts.shape[-1]} cells, batch {self.batch_shape})"
        seen = np.asarray(self.values)[np.asarray(self.counts) > 0]
        if not len(seen):
            return "Histogram(no valid samples)"
        return f"Histogram({counted(self.total, 'sample')}, {counted(len(seen), 'value')} from {seen[0]} to {seen[-1]})"

    def dense(self, low: ArrayLike, size: int) -> Array:
        """The counts of the `size` consecutive values from `low` on. Samples outside them are left out.

        A histogram's own cells may skip values, so this is the form for a learner that needs a cell for each.

        Args:
            low: `[...]`, the first value. It may be traced, and broadcasts against `batch_shape`.
            size: how many values; concrete, and at most 2**26.

        Returns:
            Integers `[..., size]`. After bad traced input, all are the least integer.

        Raises:
            ValueError: `low` is not whole, `size` is out of range, or the shapes do not broadcast.

        Example:
            >>> import jsiirv as js
            >>> print(js.histogram([7, 4, 7, 7]).dense(3, 6))
            [0 1 0 0 3 0]
        """
        (first, good), size = _input.as_integers("low", low), _input.as_size("size", size, most=_precision.max_cells())
        batch = _input.broadcast_batches(**{"the histogram": self.batch_shape, "low": first.shape})
        _input.check_entries("the counts", *batch, size)
        return _dense(in_bucket(self), _input.narrowed(first), good, size)

    def law(self) -> Atoms:
        """The empirical law, which gives each value its share of the samples.

        Returns:
            A law of the same batch shape. It is NaN for a member with no valid samples.

        Example:
            >>> import jsiirv as js
            >>> print(js.histogram([7, -3, 7, 7]).law().pmf(7))
            0.75
        """
        total = self.total[..., None]
        return Atoms(self.values, share(as_float(self.counts), nan_unless(total > 0, as_float(total))))


@pytree
class Gapless(Histogram):
    """A histogram with a cell for every value in its range, so that a learner can index where it would search.

    Only the library's own learners are given one. Whoever changes its values must make a plain `Histogram` of them,
    unless they are still consecutive.
    """


@kernel(3)
def _dense(data: Histogram, low: Array, good: Array, size: int) -> Array:
    def one(data: Histogram, low: Array, good: Array) -> Array:
        cell = held_difference(data.values, low)
        inside = (cell >= 0) & (cell < size)
        return nan_unless(good & (data.total >= 0), tally(inside * cell, inside * data.counts, size))

    return map_broadcast(one, (data, data.batch_shape), (low, low.shape), (good, good.shape))


def histogram(samples: ArrayLike, counts: ArrayLike | None = None) -> Histogram:
    """Count the integers along the last axis of `samples`. With `counts`, each stands for that many.

    Concrete samples give as many cells as the member with the most distinct values needs. Traced samples give one cell
    for each, and the spare cells have count 0.

    Args:
        samples: `[..., n]`, integers in any order, however far apart. They may be traced.
        counts: `[..., n]`, integers of 0 or more, which may be traced. By default each sample counts once.

    Returns:
        A `Histogram`, whose batch shape is that of the two arguments, broadcast.

    Raises:
        ValueError: there are no samples, an entry is missing or not whole, a count is negative, a value or the total
            does not fit the integer type, or the shapes do not match. Bad traced entries make every count the least
            integer instead.
        TypeError: `samples` is a data frame or a mapping, or looks like data that pandas has already counted.

    Example:
        >>> import jsiirv as js
        >>> data = js.histogram([7, -3, 7, 10**9])
        >>> data.values.tolist(), data.counts.tolist()
        ([-3, 7, 1000000000], [1, 2, 1])
    """
    return _histogram("samples", samples, counts)


@_input.builder
def _histogram(name: str, samples: object, counts: ArrayLike | None) -> Histogram:
    # A pandas series that comes with counts must be the values, so it is not suspected of being a tally itself.
    if counts is None or not hasattr(samples, "iloc") or hasattr(samples, "columns"):
        _input.check_samples(name, samples)
    _input.check_columns("counts", counts)
    _input.check_aligned(**{name: samples}, counts=counts)
    values, good = _input.as_integers(name, samples)
    _input.check_axes(name, values, 1, "[..., samples]")
    if values.size == 0:
        raise ValueError(f"{name} is empty; give at least one sample")
    weights = None
    if counts is not None:
        weights, whole = _input.as_integers("counts", counts, counting=True)
        if weights.shape[-1:] != values.shape[-1:]:
            raise ValueError(f"counts has shape {weights.shape} and {name} {values.shape}; give one count a value")
        _input.broadcast_batches(**{name: values.shape[:-1], "counts": weights.shape[:-1]})
        values, weights = _input.namespace(values, weights).broadcast_arrays(values, weights)
        good = good & whole & _check_total(weights)[..., None]
    if _input.is_off_host(values, weights):
        data, distinct = _count_on_device(values, weights, jnp.all(good, axis=-1))
        return data if _input.is_traced(distinct) else _first_cells(data, int(jax.device_get(distinct)))
    return _count_on_host(np.asarray(values), None if weights is None else np.asarray(weights))


def _check_total(counts: _input.Numbers) -> _input.Numbers:
    rough, most = _input.as_floats("counts", counts).sum(axis=-1), _precision.largest_count()
    some = _input.check(rough > 0, "counts", rough, "give at least one sample", verb="adds to")
    # Near the limit floats are too coarse to tell, but there an integer sum that overflows turns negative.
    fits = (rough < 1.5 * most) & (_input.narrowed(counts).sum(axis=-1, dtype=_precision.int_type()) >= 0)
    rule = f"the total must be at most {most}: use fewer{_precision.x64_remedy()}"
    return some & _input.check(fits, "counts", rough, rule, verb="adds to")


@kernel()
def _count_on_device(values: Array, weights: Array | None, good: Array) -> tuple[Histogram, Array]:
    """With a cell for each sample; and the most distinct values that a member has."""
    batch = values.shape[:-1]
    distinct, counts = map_batch_in_chunks(count_runs, (values, weights), batch)
    return Histogram(distinct, nan_unless(good[..., None], counts)), 1 + jnp.argmax(distinct, axis=-1).max(initial=0)


@kernel(1)
def _first_cells(data: Histogram, cells: int) -> Histogram:
    return Histogram(data.values[..., :cells], data.counts[..., :cells])


def _count_on_host(values: np.ndarray, weights: np.ndarray | None) -> Histogram:
    """NumPy sorts many times faster than XLA does, and its result can be as short as the data allow."""
    batch, rows = values.shape[:-1], values.reshape(-1, values.shape[-1])
    narrow = values.size // _SAMPLES_PER_VALUE
    if weights is None and not batch and int(values.max()) - (least := int(values.min())) < narrow:
        tally = np.bincount(values - least)
        return Histogram(_input.on_device(least + np.flatnonzero(tally)), _input.on_device(tally[tally > 0]))
    if weights is None:
        rows = np.sort(rows)
    else:
        order = np.argsort(rows)
        rows, weights = (np.take_along_axis(array.reshape(order.shape), order, -1) for array in (rows, weights))
    is_first = np.ones(rows.shape, bool)
    np.not_equal(rows[:, 1:], rows[:, :-1], out=is_first[:, 1:])
    starts = np.flatnonzero(is_first)
    totals = np.diff(starts, append=rows.size) if weights is None else np.add.reduceat(weights.ravel(), starts)
    if not batch:
        return Histogram(_input.on_device(rows[0, starts]), _input.on_device(totals))
    runs = np.bincount(starts // rows.shape[1])
    filled = np.arange(runs.max()) < runs[:, None]
    distinct, counts = np.repeat(rows[:, -1:], runs.max(), axis=1), np.zeros(filled.shape, np.int64)
    distinct[filled], counts[filled] = rows.ravel()[starts], totals
    return Histogram(*(_input.on_device(array.reshape(*batch, -1)) for array in (distinct, counts)))


@_input.builder
def as_histogram(name: str, data: object) -> Histogram:
    """Samples, counted; or a histogram, put in order if the user assembled it."""
    if not isinstance(data, Histogram):
        return _histogram(name, data, None)
    if _input.is_traced(data) or _well_formed(data):
        return data
    return _histogram(f"{name}.values", data.values, data.counts)


def _well_formed(data: Histogram) -> bool:
    parts = data.values, data.counts
    if not all(isinstance(part, Array) and part.dtype == _precision.int_type() and part.ndim for part in parts):
        return False
    values, counts = map(_input.namespace(parts).asarray, parts)
    # A total that is near the limit is left to the exact check.
    if _input.anywhere(counts.sum(axis=-1, dtype=_precision.float_type()) > _precision.largest_count() / 2):
        return False
    earlier, later = values[..., :-1], values[..., 1:]
    return values.shape == counts.shape and not _input.anywhere(
        (later < earlier) | (later == earlier) & (counts[..., 1:] > 0)
    )


@_input.builder
def in_bucket(data: Histogram) -> Histogram:
    """A concrete histogram padded to one of a few lengths, so that data of a like size compile nothing new."""
    cells = data.counts.shape[-1]
    extra = max(bucket(cells), _LEAST_CELLS) - cells
    if not extra or not takes_buckets(data):
        return data
    padding = [(0, 0)] * len(data.batch_shape) + [(0, extra)]
    xp = _input.namespace(data)
    values, counts = xp.pad(xp.asarray(data.values), padding, mode="edge"), xp.pad(xp.asarray(data.counts), padding)
    return Histogram(_input.on_device(values), _input.on_device(counts))
