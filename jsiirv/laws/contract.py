"""What a kind of law must say of itself, and what it may."""

import abc
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _input, _precision
from jsiirv._trees import Shape, is_own, map_batch
from jsiirv._xla.indexing import add_up
from jsiirv.laws import defaults
from jsiirv.laws.forms import FlatPieces, Form, PointMasses, refine
from jsiirv.laws.moments import Moments
from jsiirv.numerics.floats import as_float, as_value, entropy_terms
from jsiirv.numerics.scaled import Depth, Quantity, Scaled
from jsiirv.numerics.streaming import sum_over
from jsiirv.random import alias

Tails = Callable[[Array], tuple[Scaled, Scaled]]


class Contract(abc.ABC):
    """A law writes `member_log_mass` and `member_support`. The rest has defaults, which it may override for speed.

    A method named `member_` answers for one member of a batch, and is called inside a compiled program with the batch
    axes taken off. Its `x` is a vector of integers. The other methods speak of the whole batch.
    """

    def member_log_mass(self, x: Array) -> Array:
        """log P(S = x), for x within the support. A law that overrides `member_mass` need not write this."""
        if type(self).member_mass is not Contract.member_mass:
            return self.member_mass(x, Depth.LOG).log()
        raise NotImplementedError(f"{type(self).__name__} must define member_log_mass(self, x)")

    @abc.abstractmethod
    def member_support(self) -> tuple[Array | float, Array | float]:
        """The least and greatest possible value. An unbounded side is infinite."""

    @property
    def batch_shape(self) -> Shape:
        """The leading axes, along which independent laws lie. Every array of the law begins with them."""
        fields = (field for field in jax.tree.leaves(self, self._is_part) if field is not self)
        shapes = {field.batch_shape if self._is_part(field) else np.shape(field) for field in fields} or {()}
        if len(shapes) > 1:
            raise TypeError(
                f"the parameters of {type(self).__name__} have the shapes {sorted(shapes)}; broadcast them to one "
                "shape, or if some are vectors, define its batch_shape"
            )
        return shapes.pop()

    def describe(self) -> str:
        """A few words for the repr."""
        if not _input.can_show(self, self.batch_shape):
            return "..."
        fields = (field for name, field in vars(self).items() if name[0] != "_")
        return ", ".join(
            f"{field:.6g}" if isinstance(field, Array) and not field.ndim else str(field) for field in fields
        )

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        """P(S = x) at any integers. Unlike a log, this can keep the derivative of a mass of 0."""
        low, high = self.member_ends()
        logs = as_float(self.member_log_mass(jnp.clip(x, low, high)))
        return Scaled.from_log(logs).only((x >= low) & (x <= high))

    def member_tails(self, depth: Depth) -> Tails:
        """P(S <= x) and P(S > x), each to relative accuracy, as a function of x that is cheap to call again."""
        return defaults.both_sides(self, Quantity.TAILS, depth)

    def member_tails_are_monotone(self, depth: Depth) -> Array | bool:
        """Whether that holds even after rounding. If not, the answers to one call are put in order."""
        return False

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        """E max(x - S, 0) and E max(S - x, 0), each to relative accuracy."""
        lower, upper = defaults.both_sides(self, Quantity.EXCESSES, Depth.FLOAT)(x)
        return lower.value(), upper.value()

    def member_moments(self) -> Moments:
        """The mean and the variance."""
        return defaults.moments(self)

    def member_bulk(self) -> tuple[Array, Array]:
        """The ends of a range that leaves out at most 1e-16 of the mass."""
        return defaults.bulk(self)

    def member_form(self) -> Form | None:
        """The law as masses on points, or as pieces, if it has such a form. Distances and draws then use that."""
        return None

    def member_values(self) -> Array | None:
        """Sorted values that include every possible one, if there are few enough to list."""
        return form.values if (form := points_of(self)) else None

    def member_rough(self) -> tuple[Contract, Contract] | None:
        """For a law whose queries cost far more than its table: that table, and one of bounds on its cells' errors.

        A mixture starts from these, and asks only the components whose errors could move its answer.
        """
        return None

    def member_prepared(self) -> Contract:
        """The same law, holding the costly work that several of its queries would share."""
        return self

    def member_rules_out(self, x: Array) -> Array:
        """True where x's residue alone shows it to be impossible."""
        return jnp.zeros(x.shape, bool)

    def member_sample(self, key: Array, count: int) -> Array:
        """That many independent draws. With one key, more draws must extend fewer."""
        if form := points_of(self):
            return form.values[alias.sample_cells(key, form.masses, count)]
        return defaults.sample(self, key, count)

    def member_entropy(self) -> Array:
        """In nats."""
        if form := points_of(self):
            return entropy_terms(form.masses).sum()
        return sum_over(
            lambda law, x, weight: jnp.sum(weight * entropy_terms(law.member_pmf(x))), self, *self.member_bulk()
        )

    def member_residues(self, modulus: int) -> Array:
        """The masses of S modulo `modulus`."""

        def binned(x: Array, masses: Array) -> Array:
            return add_up(x % modulus, masses, modulus)

        law = self.tabulated()
        if isinstance(form := law.member_form(), PointMasses):
            return binned(form.values, form.masses)
        if (
            isinstance(form, FlatPieces)
            and 2 * len(form.edges) * len(form.residues) * modulus <= _precision.max_cells()
        ):
            masses, _, counts, _ = refine(form, form._replace(residues=jnp.ones(modulus), stride=jnp.asarray(modulus)))
            return binned(jnp.arange(len(masses)), jnp.sum(masses * counts, axis=1))
        return sum_over(lambda law, x, weight: binned(x, weight * law.member_pmf(x)), law, *law.member_bulk())

    def member_opened(self) -> Self:
        """A law that also has mass on the values that have none here, but would gain some from a small change.

        The derivative of a mass of 0 need not be 0, and this law says where to look for such values.
        """
        return self.with_parts(lambda part: map_batch(lambda member: member.member_opened(), (part, part.batch_shape)))

    # What follows is derived from the methods above and from the law's fields, and is seldom overridden.

    def member_pmf(self, x: Array) -> Array:
        """P(S = x) as floats."""
        return self.member_mass(x, Depth.FLOAT).value()

    def member_ends(self) -> tuple[Array, Array]:
        """`member_support` as integers, in which the last value that a law may take stands for infinity."""
        low, high = map(as_value, self.member_support())
        return low, high

    def member_is_valid(self) -> Array:
        """False if a parameter is NaN, which is how bad traced input is marked."""
        floats = [leaf for leaf in jax.tree.leaves(self) if jnp.issubdtype(jnp.result_type(leaf), jnp.floating)]
        # XLA adds floats several times faster than it searches booleans.
        return ~jnp.isnan(sum(jnp.sum(abs(lax.stop_gradient(leaf))) for leaf in floats))

    def _is_part(self, node: object) -> bool:
        return node is not self and isinstance(node, Contract)

    def parts(self) -> list[Contract]:
        """The laws among this one's fields. A part may have batch axes of its own, after this law's."""
        return list(filter(self._is_part, jax.tree.leaves(self, self._is_part)))

    def with_parts(self, change: Callable[[Any], Contract]) -> Self:
        """The same law, made of `change(part)` for each of its parts."""
        return jax.tree.map(lambda node: change(node) if self._is_part(node) else node, self, is_leaf=self._is_part)

    def holds_sum(self) -> bool:
        """Whether a part is a sum, whose every query is costly and whose table is cheap."""
        return any(part.holds_sum() for part in self.parts())

    def has_quick_table(self) -> bool:
        """Whether it is a sum whose table takes so little time that making it twice does no harm."""
        return False

    def hasty(self) -> Self:
        """The same law, but it compiles far sooner, and marks as bad the few answers that need a slower route."""
        return self

    def tabulated(self) -> Contract:
        """With every sum in it replaced by its table, for work on the bulk."""
        return self.with_parts(lambda part: part.tabulated()) if self.holds_sum() else self

    def as_one_batch(self) -> Any:
        """The law itself; or for sums of unequal lengths, all of them padded to the longest."""
        return self

    def snug(self) -> Self:
        """The same law with less padding, where the time that this saves is worth a program of its own."""
        return self.with_parts(lambda part: part.snug()) if self.holds_sum() else self

    def may_refuse(self) -> bool:
        """Whether a query can be too costly to answer, so that a plain call must look for NaN in its result."""
        return not is_own(self) or self.holds_sum() or any(part.may_refuse() for part in self.parts())

    def breadth(self) -> int:
        """How many entries of scratch memory each point of a query takes."""
        own_axes = len(self.batch_shape)
        return max(1, sum(math.prod(part.batch_shape[own_axes:]) * part.breadth() for part in self.parts()))

    def listed_range(self) -> tuple[int, int] | None:
        """The least and greatest value of the whole batch, if they are known even when the law is traced."""
        return None


def points_of(law: Contract) -> PointMasses | None:
    """One member's form, if that is masses on points."""
    return form if isinstance(form := law.member_form(), PointMasses) else None
