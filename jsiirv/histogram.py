"""Histograms: counted from samples, or drawn from a law without drawing the samples."""

import functools
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jsiirv import _input, _precision
from jsiirv._chunks import map_batch_in_chunks, map_in_chunks
from jsiirv._pytree import Shape, for_kernel, index_batch, map_batch, pytree, static
from jsiirv.kernels import multinomial
from jsiirv.kernels.numerics import as_float, bucket, nan_unless
from jsiirv.kernels.runs import count_runs
from jsiirv.laws.base import Law, as_law
from jsiirv.laws.cells import Atoms

# With more cells than this for each sample, sorting the samples is cheaper than passing over the cells.
_CELLS_PER_SAMPLE = 8


@pytree
class Histogram:
    """Sorted `values[..., cells]` and their `counts`.

    Cells of count 0 may pad it, and may repeat the value before them. Bad traced input makes every count
    the least integer.
    """

    values: Array
    counts: Array

    @property
    def batch_shape(self) -> Shape:
        return self.counts.shape[:-1]

    @property
    def total(self) -> Array:
        """The number of samples."""
        return nan_unless(self.counts.min(axis=-1) >= 0, self.counts.sum(axis=-1))

    def __getitem__(self, index: Any) -> Self:
        """Index the batch axes as NumPy would."""
        return index_batch(self, self.batch_shape, index)

    def __repr__(self) -> str:
        if self.batch_shape or _input.is_traced(self):
            return f"Histogram({self.counts.shape[-1]} cells, batch {self.batch_shape})"
        seen = np.asarray(self.values)[np.asarray(self.counts) > 0]
        if not len(seen):
            return "Histogram(no valid samples)"
        return f"Histogram({int(self.total):,} samples, {len(seen):,} values from {seen[0]} to {seen[-1]})"

    def _law(self) -> Atoms:
        """The empirical law, NaN if there is none."""
        total = self.total[..., None]
        return Atoms(self.values, nan_unless(total > 0, as_float(self.counts) / as_float(total)))


def histogram(samples: ArrayLike, counts: ArrayLike | None = None) -> Histogram:
    """Count the integers along the last axis of `samples`. With `counts`, each stands for that many.

    >>> import jsiirv as js
    >>> data = js.histogram([7, -3, 7, 10**9])
    >>> data.values.tolist(), data.counts.tolist()
    ([-3, 7, 1000000000], [1, 2, 1])
    """
    return _histogram("samples", samples, counts)


def _histogram(name: str, samples: Any, counts: ArrayLike | None) -> Histogram:
    if hasattr(samples, "columns"):
        raise TypeError(
            f"{name} is a data frame, whose rows or columns could be the samples; give one column, or an array "
            "with the samples along its last axis"
        )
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
    if _input.is_traced(values, weights):
        return _count_traced(values, weights, jnp.all(good, axis=-1))
    return _count_on_host(values, weights)


def _check_total(counts: _input.Numbers) -> _input.Numbers:
    rough, most = _input.as_floats("counts", counts).sum(axis=-1), _precision.largest_count()
    some = _input.check(rough > 0, "counts", rough, "give at least one sample", verb="adds to")
    # Near the limit floats are too coarse to tell, but there an integer sum that overflows turns negative.
    fits = (rough < 1.5 * most) & (_input.narrowed(counts).sum(axis=-1, dtype=_precision.int_type()) >= 0)
    rule = f"the total must be at most {most}: use fewer{_precision.x64_remedy()}"
    return some & _input.check(fits, "counts", rough, rule, verb="adds to")


@jax.jit
def _count_traced(values: Array, weights: Array | None, good: Array) -> Histogram:
    batch = values.shape[:-1]
    distinct, counts = map_batch(count_runs, (values, batch), (weights, batch))
    return Histogram(distinct, nan_unless(good[..., None], counts))


