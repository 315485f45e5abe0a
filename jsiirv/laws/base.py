"""The interface of every law, derived once from a few primitives."""

import abc
import functools
import math
import numbers
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._chunks import map_batch_in_chunks, map_broadcast
from jsiirv._input import ArrayLike
from jsiirv._programs import first_rows, kernel
from jsiirv._pytree import Shape, for_kernel, index_batch, reshape_batch
from jsiirv.kernels import alias
from jsiirv.kernels.numerics import as_float, difference, entropy_terms, nan_unless
from jsiirv.kernels.pair_sum import MOST_REACH
from jsiirv.kernels.point_queries import MOST_WORK
from jsiirv.kernels.refinement import Knots, Steps
from jsiirv.kernels.scaled import Depth, Scaled
from jsiirv.kernels.sizes import bucket_length, divisible
from jsiirv.kernels.streaming import MOST_POINTS, sum_over
from jsiirv.laws import queries

if TYPE_CHECKING:
    from jsiirv.laws.table import Table

T = TypeVar("T")
Tails = Callable[[Array], tuple[Scaled, Scaled]]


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
    def _mass(self, x: Array, depth: Depth) -> Scaled:
        """The mass at a vector of integers."""

    @abc.abstractmethod
    def _tails(self, depth: Depth) -> Tails:
        """P(S <= x) and P(S > x), each to relative accuracy, as a function that is cheap to call again."""

    @abc.abstractmethod
    def _excesses(self, x: Array) -> tuple[Array, Array]:
        """E max(x - S, 0) and E max(S - x, 0), each to relative accuracy."""

    @abc.abstractmethod
    def _support(self) -> tuple[Array, Array]:
        """The least and greatest possible values."""

    @abc.abstractmethod
    def _moments(self) -> Moments: ...

    def _pmf(self, x: Array) -> Array:
        return self._mass(x, Depth.FLOAT).value()

    def _mean(self) -> Array:
        anchor, shift, _ = self._moments()
        return as_float(anchor) + shift

    def _variance(self) -> Array:
        return self._moments().variance

    def _steady(self, depth: Depth) -> Array | bool:
        """Whether the tails are monotone even after rounding."""
        return False

    def _breadth(self) -> int:
        """How many entries of scratch memory each point of a query takes."""
        return 1

    def _holds_sum(self) -> bool:
        """Whether `_tabulated` would replace anything."""
        return False

    def _bulk(self) -> tuple[Array, Array]:
        """The ends of a range that leaves out a negligible mass."""
        return self._support()

    def _reach(self) -> tuple[Array, Array]:
        """The ends of the support, or on an unbounded side those of the bulk."""
        (low, high), bulk, largest = self._support(), self._bulk(), _precision.largest_value()
        return jnp.where(low == -largest, bulk[0], low), jnp.where(high == largest, bulk[1], high)

    def _points(self) -> tuple[Array, Array] | None:
        """Sorted values and their masses, if a static number of them hold the bulk. Repeats have mass 0."""
        return None

    def _listed(self) -> Array | None:
        """Sorted values that include every possible one, if the law holds them."""
        return None

    def _steps(self) -> Steps | None:
        """The law as flat pieces, if it has that form."""
        return None

    def _knots(self) -> Knots | None:
        """Where the law's linear pieces end, if it has that form."""
        if (steps := self._steps()) is not None:
            return Knots(steps.edges, steps.stride, len(steps.residues))
        points = self._points()
        return points and Knots(jnp.concatenate([points[0], points[0] + 1]), jnp.ones((), points[0].dtype), 1)

    def _sample(self, key: Array, shape: Shape) -> Array:
        points = self._points()
        assert points is not None, "a law without points has its own sampler"
        return points[0][alias.sample_cells(key, points[1], *shape)]

    def _entropy(self) -> Array:
        points = self._points()
        if points is not None:
            return entropy_terms(points[1]).sum()
        return sum_over(lambda law, x, weight: jnp.sum(weight * entropy_terms(law._pmf(x))), self, *self._bulk())

    def _tabulated(self) -> "Law":
        """The whole batch with every sum in it replaced by its table, for work on the bulk."""
        return self

    def _opened(self) -> "Law":
        """A law that also has mass on the values that have none here, but would gain some from a small change.

        The derivative of a mass of 0 need not be 0, and this law says where to look for such values.
        """
        return self

    def _valid(self) -> Array:
        """False if bad traced input poisoned the law."""
        floats = [leaf for leaf in jax.tree.leaves(self) if jnp.issubdtype(leaf.dtype, jnp.floating)]
        # XLA adds floats several times faster than it searches booleans.
        return ~jnp.isnan(sum(jnp.sum(jax.lax.stop_gradient(leaf)) for leaf in floats))

    def __eq__(self, other: object) -> bool:
        """Laws are equal only if they are one object. Comparing one with a number is refused, as a likely slip."""
        if isinstance(other, numbers.Number | np.ndarray | np.generic | Array):
            raise TypeError("a law cannot be compared with a number; for the probability of a value use law.pmf(x)")
        return self is other

    __hash__ = object.__hash__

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
        return self._at(queries.mass, _input.as_points("x", x), log=False)

    def logpmf(self, x: ArrayLike) -> Array:
        """log P(S = x), accurate over the whole support, far below where `pmf` underflows."""
        return self._at(queries.mass, _input.as_points("x", x), log=True)

    def cdf(self, x: ArrayLike) -> Array:
        """P(S <= x), at any real x."""
        return self._at(queries.probability, _input.as_points("x", x), False, log=False)

    def logcdf(self, x: ArrayLike) -> Array:
        """log P(S <= x)."""
        return self._at(queries.probability, _input.as_points("x", x), False, log=True)

    def sf(self, x: ArrayLike) -> Array:
        """P(S > x), summed from the upper end and not taken as 1 - cdf."""
        return self._at(queries.probability, _input.as_points("x", x), True, log=False)

    def logsf(self, x: ArrayLike) -> Array:
        """log P(S > x)."""
        return self._at(queries.probability, _input.as_points("x", x), True, log=True)

    def ppf(self, q: ArrayLike) -> Array:
        """The least possible value x with cdf(x) >= q."""
        return self._at(queries.quantile, _input.as_levels("q", q), False)

    def isf(self, q: ArrayLike) -> Array:
        """The least possible value x with sf(x) <= q."""
        return self._at(queries.quantile, _input.as_levels("q", q), True)

    def stop_loss(self, t: ArrayLike) -> Array:
        """E max(S - t, 0), at any real t."""
        return self._at(queries.excess, _input.as_points("t", t), True)

    def deficit(self, t: ArrayLike) -> Array:
        """E max(t - S, 0), at any real t."""
        return self._at(queries.excess, _input.as_points("t", t), False)

    def tail_mean(self, level: ArrayLike) -> Array:
        """The mean of the top 1 - `level` of the mass: the expected shortfall. An atom at the edge is split."""
        return self._at(queries.tail_mean, _input.as_levels("level", level))

    def mean(self) -> Array:
        """The mean."""
        return self._each("_mean")

    def var(self) -> Array:
        """The variance."""
        return self._each("_variance")

    def std(self) -> Array:
        """The standard deviation."""
        return jnp.sqrt(self.var())

    def entropy(self) -> Array:
        """The Shannon entropy, in nats."""
        result = self._each("_entropy", bulk=True)
        if not _input.is_traced(result) and has_nan(result) and not has_nan(self):
            raise ValueError(f"this law's entropy is a sum over more than {MOST_POINTS:,} values; use a coarser unit")
        return result

    def support(self) -> tuple[Array, Array]:
        """The least and greatest possible values. An unbounded side gives the last value that a law may take."""
        return self._each("_support")

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        """Independent draws, of shape `shape + batch_shape`."""
        shape = _input.as_shape(shape)
        _input.check_entries("the sample", *shape, *self.batch_shape)
        key = _input.as_key(key)
        return padded_draws(
            functools.partial(_samples, key, for_kernel(self)), shape, math.prod(self.batch_shape), (key, self)
        )

    def table(self, size: int | None = None) -> "Table":
        """The bulk as explicit masses. It may leave out 1e-16 of the mass, and its errors are absolute.

        `size` fixes the number of cells, as is needed where the law's width is traced. If the bulk does
        not fit, the masses are NaN.
        """
        from jsiirv.laws.table import tabulate

        return tabulate(self, self._table_size(size))

    def _table_size(self, size: int | None) -> int:
        if size is not None:
            return _input.as_size("size", size, most=_precision.max_cells())
        if _input.is_traced(self):
            raise ValueError("the width of this law is traced; give it as table(size=...)")
        low, high = self._concrete_bulk()
        return check_width(int(np.max(high - low, initial=0)) + 1)

    def _concrete_bulk(self) -> tuple[np.ndarray, np.ndarray]:
        """`_bulk` for the whole batch, as Python integers, whose differences cannot overflow."""
        with _input.kept_concrete(self):
            low, high = self._each("_bulk", bulk=True)
        return np.asarray(low).astype(object), np.asarray(high).astype(object)

    def __add__(self, other: "Law | ArrayLike") -> "Law":
        """The sum with an independent law, or a shift by an integer."""
        from jsiirv.laws import arithmetic

        return arithmetic.add(self, other) if isinstance(other, Law) else arithmetic.shift(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: "Law | ArrayLike") -> "Law":
        from jsiirv.laws import arithmetic

        return self + -other if isinstance(other, Law) else arithmetic.shift(self, other, -1)

    def __rsub__(self, other: ArrayLike) -> "Law":
        return -self + other

    def __mul__(self, factor: int) -> "Law":
        """The law of `factor` times one draw, for a concrete integer."""
        from jsiirv.laws import arithmetic

        return arithmetic.scale(self, factor)

    __rmul__ = __mul__

    def __neg__(self) -> "Law":
        return self * -1

    def __mod__(self, modulus: int) -> "Table":
        """The law of the residue in 0..modulus-1, for a concrete modulus."""
        from jsiirv.laws.modulo import modulo

        return modulo(self, modulus)

    def _each(self, primitive: str, *, bulk: bool = False) -> Any:
        return _over_members(for_kernel(self), primitive, bulk)

    def _at(self, answer: Callable[..., Array], query: Any, *flags: bool, **options: bool) -> Array:
        result = self._unchecked_at(answer, query, *flags, **options)
        if self._holds_sum() and not _input.is_traced(result):
            _check_answered(self, np.asarray(result), query)
        return result

    def _unchecked_at(self, answer: Callable[..., Array], query: Any, *flags: bool, **options: bool) -> Array:
        """`answer(member, queries, *flags, **options)` over the batch, with `flags` traced. Its own axes come last."""
        shape = _input.broadcast_batches(**{"the law": self.batch_shape, "the query": query[0].shape})
        _input.check_entries("the answer", *shape)
        # One number that NumPy only broadcast need not be copied out.
        query = query._make([query[0], *(part.flat[0] if _is_one_number(part) else part for part in query[1:])])

        def answered(query: Any) -> Array:
            return _over_queries(for_kernel(self), query, flags, answer, tuple(options.items()))

        members = math.prod(self.batch_shape)
        if math.prod(shape) <= members or _input.is_traced(self, query):
            return answered(query)
        return _in_a_bucket(answered, query, self.batch_shape, members * self._breadth())


