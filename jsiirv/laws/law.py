"""The public methods of every law, derived once from its contract."""

import numbers
import typing
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv._input import ArrayLike
from jsiirv._programs import kernel
from jsiirv._trees import Shape, index_batch
from jsiirv.laws import batched, queries
from jsiirv.laws.contract import Contract

if TYPE_CHECKING:
    from jsiirv.operators import GivenSum, Table


def _operators() -> ModuleType:
    """Imported on first use, since it imports every kind of law, and each of those imports this file."""
    from jsiirv import operators

    return operators


class Law(Contract):
    """A distribution on the integers, or a batch of them.

    Batch axes come first, and broadcast against query points as in SciPy. To add a kind of law, subclass this, make
    it a `js.extend.pytree`, and write `member_log_mass` and `member_support`.
    """

    # Without this, NumPy would add the law to each entry in `array + law`, and never call `__radd__` with the array.
    __array_ufunc__ = None

    def tabulated(self) -> "Law":
        return typing.cast(Law, super().tabulated())

    def __eq__(self, other: object) -> bool:
        """Laws are equal only if they are one object. Comparing one with a number is refused, as a likely slip."""
        if isinstance(other, numbers.Number | np.ndarray | np.generic | Array):
            raise TypeError("a law cannot be compared with a number; for the probability of a value use law.pmf(x)")
        return self is other

    __hash__ = object.__hash__

    def __getitem__(self, index: object) -> Self:
        """Index the batch axes as NumPy would."""
        return index_batch(self, self.batch_shape, index)

    def __iter__(self) -> Iterator[Self]:
        if not self.batch_shape:
            raise TypeError("a law without batch axes cannot be iterated")
        return (self[index] for index in range(self.batch_shape[0]))

    def __repr__(self) -> str:
        parts = [self.describe(), *([f"batch {self.batch_shape}"] if self.batch_shape else [])]
        return f"{type(self).__name__}({', '.join(parts)})"

    def pmf(self, x: ArrayLike) -> Array:
        """P(S = x), which is 0 where x is not whole."""
        return batched.checked_answers(self, queries.mass, _input.as_points("x", x), log=False)

    def logpmf(self, x: ArrayLike) -> Array:
        """log P(S = x), accurate over the whole support, far below where `pmf` underflows."""
        return batched.checked_answers(self, queries.mass, _input.as_points("x", x), log=True)

    def cdf(self, x: ArrayLike) -> Array:
        """P(S <= x), at any real x."""
        return batched.checked_answers(self, queries.probability, _input.as_points("x", x), False, log=False)

    def logcdf(self, x: ArrayLike) -> Array:
        """log P(S <= x)."""
        return batched.checked_answers(self, queries.probability, _input.as_points("x", x), False, log=True)

    def sf(self, x: ArrayLike) -> Array:
        """P(S > x), summed from the upper end and not taken as 1 - cdf."""
        return batched.checked_answers(self, queries.probability, _input.as_points("x", x), True, log=False)

    def logsf(self, x: ArrayLike) -> Array:
        """log P(S > x)."""
        return batched.checked_answers(self, queries.probability, _input.as_points("x", x), True, log=True)

    def ppf(self, q: ArrayLike) -> Array:
        """The least possible value x with cdf(x) >= q."""
        return batched.checked_answers(self, queries.quantile, _input.as_levels("q", q), False)

    def isf(self, q: ArrayLike) -> Array:
        """The least possible value x with sf(x) <= q."""
        return batched.checked_answers(self, queries.quantile, _input.as_levels("q", q), True)

    def stop_loss(self, t: ArrayLike) -> Array:
        """E max(S - t, 0), at any real t."""
        return batched.checked_answers(self, queries.excess, _input.as_points("t", t), True)

    def deficit(self, t: ArrayLike) -> Array:
        """E max(t - S, 0), at any real t."""
        return batched.checked_answers(self, queries.excess, _input.as_points("t", t), False)

    def tail_mean(self, level: ArrayLike) -> Array:
        """The mean of the top 1 - `level` of the mass: the expected shortfall. An atom at the edge is split."""
        return batched.checked_answers(self, queries.tail_mean, _input.as_levels("level", level))

    def mean(self) -> Array:
        """The mean."""
        return batched.checked_summary(self, queries.mean)

    def var(self) -> Array:
        """The variance."""
        return batched.checked_summary(self, queries.variance)

    def std(self) -> Array:
        """The standard deviation."""
        return jnp.sqrt(self.var())

    def entropy(self) -> Array:
        """The Shannon entropy, in nats."""
        return batched.checked_summary(self, queries.entropy, bulk=True)

    def support(self) -> tuple[Array, Array]:
        """The least and greatest possible values. An unbounded side gives the last value that a law may take."""
        return batched.of_members(self, queries.support)

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        """Independent draws, of shape `shape + batch_shape`."""
        return batched.sample(self, _input.as_key(key), _input.as_shape(shape))

    def table(self, size: int | None = None) -> "Table":
        """The bulk as explicit masses. It may leave out 1e-16 of the mass, and its errors are absolute.

        `size` fixes the number of cells, as is needed where the law's width is traced. If the bulk does
        not fit, the masses are NaN.
        """
        return _operators().tabulate(self, size)

    def given_sum(self, s: ArrayLike, *, at_least: bool = False) -> "GivenSum":
        """For a sum, or a mixture of sums: the terms given S = s, or given S >= s.

        A condition of probability 0 is an error.

        >>> import jsiirv as js
        >>> given = js.poisson_binomial([4 / 5, 2 / 3, 1 / 2]).given_sum(2)
        >>> [round(7 * share, 3) for share in given.marginals()[:, 1].tolist()]
        [6.0, 5.0, 3.0]
        """
        return _operators().given_sum(self, s, at_least)

    def leave_one_out(self, terms: ArrayLike | None = None) -> "Law":
        """For a sum, or a mixture of sums: the n laws that each lack one term, on a new last batch axis.

        With `counts`, each lacks one copy of a row. `terms` lists the places of the terms to leave out, counted from
        0; by default all. The result is a batch of sums like any other, so a query costs n times as much as here.

        >>> import jsiirv as js
        >>> print(js.poisson_binomial([0.5, 0.25]).leave_one_out().pmf(1))
        [0.25 0.5 ]
        """
        return _operators().leave_one_out(self, terms)

    def __add__(self, other: "Law | ArrayLike") -> "Law":
        """The sum with an independent law, or a shift by an integer."""
        return _operators().add(self, other) if isinstance(other, Law) else _operators().shift(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: "Law | ArrayLike") -> "Law":
        return self + -other if isinstance(other, Law) else _operators().shift(self, other, -1)

    def __rsub__(self, other: ArrayLike) -> "Law":
        return -self + other

    def __mul__(self, factor: int) -> "Law":
        """The law of `factor` times one draw, for a concrete integer."""
        return _operators().scale(self, factor)

    __rmul__ = __mul__

    def __neg__(self) -> "Law":
        return self * -1

    def __mod__(self, modulus: int) -> "Table":
        """The law of the residue in 0..modulus-1, for a concrete modulus."""
        return _operators().modulo(self, modulus)


@kernel()
def tabulated(law: Law) -> Law:
    """`law.tabulated()`, as a compiled call of its own."""
    return law.tabulated()


def as_law(name: str, given: object) -> Law:
    if not isinstance(given, Law):
        remedy = "pass its .law" if hasattr(given, "law") else "build one, for example with js.table"
        raise TypeError(f"{name} must be a law, but is a {type(given).__name__}; {remedy}")
    return given
