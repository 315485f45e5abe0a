"""The interface of every law, derived once from a few primitives."""

import abc
import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jsiirv import _input, _precision
from jsiirv._pytree import Shape, for_kernel, index_batch, map_batch, reshape_batch
from jsiirv.kernels import alias
from jsiirv.kernels.numerics import as_float, difference, entropy_terms, nan_unless, rising_search
from jsiirv.kernels.refinement import Steps
from jsiirv.kernels.streaming import sum_over

if TYPE_CHECKING:
    from jsiirv.laws.table import Table

Lookup = Callable[[Array], Array]


class Moments(NamedTuple):
    """The mean is `anchor + shift`: an integer near it, and a float that is small enough to be accurate."""

    anchor: Array
    shift: Array
    variance: Array


class Law(abc.ABC):
    """A distribution on the integers, or a batch of them.

    Every leaf begins with the batch axes, which broadcast against query points as in SciPy. A subclass
    writes the primitives for one member; the public methods map them over the batch.
    """

    # Makes NumPy leave `array + law` to the law.
    __array_ufunc__ = None

    @property
    @abc.abstractmethod
    def batch_shape(self) -> Shape:
        """The leading axes, along which independent laws lie."""

    @abc.abstractmethod
    def _pmf(self, x: Array) -> Array:
        """The mass at integers."""

    @abc.abstractmethod
    def _tail(self, upper: bool) -> Lookup:
        """P(S > x) or P(S <= x), each to relative accuracy, as a function that is cheap to call again."""

    @abc.abstractmethod
    def _support(self) -> tuple[Array, Array]:
        """The least and greatest possible values."""

    @abc.abstractmethod
    def _moments(self) -> Moments: ...

    def _bulk(self) -> tuple[Array, Array]:
        """The ends of a range that leaves out a negligible mass."""
        return self._support()

    def _points(self) -> tuple[Array, Array] | None:
        """Sorted values and their masses, if a static number of them hold the bulk. Repeats have mass 0."""
        return None

    def _steps(self) -> Steps | None:
        """The law as flat pieces, if it has that form."""
        return None

    def _sample(self, key: Array, shape: Shape) -> Array:
        points = self._points()
        assert points is not None, "a law without points has its own sampler"
        return points[0][alias.draw_cells(key, alias.cell_tables(points[1]), shape)]

    def _entropy(self) -> Array:
        points = self._points()
        if points is not None:
            return entropy_terms(points[1]).sum()
        return sum_over(
            lambda law, x, weight: jnp.sum(weight * entropy_terms(law._pmf(x))), self, *self._bulk()
        )

    def _tabulated(self) -> "Law":
        """The whole batch with every sum in it replaced by its table, for work on the bulk."""
        return self

    def _valid(self) -> Array:
        """False if bad traced input poisoned the law."""
        floats = [leaf for leaf in jax.tree.leaves(self) if jnp.issubdtype(leaf.dtype, jnp.floating)]
        return ~functools.reduce(jnp.logical_or, (jnp.isnan(leaf).any() for leaf in floats))

    def __getitem__(self, index: Any) -> Self:
        """Index the batch axes as NumPy would."""
        return index_batch(self, self.batch_shape, index)

    def __iter__(self) -> Iterator[Self]:
        if not self.batch_shape:
            raise TypeError("a law without batch axes cannot be iterated")
        return (self[index] for index in range(self.batch_shape[0]))

    def __repr__(self) -> str:
        parts = [self._describe(), *([f"batch {self.batch_shape}"] if self.batch_shape else [])]
        return f"{type(self).__name__}({', '.join(parts)})"

    @abc.abstractmethod
    def _describe(self) -> str:
        """A few words for the repr."""

    def pmf(self, x: ArrayLike) -> Array:
        """P(S = x), which is 0 where x is not whole."""
        return self._at(_mass, _input.as_points("x", x))

    def cdf(self, x: ArrayLike) -> Array:
        """P(S <= x), at any real x."""
        return self._at(_probability, _input.as_points("x", x), False)

    def sf(self, x: ArrayLike) -> Array:
        """P(S > x), summed from the upper end and not taken as 1 - cdf."""
        return self._at(_probability, _input.as_points("x", x), True)

    def ppf(self, q: ArrayLike) -> Array:
        """The least possible value x with cdf(x) >= q."""
        return self._at(_quantile, _input.as_levels("q", q), False)

    def isf(self, q: ArrayLike) -> Array:
        """The least possible value x with sf(x) <= q."""
        return self._at(_quantile, _input.as_levels("q", q), True)

    def mean(self) -> Array:
        return self._each(_mean)

    def var(self) -> Array:
        return self._each(_variance)

    def std(self) -> Array:
        return jnp.sqrt(self.var())

    def entropy(self) -> Array:
        """The Shannon entropy, in nats."""
        return self._each(_entropy, bulk=True)

    def support(self) -> tuple[Array, Array]:
        """The least and greatest possible values. An unbounded side gives the last value that a law may take."""
        return self._each(_support)

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        """Independent draws, of shape `shape + batch_shape`."""
        return _samples(_input.as_key(key), for_kernel(self), _input.as_shape(shape))

    def table(self, size: int | None = None) -> "Table":
        """The bulk as explicit masses. It may leave out 1e-16 of the mass, and its errors are absolute.

        `size` fixes the number of cells, as is needed where the law's width is traced. If the bulk does
        not fit, the masses are NaN.
        """
        from jsiirv.laws.table import tabulate

        if size is not None:
            return tabulate(self, _input.as_size("size", size, most=_precision.max_cells()))
        if _input.is_traced(self):
            raise ValueError("the width of this law is traced; give it as table(size=...)")
        low, high = self._concrete_bulk()
        return tabulate(self, check_width(int(np.max(high - low, initial=0)) + 1))

    def _concrete_bulk(self) -> tuple[np.ndarray, np.ndarray]:
        """`_bulk` for the whole batch, as Python integers, whose differences cannot overflow."""
        with jax.ensure_compile_time_eval():
            low, high = self._each(_bulk, bulk=True)
        return np.asarray(low).astype(object), np.asarray(high).astype(object)

    def _each(self, kernel: Callable[["Law"], Any], *, bulk: bool = False) -> Any:
        return _over_members(for_kernel(self), kernel, bulk)

    def _at(self, kernel: Callable[..., Array], query: Any, *options: Any) -> Array:
        _input.broadcast_batches(**{"the law": self.batch_shape, "the query": query[0].shape})
        return _over_queries(for_kernel(self), query, kernel, options)