def _in_a_bucket(answered: Callable[[Any], Array], query: Any, batch: Shape, cost: int) -> Array:
    """Put the axes along which a member has many queries on one first axis, padded to one of a few lengths."""
    shape = np.broadcast_shapes(batch, query[0].shape)
    own = (1,) * (len(shape) - len(batch)) + batch
    free = [axis for axis, size in enumerate(own) if size == 1]
    lengths, front = tuple(shape[axis] for axis in free), range(len(free))
    count = math.prod(lengths)

    def padded(part: np.ndarray) -> np.ndarray:
        part = np.moveaxis(part.reshape((1,) * (len(shape) - part.ndim) + part.shape), free, front)
        sizes = iter(part.shape[len(free) :])
        part = part.reshape(count, *(1 if size == 1 else next(sizes) for size in batch))
        # Copies of the last query share its work, and keep sorted queries sorted.
        return np.concatenate([part, part[-1:].repeat(bucket_length(count, cost) - count, axis=0)])

    def restored(answers: Any) -> Any:
        rest = tuple(size for size in batch if size != 1) + answers.shape[1 + len(batch) :]
        return _input.namespace(answers).moveaxis(answers.reshape(lengths + rest), front, free)

    return first_rows(answered(query._make([padded(part) if part.ndim else part for part in query])), count, restored)


