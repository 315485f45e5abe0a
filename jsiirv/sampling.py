"""Drawing a histogram from a law without drawing the samples."""

import abc
import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jsiirv import _input, _precision
from jsiirv._chunks import map_batch_in_chunks, map_in_chunks
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._programs import bucket_length, first_rows, kernel, padded_draws, takes_buckets
from jsiirv._sizes import bucket
from jsiirv._trees import Shape, map_batch, pytree, static
from jsiirv.histogram import Histogram
from jsiirv.laws.batched import bulk_width
from jsiirv.laws.contract import points_of
from jsiirv.laws.forms import Consecutive, PointMasses
from jsiirv.laws.law import Law, as_law, tabulated
from jsiirv.numerics.runs import count_runs
from jsiirv.random import multinomial

# With more cells than this for each sample, sorting the samples is cheaper than passing over the cells.
_CELLS_PER_SAMPLE = 8
# This many cells are always cheap enough to pass over, however few the samples.
_FEW_CELLS = 64


@pytree
class Drawer(abc.ABC):
    """Draws one law's histograms, with the shared work done."""

    samples: Array  # 0 if the law or the sample size is bad.
    cells: int = static()

    def __call__(self, key: Array) -> Histogram:
        values, counts = self._counted(key)
        return Histogram(values, nan_unless(self.samples > 0, counts))

    @abc.abstractmethod
    def _counted(self, key: Array) -> tuple[Array, Array]: ...


@pytree
class SingleDraws(Drawer):
    """Draws the samples one by one, and sorts them to count them."""

    law: Law

    def _counted(self, key: Array) -> tuple[Array, Array]:
        draws, wanted = self.law.member_sample(key, self.cells), jnp.arange(self.cells) < self.samples
        # Draws beyond the sample size become copies of the first, which are then taken off its count.
        values, counts = count_runs(jnp.where(wanted, draws, draws[0]))
        return values, counts.at[jnp.argmax(values == draws[0])].subtract(self.cells - self.samples)


@pytree
class CountsAtOnce(Drawer):
    """Draws the counts of all listed values as one multinomial vector."""

    values: Array
    counts: multinomial.Multinomial

    def _counted(self, key: Array) -> tuple[Array, Array]:
        return self.values, multinomial.draw(key, self.counts)


@pytree
class Sampling:
    """How to draw histograms from the members of a tabulated law. Any smaller `samples` may take this one's place."""

    samples: Array
    route: multinomial.Route | None = static()  # None to sort single draws.
    cells: int = static()  # Of each histogram.
    is_gapless: bool = static(default=False)  # Whether those are consecutive values.

    def drawer(self, law: Law) -> Drawer:
        samples, points = self.samples * law.member_is_valid(), points_of(law)
        if self.route is None or points is None:
            return SingleDraws(samples, self.cells, law)
        prepared = multinomial.prepare(jnp.where(samples > 0, points.masses, 1), jnp.maximum(samples, 1), self.route)
        return CountsAtOnce(samples, self.cells, points.values, prepared)


def plan_sampling(law: Law, samples: ArrayLike) -> Sampling:
    """Choose the cheapest exact route for the histograms of each member of a tabulated law."""
    number, good = _input.as_integers("samples", samples, counting=True)
    if number.ndim:
        raise ValueError(f"samples must be one number, but has shape {number.shape}; use jax.vmap for several")
    known = None if _input.is_traced(number) else _input.as_size("samples", number)
    number = _input.on_device(number * good)
    points = _form_of_table(law)
    cells = 0 if points is None else points.values.shape[-1]
    if cells and (known is None or cells <= _CELLS_PER_SAMPLE * known + _FEW_CELLS):
        return Sampling(number, multinomial.route(cells, known), cells, isinstance(points, Consecutive))
    if known is None or known > _precision.max_cells():
        raise ValueError(
            f"this law has no table, so its samples are drawn one by one, and samples must be concrete and at "
            f"most {_precision.max_cells():,}; use fewer, a coarser unit, or law.table(size) if it fits"
        )
    return Sampling(number, None, known)