def _count_on_host(values: np.ndarray, weights: np.ndarray | None) -> Histogram:
    """NumPy sorts many times faster than XLA does, and its result can be as short as the data allow."""
    batch, rows = values.shape[:-1], values.reshape(-1, values.shape[-1])
    if weights is None:
        rows = np.sort(rows)
    else:
        order = np.argsort(rows)
        rows, weights = (np.take_along_axis(array.reshape(order.shape), order, -1) for array in (rows, weights))
    opens = np.ones(rows.shape, bool)
    np.not_equal(rows[:, 1:], rows[:, :-1], out=opens[:, 1:])
    starts = np.flatnonzero(opens)
    totals = np.diff(starts, append=rows.size) if weights is None else np.add.reduceat(weights.ravel(), starts)
    runs = np.bincount(starts // rows.shape[1])
    filled = np.arange(runs.max()) < runs[:, None]
    distinct, counts = np.repeat(rows[:, -1:], runs.max(), axis=1), np.zeros(filled.shape, np.int64)
    distinct[filled], counts[filled] = rows.ravel()[starts], totals
    return Histogram(*(_input.on_device(array.reshape(*batch, -1)) for array in (distinct, counts)))


def as_histogram(name: str, data: Any) -> Histogram:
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
    values, counts = map(np.asarray, parts)
    earlier, later = values[..., :-1], values[..., 1:]
    return values.shape == counts.shape and bool(
        np.all((later > earlier) | (later == earlier) & (counts[..., 1:] <= 0))
    )


def in_bucket(data: Histogram) -> Histogram:
    """A concrete histogram padded to one of a few lengths, so that data of a like size compile nothing new."""
    cells = data.counts.shape[-1]
    extra = max(bucket(cells), 64) - cells
    if _input.is_traced(data) or not extra:
        return data
    padding = [(0, 0)] * len(data.batch_shape) + [(0, extra)]
    values, counts = (np.pad(np.asarray(data.values), padding, mode="edge"), np.pad(np.asarray(data.counts), padding))
    return Histogram(_input.on_device(values), _input.on_device(counts))


@pytree
class Sampling:
    """How to draw histograms from the members of a tabulated law."""

    samples: Array
    route: multinomial.Route | None = static()  # None to sort single draws.
    cells: int = static()  # Of each histogram.

    def drawer(self, law: Law) -> jax.tree_util.Partial:
        """A function from a key to one member's histogram, with the shared work done."""
        good = law._valid() & (self.samples > 0)
        points = law._points()
        if self.route is None or points is None:
            return jax.tree_util.Partial(functools.partial(_sorted_draws, self.cells), law, good)
        prepared = multinomial.prepare(jnp.where(good, points[1], 1), jnp.maximum(self.samples, 1), self.route)
        return jax.tree_util.Partial(_multinomial_draw, points[0], prepared, good)


def _sorted_draws(samples: int, law: Law, good: Array, key: Array) -> Histogram:
    values, counts = count_runs(law._sample(key, (samples,)))
    return Histogram(values, nan_unless(good, counts))


def _multinomial_draw(values: Array, law: multinomial.Multinomial, good: Array, key: Array) -> Histogram:
    return Histogram(values, nan_unless(good, multinomial.draw(key, law)))


def plan_sampling(law: Law, samples: ArrayLike, *, draws: float, largest_mass: float = 1.0) -> Sampling:
    """Choose the cheapest exact route for `draws` histograms from each member of a tabulated law."""
    number, good = _input.as_integers("samples", samples, counting=True)
    if number.ndim:
        raise ValueError(f"samples must be one number, but has shape {number.shape}; use jax.vmap for several")
    known = None if _input.is_traced(number) else _input.as_size("samples", number)
    number = _input.on_device(number * good)
    cells = count_points(law)
    if cells is not None and (known is None or cells <= _CELLS_PER_SAMPLE * known + 64):
        return Sampling(number, multinomial.route(cells, known, largest_mass, draws), cells)
    if known is None or known > _precision.max_cells():
        raise ValueError(
            f"this law has no table, so its samples are drawn one by one, and samples must be concrete and at "
            f"most {_precision.max_cells():,}; use fewer, a coarser unit, or law.table(size) if it fits"
        )
    return Sampling(number, None, known)


def count_points(law: Law) -> int | None:
    points = jax.eval_shape(_points, for_kernel(law))
    return None if points is None else points[0].shape[-1]


@jax.jit
def _points(law: Law) -> tuple[Array, Array] | None:
    return map_batch(lambda member: member._points(), (law._tabulated(), law.batch_shape))


def tabled_if_narrow(law: Law, samples: ArrayLike) -> Law:
    """A concrete succinct law as a table, if that makes its histograms cheaper."""
    if _input.is_traced(law) or count_points(law) is not None:
        return law
    low, high = law._concrete_bulk()
    width = int(np.max(high - low, initial=0)) + 1
    wanted = math.inf if _input.is_traced(samples) else _input.as_size("samples", samples)
    return law.table(width) if width <= min(_CELLS_PER_SAMPLE * wanted, _precision.max_cells()) else law


def draw_histogram(key: Array, law: Law, samples: ArrayLike, shape: int | Shape = ()) -> Histogram:
    """The histogram of `samples` independent draws, with batch shape `shape + law.batch_shape`.

    The counts are exactly multinomial. The cost follows the smaller of the law's width and `samples`.

    >>> import jax, jsiirv as js
    >>> data = js.draw_histogram(jax.random.key(0), js.table([0.2, 0.3, 0.5]), 10**9)
    >>> int(data.counts.sum())
    1000000000
    """
    key, shape = _input.as_key(key), _input.as_shape(shape)
    law = tabled_if_narrow(as_law("law", law), samples)
    return _draw(key, for_kernel(law), plan_sampling(law, samples, draws=math.prod(shape)), shape)


@functools.partial(jax.jit, static_argnums=3)
def _draw(key: Array, law: Law, sampling: Sampling, shape: Shape) -> Histogram:
    batch = law.batch_shape

    def of_member(member: Law, key: Array) -> Histogram:
        draw = sampling.drawer(member)
        return map_in_chunks(lambda index: draw(jax.random.fold_in(key, index)), math.prod(shape))

    drawn = map_batch_in_chunks(of_member, (law._tabulated(), jax.random.split(key, batch)), batch)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -2, 0).reshape(*shape, *batch, sampling.cells), drawn)