def check_width(width: int) -> int:
    if width > _precision.max_cells():
        raise ValueError(
            f"the table would have {width:,} cells, above the limit of {_precision.max_cells():,}; "
            "use a coarser unit"
        )
    return width


def as_law(name: str, given: Any) -> Law:
    if not isinstance(given, Law):
        remedy = "pass its .law" if hasattr(given, "law") else "build one, for example with js.table"
        raise TypeError(f"{name} must be a law, but is a {type(given).__name__}; {remedy}")
    return given


@functools.partial(jax.jit, static_argnums=(1, 2))
def _over_members(law: Law, kernel: Callable[[Law], Any], bulk: bool) -> Any:
    def checked(member: Law) -> Any:
        return jax.tree.map(functools.partial(nan_unless, member._valid()), kernel(member))

    return map_batch(checked, (law._tabulated() if bulk else law, law.batch_shape))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _over_queries(law: Law, query: Any, kernel: Callable[..., Array], options: tuple[Any, ...]) -> Array:
    """Give each member all of its queries as one vector, so that they share their work."""
    shape = np.broadcast_shapes(law.batch_shape, query[0].shape)
    if 0 in shape:
        return jnp.zeros(shape, _precision.int_type() if kernel is _quantile else _precision.float_type())
    own = (1,) * (len(shape) - len(law.batch_shape)) + law.batch_shape
    order = sorted(range(len(shape)), key=lambda axis: own[axis] == 1)
    members = tuple(size for size in own if size != 1)
    query = jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, shape).transpose(order).reshape(*members, -1), query
    )

    def checked(member: Law, queries: Any) -> Array:
        return nan_unless(member._valid(), kernel(member, queries, *options))

    law = reshape_batch(law._tabulated(), law.batch_shape, members)
    result = map_batch(checked, (law, members), (query, members))
    return result.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


@functools.partial(jax.jit, static_argnums=2)
def _samples(key: Array, law: Law, shape: Shape) -> Array:
    def checked(member: Law, key: Array) -> Array:
        return nan_unless(member._valid(), member._sample(key, (math.prod(shape),)))

    batch = law.batch_shape
    draws = map_batch(checked, (law._tabulated(), batch), (jax.random.split(key, batch), batch))
    return jnp.moveaxis(draws, -1, 0).reshape(shape + batch)


def _mass(law: Law, x: _input.Points) -> Array:
    mass = jnp.where(x.fraction == 0, jnp.minimum(law._pmf(x.floor), 1), 0)
    return nan_unless(~jnp.isnan(x.fraction), mass)


def _probability(law: Law, x: _input.Points, upper: bool) -> Array:
    wanted, other = law._tail(upper)(x.floor), law._tail(not upper)(x.floor)
    # The smaller tail is the accurate one. The bound keeps rounding from breaking the order at the switch.
    probability = jnp.where(wanted <= 0.5, wanted, 1 - jnp.where(other <= 0.5, other, 0.5))
    return nan_unless(~jnp.isnan(x.fraction), probability)


def _quantile(law: Law, q: _input.Levels, from_top: bool) -> Array:
    law, q = jax.lax.stop_gradient((law, q))
    below, above = (q.complement, q.level) if from_top else (q.level, q.complement)
    # A level that is met but for rounding counts as met, so that ppf(cdf(x)) is x.
    fuzz = 8 * _precision.epsilon()
    least_below = below * (1 - fuzz) - (q.slack if from_top else 0)
    most_above = above * (1 + fuzz) + (0 if from_top else q.slack)
    cdf, sf = law._tail(False), law._tail(True)

    def reached(x: Array) -> Array:
        return jnp.where(below <= 0.5, cdf(x) >= least_below, sf(x) <= most_above)

    low, high = (jnp.broadcast_to(end, below.shape) for end in law._support())
    found = jnp.select([below == 0, above == 0], [low, high], rising_search(reached, low, high))
    return nan_unless(~jnp.isnan(q.level), found)


def _mean(law: Law) -> Array:
    moments = law._moments()
    return as_float(moments.anchor) + moments.shift


def _variance(law: Law) -> Array:
    return law._moments().variance


def _entropy(law: Law) -> Array:
    return law._entropy()


def _support(law: Law) -> tuple[Array, Array]:
    return law._support()


def _bulk(law: Law) -> tuple[Array, Array]:
    return law._bulk()


def weighted_moments(weights: Array, parts: Moments) -> Moments:
    """The moments of a mixture of parts."""
    anchor = parts.anchor[jnp.argmax(weights)]
    means = difference(parts.anchor, anchor) + parts.shift
    shift = jnp.sum(weights * means)
    return Moments(anchor, shift, jnp.sum(weights * (parts.variance + (means - shift) ** 2)))