def _form_of_table(law: Law) -> PointMasses | None:
    """The point masses of the tabulated law, if it has that form, with shapes in place of arrays. Nothing is run."""
    return jax.eval_shape(_points, law)


def count_points(law: Law) -> int | None:
    """How many values the tabulated law lists, or None if it does not list them."""
    points = _form_of_table(law)
    return None if points is None else points.values.shape[-1]


@kernel()
def _points(law: Law) -> PointMasses | None:
    return map_batch(points_of, (law.tabulated(), law.batch_shape))


def tabled_if_narrow(law: Law, samples: ArrayLike) -> Law:
    """A concrete law that does not list its values, as a table if that makes its histograms cheaper."""
    if _input.is_traced(law) or count_points(law) is not None:
        return law
    width = bulk_width(law)
    wanted = math.inf if _input.is_traced(samples) else _input.as_size("samples", samples)
    return law.table(width) if width <= min(_CELLS_PER_SAMPLE * wanted, _precision.max_cells()) else law


def trimmed(target: Law, samples: ArrayLike) -> Law:
    """The law to draw from, cut to where its mass is if that can be known."""
    if _input.is_traced(target):
        # A sum's own table leaves out the cells that only pad it.
        return target.table() if isinstance(_form_of_table(target), Consecutive) else target
    with _input.kept_concrete(target):
        law = tabled_if_narrow(tabulated(target), samples)
        if not isinstance(points := _form_of_table(law), Consecutive):
            return law
        return law.table(min(bucket(bulk_width(law), coarse_below=16), points.values.shape[-1]))


def draw_histogram(key: Array, law: Law, samples: ArrayLike, shape: int | Shape = ()) -> Histogram:
    """The histogram of `samples` independent draws, with batch shape `shape + law.batch_shape`.

    The counts are exactly multinomial. The cost follows the smaller of the law's width and `samples`.

    Args:
        key: one JAX random key.
        law: the law to draw from, of any kind.
        samples: one positive integer, the number of draws in each histogram. It may be traced if the law lists its
            values, as a sum or a table does, or is concrete and narrow enough for a table.
        shape: the concrete shape of the independent histograms from each member, or one integer. By default one.

    Returns:
        A `Histogram`, which may have cells of count 0.

    Raises:
        ValueError: `samples` is not one positive integer; or the law has no table, and `samples` is traced or above
            2**26. A bad traced `samples` or law makes every count the least integer instead.
        TypeError: `key` is not one key, `law` is not a law, or `shape` is traced.

    Example:
        >>> import jax, jsiirv as js
        >>> data = js.draw_histogram(jax.random.key(0), js.table([0.2, 0.3, 0.5]), 10**9)
        >>> int(data.counts.sum())
        1000000000
    """
    key, shape = _input.as_key(key), _input.as_shape(shape)
    law = tabled_if_narrow(as_law("law", law), samples)
    sampling = plan_sampling(law, samples)
    _input.check_entries("the histogram", *shape, *law.batch_shape, sampling.cells)
    cells, members = sampling.cells, math.prod(law.batch_shape)
    if sampling.route is None:
        padded = bucket_length(cells, members * math.prod(shape), traced=not takes_buckets(key, law))
        sampling = dataclasses.replace(sampling, cells=padded)
    drawn = padded_draws(functools.partial(_draw, key, law, sampling), shape, members * cells, (key, law, sampling))
    # The cells that only pad a histogram of single draws come last.
    return drawn if sampling.cells == cells else first_rows(drawn, None, lambda leaf: leaf[..., :cells])


@kernel(3)
def _draw(key: Array, law: Law, sampling: Sampling, shape: Shape) -> Histogram:
    batch = law.batch_shape

    def of_member(sampling: Sampling, member: Law, key: Array) -> Histogram:
        draw = sampling.drawer(member)
        return map_in_chunks(lambda index: draw(jax.random.fold_in(key, index)), math.prod(shape))

    drawn = map_batch_in_chunks(Partial(of_member, sampling), (law.tabulated(), jax.random.split(key, batch)), batch)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -2, 0).reshape(*shape, *batch, sampling.cells), drawn)
