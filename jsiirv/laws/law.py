"""The public methods of every law, derived once from its contract."""

import numbers
import typing
from collections.abc import Callable, Iterator
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv._input import ArrayLike, Numbers
from jsiirv._programs import kernel
from jsiirv._trees import Shape, index_batch
from jsiirv.laws import batched, queries
from jsiirv.laws.contract import Contract

# Lazy, since it imports every kind of law, and each of those imports this file.
lazy from jsiirv import operators


class Law(Contract):
    """A distribution on the integers, or a batch of them.

    Batch axes come first, and broadcast against query points as in SciPy. Laws are pytrees, and their methods work
    under `jit`, `vmap`, `grad` and `jvp`. Point queries have a small relative error over the whole support, and the
    points of one call share their work.

    A query is refused as too costly if it lies in a hole or a valley of a large sum, or so far out that it needs
    millions of a wide law's values. Bad or refused input raises if it is concrete. Traced input cannot raise, so it
    gives NaN, or the least integer where the result is an integer.

    To add a kind of law, subclass this, make it a `js.extend.pytree`, and write `member_log_mass` and `member_support`.

    Attributes:
        batch_shape: the leading axes, along which independent laws lie; `()` for a single law.

    Example:
        >>> import jsiirv as js
        >>> coins = js.table([[0.5, 0.5], [0.25, 0.75]])
        >>> isinstance(coins, js.Law), coins.batch_shape
        (True, (2,))
        >>> print(coins.pmf(1))
        [0.5  0.75]
    """

    # Without this, NumPy would add the law to each entry in `array + law`, and never call `__radd__` with the array.
    __array_ufunc__ = None

    def tabulated(self) -> Law:
        return typing.cast(Law, super().tabulated())

    def __eq__(self, other: object) -> bool:
        """Laws are equal only if they are one object. Comparing one with a number is refused, as a likely slip.

        To compare two distributions, use a distance such as `js.tv`.

        Args:
            other: any object but a number or an array.

        Returns:
            Whether `other` is this very law.

        Raises:
            TypeError: `other` is a number or an array.

        Example:
            >>> import jsiirv as js
            >>> law = js.table([0.25, 0.5, 0.25])
            >>> law == law, law == js.table([0.25, 0.5, 0.25])
            (True, False)
        """
        if isinstance(other, numbers.Number | np.ndarray | np.generic | Array):
            raise TypeError("a law cannot be compared with a number; for the probability of a value use law.pmf(x)")
        return self is other

    __hash__ = object.__hash__

    def __getitem__(self, index: object) -> Self:
        """Index the batch axes as NumPy would.

        Args:
            index: any NumPy index into an array of shape `batch_shape`. Integers in it may be traced.

        Returns:
            A law of the same kind, with the chosen members.

        Raises:
            IndexError: a concrete index is out of range. A traced one is clamped, as in JAX.

        Example:
            >>> import jsiirv as js
            >>> print(js.table([[0.5, 0.5], [0.25, 0.75]])[1].probs)
            [0.25 0.75]
        """
        return index_batch(self, self.batch_shape, index)

    def __iter__(self) -> Iterator[Self]:
        """Iterate over the first batch axis.

        Returns:
            An iterator of `law[0]`, `law[1]` and so on.

        Raises:
            TypeError: the law has no batch axes.

        Example:
            >>> import jsiirv as js
            >>> [coin.probs.tolist() for coin in js.table([[0.5, 0.5], [0.25, 0.75]])]
            [[0.5, 0.5], [0.25, 0.75]]
        """
        if not self.batch_shape:
            raise TypeError("a law without batch axes cannot be iterated")
        return (self[index] for index in range(self.batch_shape[0]))

    def __repr__(self) -> str:
        parts = [self.describe(), *([f"batch {self.batch_shape}"] if self.batch_shape else [])]
        return f"{type(self).__name__}({', '.join(parts)})"

    def pmf(self, x: ArrayLike) -> Array:
        """P(S = x), which is 0 where x is not whole.

        Args:
            x: real or infinite points, of any shape that broadcasts against `batch_shape`.

        Returns:
            Probabilities, of the shape that `x` and `batch_shape` broadcast to.

        Raises:
            ValueError: `x` is NaN, the shapes do not broadcast, or the query is too costly to answer accurately (see
                `Law`).

        Example:
            >>> import jsiirv as js
            >>> print(js.table([0.25, 0.5, 0.25]).pmf([0, 1, 1.5]))
            [0.25 0.5  0.  ]
        """
        return batched.checked_answers(self, queries.mass, _input.as_points("x", x), log=False)

    def logpmf(self, x: ArrayLike) -> Array:
        """log P(S = x), accurate over the whole support, far below where `pmf` underflows.

        Where the mass is 0, the log is -inf and its derivative is given as 0.

        Args:
            x: real or infinite points, of any shape that broadcasts against `batch_shape`.

        Returns:
            Natural logs, of the shape that `x` and `batch_shape` broadcast to.

        Raises:
            ValueError: `x` is NaN, the shapes do not broadcast, or the query is too costly to answer accurately (see
                `Law`).

        Example:
            >>> import jsiirv as js
            >>> print(f"{js.table([0.25, 0.5, 0.25]).logpmf(1):.3f}")
            -0.693
        """
        return batched.checked_answers(self, queries.mass, _input.as_points("x", x), log=True)

    def cdf(self, x: ArrayLike) -> Array:
        """P(S <= x), at any real x.

        Args:
            x: real or infinite points, of any shape that broadcasts against `batch_shape`.

        Returns:
            Probabilities, of the shape that `x` and `batch_shape` broadcast to.

        Raises:
            ValueError: `x` is NaN, the shapes do not broadcast, or the query is too costly to answer accurately (see
                `Law`).

        Example:
            >>> import jsiirv as js
            >>> print(js.table([0.25, 0.5, 0.25]).cdf([0, 1, 1.5]))
            [0.25 0.75 0.75]
        """
        return batched.checked_answers(self, queries.probability, _input.as_points("x", x), False, log=False)

    def logcdf(self, x: ArrayLike) -> Array:
        """log P(S <= x), accurate far below where `cdf` underflows.

        Args:
            x: real or infinite points, of any shape that broadcasts against `batch_shape`.

        Returns:
            Natural logs, of the shape that `x` and `batch_shape` broadcast to.

        Raises:
            ValueError: `x` is NaN, the shapes do not broadcast, or the query is too costly to answer accurately (see
                `Law`).

        Example:
            >>> import jsiirv as js
            >>> print(f"{js.table([0.25, 0.5, 0.25]).logcdf(0):.3f}")
            -1.386
        """
        return batched.checked_answers(self, queries.probability, _input.as_points("x", x), False, log=True)

    def sf(self, x: ArrayLike) -> Array:
        """P(S > x), summed from the upper end and not taken as 1 - cdf.

        Args:
            x: real or infinite points, of any shape that broadcasts against `batch_shape`.

        Returns:
            Probabilities, of the shape that `x` and `batch_shape` broadcast to.

        Raises:
            ValueError: `x` is NaN, the shapes do not broadcast, or the query is too costly to answer accurately (see
                `Law`).

        Example:
            >>> import jsiirv as js
            >>> print(js.table([0.25, 0.5, 0.25]).sf([0, 1, 1.5]))
            [0.75 0.25 0.25]
        """
        return batched.checked_answers(self, queries.probability, _input.as_points("x", x), True, log=False)

    def logsf(self, x: ArrayLike) -> Array:
        """log P(S > x), accurate far below where `sf` underflows.

        Args:
            x: real or infinite points, of any shape that broadcasts against `batch_shape`.

        Returns:
            Natural logs, of the shape that `x` and `batch_shape` broadcast to.

        Raises:
            ValueError: `x` is NaN, the shapes do not broadcast, or the query is too costly to answer accurately (see
                `Law`).

        Example:
            >>> import jsiirv as js
            >>> print(f"{js.table([0.25, 0.5, 0.25]).logsf(1):.3f}")
            -1.386
        """
        return batched.checked_answers(self, queries.probability, _input.as_points("x", x), True, log=True)

    def ppf(self, q: ArrayLike) -> Array:
        """The least possible value x with cdf(x) >= q.

        The levels 0 and 1 give the ends of the support. A level that is met but for rounding counts as met, so that
        `ppf` undoes `cdf`.

        Args:
            q: levels in 0..1, of any shape that broadcasts against `batch_shape`.

        Returns:
            Integers, of the shape that `q` and `batch_shape` broadcast to.

        Raises:
            ValueError: `q` is outside 0..1 or NaN, the shapes do not broadcast, or the query is too costly to answer
                accurately (see `Law`). Traced input gives the least integer instead.

        Example:
            >>> import jsiirv as js
            >>> print(js.table([0.25, 0.5, 0.25]).ppf([0.25, 0.5, 1]))
            [0 1 2]
        """
        return batched.at_levels(self, queries.quantile, _input.as_levels("q", q), False)

    def isf(self, q: ArrayLike) -> Array:
        """The least possible value x with sf(x) <= q.

        Unlike `ppf(1 - q)`, this stays accurate for a tiny `q`. The levels 1 and 0 give the ends of the support. A
        level that is met but for rounding counts as met.

        Args:
            q: levels in 0..1, of any shape that broadcasts against `batch_shape`.

        Returns:
            Integers, of the shape that `q` and `batch_shape` broadcast to.

        Raises:
            ValueError: `q` is outside 0..1 or NaN, the shapes do not broadcast, or the query is too costly to answer
                accurately (see `Law`). Traced input gives the least integer instead.

        Example:
            >>> import jsiirv as js
            >>> print(js.table([0.25, 0.5, 0.25]).isf([0, 0.25, 1]))
            [2 1 0]
        """
        return batched.at_levels(self, queries.quantile, _input.as_levels("q", q), True)

    def stop_loss(self, t: ArrayLike) -> Array:
        """E max(S - t, 0), at any real t.

        Args:
            t: real or infinite points, of any shape that broadcasts against `batch_shape`.

        Returns:
            The expected amounts by which S exceeds `t`, of the shape that `t` and `batch_shape` broadcast to.

        Raises:
            ValueError: `t` is NaN, the shapes do not broadcast, or the query is too costly to answer accurately (see
                `Law`).

        Example:
            >>> import jsiirv as js
            >>> print(js.table([0.25, 0.5, 0.25]).stop_loss(0.5))
            0.625
        """
        return batched.excesses(self, _input.as_points("t", t), True)

    def deficit(self, t: ArrayLike) -> Array:
        """E max(t - S, 0), at any real t.

        Args:
            t: real or infinite points, of any shape that broadcasts against `batch_shape`.

        Returns:
            The expected amounts by which S falls short of `t`, of the shape that `t` and `batch_shape` broadcast to.

        Raises:
            ValueError: `t` is NaN, the shapes do not broadcast, or the query is too costly to answer accurately (see
                `Law`).

        Example:
            >>> import jsiirv as js
            >>> print(js.table([0.25, 0.5, 0.25]).deficit(0.5))
            0.125
        """
        return batched.excesses(self, _input.as_points("t", t), False)

    def tail_mean(self, level: ArrayLike) -> Array:
        """The mean of the top 1 - `level` of the mass: the expected shortfall. An atom at the edge is split.

        The level 0 gives the mean. The level 1 gives the greatest possible value, or inf if there is none.

        Args:
            level: levels in 0..1, of any shape that broadcasts against `batch_shape`.

        Returns:
            Floats, of the shape that `level` and `batch_shape` broadcast to.

        Raises:
            ValueError: `level` is outside 0..1 or NaN, the shapes do not broadcast, or the query is too costly to
                answer accurately (see `Law`).

        Example:
            >>> import jsiirv as js
            >>> print(f"{js.table([0.25, 0.5, 0.25]).tail_mean(0.5):.3f}")
            1.500
        """
        return batched.at_levels(self, queries.tail_mean, _input.as_levels("level", level))

    def mean(self) -> Array:
        """The mean.

        Returns:
            Floats of shape `batch_shape`.

        Raises:
            ValueError: the law has no formula for this, and too many values to add up one by one.

        Example:
            >>> import jsiirv as js
            >>> print(js.table([0.25, 0.5, 0.25]).mean())
            1.0
        """
        return batched.checked_summary(self, queries.mean)

    def var(self) -> Array:
        """The variance.

        Returns:
            Floats of shape `batch_shape`.

        Raises:
            ValueError: the law has no formula for this, and too many values to add up one by one.

        Example:
            >>> import jsiirv as js
            >>> print(js.table([0.25, 0.5, 0.25]).var())
            0.5
        """
        return batched.checked_summary(self, queries.variance)

    def std(self) -> Array:
        """The standard deviation.

        Returns:
            Floats of shape `batch_shape`.

        Raises:
            ValueError: the law has no formula for this, and too many values to add up one by one.

        Example:
            >>> import jsiirv as js
            >>> print(f"{js.table([0.25, 0.5, 0.25]).std():.3f}")
            0.707
        """
        return jnp.sqrt(self.var())

    def entropy(self) -> Array:
        """The Shannon entropy, in nats.

        Returns:
            Floats of shape `batch_shape`.

        Raises:
            ValueError: the law has no formula for this, and too many values to add up one by one.

        Example:
            >>> import jsiirv as js
            >>> print(f"{js.table([0.25, 0.5, 0.25]).entropy():.3f}")
            1.040
        """
        return batched.checked_summary(self, queries.entropy, bulk=True)

    def support(self) -> tuple[Array, Array]:
        """The least and greatest possible values. An unbounded side gives the last value that a law may take.

        Returns:
            Two integer arrays of shape `batch_shape`.

        Example:
            >>> import jsiirv as js
            >>> print(*js.table([0, 0.5, 0.5]).support())
            1 2
        """
        return batched.of_members(self, queries.support)

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        """Independent draws, of shape `shape + batch_shape`.

        If only the counts of the values matter, `js.draw_histogram` is cheaper for a large sample.

        Args:
            key: one JAX random key.
            shape: the concrete shape of the draws from each member, or one integer. By default one draw.

        Returns:
            Integers of shape `shape + batch_shape`. A law built from bad traced input gives the least integer.

        Raises:
            TypeError: `key` is not one key, or `shape` is traced.
            ValueError: a size is negative, or the result would have 2**31 entries or more.

        Example:
            >>> import jax, jsiirv as js
            >>> js.table([0.25, 0.5, 0.25]).sample(jax.random.key(0), 5).shape
            (5,)
        """
        return batched.sample(self, _input.as_key(key), _input.as_shape(shape))

    def table(self, size: int | None = None) -> operators.Table:
        """The bulk as explicit masses. It may leave out 1e-16 of the mass, and its errors are absolute.

        For a whole distribution, this is faster than `pmf` at every value.

        Args:
            size: the concrete number of cells, which is needed where the law's width is traced. By default as many as
                the widest member needs.

        Returns:
            A `Table` of the same batch shape, with `probs[..., size]`. If a member's bulk does not fit, its masses are
            NaN.

        Raises:
            ValueError: the width is traced and there is no `size`, or the table would have more than 2**26 cells.

        Example:
            >>> import jsiirv as js
            >>> print(js.flat([0, 4], [1.0]).table().probs)
            [0.25 0.25 0.25 0.25]
        """
        return operators.tabulate(self, size)

    def given_sum(self, s: ArrayLike, *, at_least: bool = False) -> operators.GivenSum:
        """For a sum, or a mixture of sums: the terms given S = s, or given S >= s.

        Args:
            s: the outcome, of any shape that broadcasts against `batch_shape`.
            at_least: whether the condition is S >= s. It must be concrete, and by default the condition is S = s.

        Returns:
            A `GivenSum`, which has the marginals of the terms and draws them.

        Raises:
            TypeError: the law is neither a sum nor a mixture of sums with the same numbers of terms and of values.
            ValueError: the condition has probability 0.

        Example:
            >>> import jsiirv as js
            >>> given = js.poisson_binomial([4 / 5, 2 / 3, 1 / 2]).given_sum(2)
            >>> [round(7 * share, 3) for share in given.marginals()[:, 1].tolist()]
            [6.0, 5.0, 3.0]
        """
        return operators.given_sum(self, s, at_least)

    def leave_one_out(self, terms: ArrayLike | None = None) -> Law:
        """For a sum, or a mixture of sums: the n laws that each lack one term, on a new last batch axis.

        With `counts`, each lacks one copy of a row. The result is a batch of sums like any other, so a query costs n
        times as much as here.

        Args:
            terms: a concrete list of the places of the terms to leave out, counted from 0. By default all n.

        Returns:
            A law of batch shape `[..., n]`, or `[..., len(terms)]`.

        Raises:
            TypeError: the law is neither a sum nor a mixture of sums with the same numbers of terms and of values.
            ValueError: a place is out of range or its row has a count of 0, or the result would be too large.

        Example:
            >>> import jsiirv as js
            >>> print(js.poisson_binomial([0.5, 0.25]).leave_one_out().pmf(1))
            [0.25 0.5 ]
        """
        return operators.leave_one_out(self, terms)

    def clip(self, low: ArrayLike | None = None, high: ArrayLike | None = None) -> Law:
        """The law of one draw, raised to `low` or lowered to `high` if it lies beyond. That mass heaps on the ends.

        A layer of reinsurance is `(claims - retention).clip(0, limit)`. Its moments and tails keep their relative
        accuracy however far out it lies.

        Args:
            low: integers, which may be traced, of any shape that broadcasts against `batch_shape`. By default, or
                where it is -inf, there is no lower end.
            high: the same for the upper end, with inf for none.

        Returns:
            The law of min(max(S, `low`), `high`), whose batch shape is that of the law and the ends, broadcast.

        Raises:
            TypeError: an end is a law.
            ValueError: an end is not whole, `low` is above `high`, or the shapes do not broadcast.

        Example:
            >>> import jsiirv as js
            >>> print(js.table([0.25, 0.5, 0.25]).clip(high=1).pmf([0, 1, 2]))
            [0.25 0.75 0.  ]
        """
        return operators.clip(self, low, high)

    def map(self, function: Callable[[Numbers], ArrayLike], *, size: int | None = None) -> operators.Atoms:
        """The law of a function of one draw, made by listing the values.

        Tables and atoms are listed whole, and so is any support of up to 65,536 values. A wider law is listed until its
        tails are below exp(-760), where a float64 has underflowed. The result lacks what lies beyond, which shows only
        in its support and in logs near that level. `clip`, `//` and the other operators leave nothing out.

        Args:
            function: from a vector of integers to one integer or boolean for each. It is called once. For a concrete
                law it gets the possible values, as a NumPy array. For a traced law it must use `jax.numpy`, and may
                get impossible values too.
            size: the concrete number of consecutive values to list, which is needed where the law's range is traced. It
                must reach as far as is said above: 80 standard deviations for a normal law, and more for a skewed one.
                A traced member that does not fit is NaN.

        Returns:
            `Atoms` of the same batch shape. Masses too small for a float still count in its logs.

        Raises:
            TypeError: `function` is not callable, or uses NumPy on a traced law.
            ValueError: a result is not whole or does not fit the integer type, the range is traced and there is no
                `size`, `size` is too small, or over 2**24 values would be listed.

        Example:
            >>> import jsiirv as js
            >>> print(js.table([0.25, 0.5, 0.25], offset=-1).map(abs).pmf([0, 1]))
            [0.5 0.5]
        """
        return operators.mapped(self, function, size)

    def __add__(self, other: Law | ArrayLike) -> Law:
        """The sum with an independent law, or a shift by an integer.

        The laws are independent even if they are one object, so `a + a` is not `2 * a`. Sums, tables and concrete laws
        on up to 65,536 values add to a sum, and mixtures to a mixture. Other laws add to one that has every query, but
        neither `given_sum` nor `leave_one_out`.

        Args:
            other: a law, or integers, which may be traced. Its batch shape, or their shape, broadcasts against
                `batch_shape`.

        Returns:
            The law of S + `other`.

        Raises:
            ValueError: a shift is not whole, the shapes do not broadcast, or the values would not fit the integer type.

        Example:
            >>> import jsiirv as js
            >>> print(*(js.table([0.25, 0.5, 0.25]) + 10).support())
            10 12
        """
        return operators.add(self, other) if isinstance(other, Law) else operators.shift(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: Law | ArrayLike) -> Law:
        """The difference from an independent law, or a shift down by an integer. It is `self + -other`.

        Args:
            other: a law, or integers, which may be traced. Its batch shape, or their shape, broadcasts against
                `batch_shape`.

        Returns:
            The law of S - `other`.

        Raises:
            ValueError: a shift is not whole, the shapes do not broadcast, or the values would not fit the integer type.

        Example:
            >>> import jsiirv as js
            >>> print(*(js.table([0.25, 0.5, 0.25]) - 10).support())
            -10 -8
        """
        return self + -other if isinstance(other, Law) else operators.shift(self, other, -1)

    def __rsub__(self, other: ArrayLike) -> Law:
        """An integer less one draw.

        Args:
            other: integers, which may be traced, of any shape that broadcasts against `batch_shape`.

        Returns:
            The law of `other` - S.

        Raises:
            ValueError: a shift is not whole, the shapes do not broadcast, or the values would not fit the integer type.

        Example:
            >>> import jsiirv as js
            >>> print(*(10 - js.table([0.25, 0.5, 0.25])).support())
            8 10
        """
        return -self + other

    def __mul__(self, factor: int) -> Law:
        """The law of `factor` times one draw, for a concrete integer.

        Args:
            factor: one concrete integer, which may be negative or 0.

        Returns:
            The law of `factor` * S, of the same batch shape.

        Raises:
            TypeError: `factor` is a law, an array with axes, or traced.
            ValueError: `factor` is not whole, or the values would not fit the integer type.

        Example:
            >>> import jsiirv as js
            >>> print(*(3 * js.table([0.25, 0.5, 0.25])).support())
            0 6
        """
        return operators.scale(self, factor)

    __rmul__ = __mul__

    def __neg__(self) -> Law:
        """The mirror image of the law about 0.

        Returns:
            The law of -S, of the same batch shape.

        Example:
            >>> import jsiirv as js
            >>> print(*(-js.table([0.25, 0.5, 0.25])).support())
            -2 0
        """
        return self * -1

    def __floordiv__(self, divisor: int) -> Law:
        """The law of one draw divided by a concrete integer, and rounded down as in Python.

        Args:
            divisor: one concrete integer, which may be negative.

        Returns:
            The law of S // `divisor`, of the same batch shape.

        Raises:
            TypeError: `divisor` is a law, an array with axes, or traced.
            ValueError: `divisor` is not whole.
            ZeroDivisionError: `divisor` is 0.

        Example:
            >>> import jsiirv as js
            >>> print((js.table([0.25, 0.5, 0.25], offset=-1) // 2).pmf([-1, 0]))
            [0.25 0.75]
        """
        return operators.divide(self, divisor)

    def __mod__(self, modulus: int) -> operators.Table:
        """The law of the residue in 0..modulus-1, for a concrete modulus.

        Args:
            modulus: one concrete integer in 1..32768.

        Returns:
            A `Table` with `probs[..., modulus]` and offset 0.

        Raises:
            TypeError: `modulus` is traced.
            ValueError: `modulus` is not one integer in that range.

        Example:
            >>> import jsiirv as js
            >>> print((js.table([0.25, 0.5, 0.25]) % 2).probs)
            [0.5 0.5]
        """
        return operators.modulo(self, modulus)


def tabulated(law: Law) -> Law:
    """`law.tabulated()`, as a compiled call of its own."""
    return batched.in_haste(_tabulated, law) if law.holds_sum() else law


@kernel()
def _tabulated(law: Law) -> Law:
    return law.tabulated()


def as_law(name: str, given: object) -> Law:
    if not isinstance(given, Law):
        remedy = "pass its .law" if hasattr(given, "law") else "build one, for example with js.table"
        raise TypeError(f"{name} must be a law, but is a {type(given).__name__}; {remedy}")
    return given.as_one_batch()