def padded_draws(draw: Callable[[Shape], T], shape: Shape, cost: int, given: Any) -> T:
    """`draw(shape)`, by way of one of a few lengths unless `given` is traced. Longer draws must extend shorter ones."""
    count = math.prod(shape)
    length = bucket_length(count, cost, traced=_input.is_traced(given))
    if count <= 1 or (length,) == shape:
        return draw(shape)
    return first_rows(draw((length,)), count, lambda rows: rows.reshape(shape + rows.shape[1:]))


def _is_one_number(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.size > 1 and not any(array.strides)


def tabulated(law: Law) -> Law:
    """`law._tabulated()`, as a compiled call of its own."""
    return _tabulated(for_kernel(law))


@kernel()
def _tabulated(law: Law) -> Law:
    return law._tabulated()


def has_nan(concrete: Any) -> bool:
    return any(np.isnan(leaf).any() for leaf in jax.tree.leaves(concrete))


def _check_answered(law: Law, result: np.ndarray, query: Any) -> None:
    failed = np.isnan(result) if result.dtype.kind == "f" else result == _precision.bad_integer()
    if failed.any() and not has_nan((law, query)):
        raise ValueError(
            "a query lies in a hole or a valley of a sum, where term-by-term convolution would take over "
            f"{MOST_WORK:.1e} steps, or so far out in a sum of wide laws that it needs over {2 * MOST_REACH:,} of "
            "their values; ask law.table(), whose errors are absolute, or use a coarser unit"
        )


def check_width(width: int) -> int:
    if width > _precision.max_cells():
        raise ValueError(
            f"the table would have {width:,} cells, above the limit of {_precision.max_cells():,}; use a coarser unit"
        )
    return width


def as_law(name: str, given: Any) -> Law:
    if not isinstance(given, Law):
        remedy = "pass its .law" if hasattr(given, "law") else "build one, for example with js.table"
        raise TypeError(f"{name} must be a law, but is a {type(given).__name__}; {remedy}")
    return given


@kernel(1, 2)
def _over_members(law: Law, primitive: str, bulk: bool) -> Any:
    def checked(member: Law) -> Any:
        return jax.tree.map(functools.partial(nan_unless, member._valid()), getattr(member, primitive)())

    return map_batch_in_chunks(checked, (law._tabulated() if bulk else law,), law.batch_shape)


@kernel(3, 4)
def _over_queries(
    law: Law, query: Any, flags: tuple[Array, ...], answer: Callable[..., Array], options: tuple[Any, ...]
) -> Array:
    """Give each member all of its queries as one vector, so that they share their work."""
    shape = np.broadcast_shapes(law.batch_shape, query[0].shape)
    own = (1,) * (len(shape) - len(law.batch_shape)) + law.batch_shape
    order = sorted(range(len(shape)), key=lambda axis: own[axis] == 1)
    members, each = (math.prod(own), math.prod(size for size, mine in zip(shape, own, strict=True) if mine == 1))

    def arranged(leaf: Array) -> Array:
        # With no queries, one stands in, so that the kernel still gives the result's type.
        leaf = jnp.broadcast_to(leaf, shape).transpose(order).reshape(members, each)
        return divisible(jnp.pad(leaf, ((0, 0), (0, each == 0))))

    def checked(member: Law, asked: Any) -> Array:
        return nan_unless(member._valid(), answer(member, asked, *flags, **dict(options)))

    # A single number needs no padding, which would write it out for every query.
    first = arranged(query[0])
    query = query._make([first, *(arranged(part) if part.ndim else jnp.full(first.shape, part) for part in query[1:])])
    result = map_batch_in_chunks(checked, (reshape_batch(law, law.batch_shape, (members,)), query), (members,))
    result = jax.lax.optimization_barrier(result)[:, :each]
    result = result.reshape(*(shape[axis] for axis in order), *result.shape[2:])
    return result.transpose(*np.argsort(order).tolist(), *range(len(shape), result.ndim))


@kernel(2)
def _samples(key: Array, law: Law, shape: Shape) -> Array:
    def checked(member: Law, key: Array) -> Array:
        return nan_unless(member._valid(), member._sample(key, (count,)))

    batch, count = law.batch_shape, math.prod(shape)
    draws = map_broadcast(checked, (law._tabulated(), batch), (jax.random.split(key, batch), batch))
    return jnp.moveaxis(draws, -1, 0).reshape(shape + batch)


def weighted_moments(weights: Array, parts: Moments) -> Moments:
    """The moments of a mixture of parts."""
    anchor = parts.anchor[jnp.argmax(weights)]
    means = difference(parts.anchor, anchor) + parts.shift
    shift = jnp.sum(weights * means)
    return Moments(anchor, shift, jnp.sum(weights * (parts.variance + (means - shift) ** 2)))
