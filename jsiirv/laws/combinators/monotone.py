"""What the laws of rising functions of other laws' draws have in common."""

import abc

import jax
from jax import Array

from jsiirv._chunks import MOST_SCRATCH, block_for, map_in_blocks
from jsiirv.laws import linear_runs, summed_tails
from jsiirv.laws.comparing import repeats
from jsiirv.laws.contract import Tails
from jsiirv.laws.families.atoms import Atoms
from jsiirv.laws.forms import LinearPieces, PointMasses
from jsiirv.laws.law import Law
from jsiirv.laws.moments import Moments
from jsiirv.numerics.scaled import Depth


class MonotoneImage(Law):
    """Its tails come straight from those of its parts. This class adds them up, unless the law has a form to use."""

    @abc.abstractmethod
    def member_tails(self, depth: Depth) -> Tails: ...

    def _points_on(self, values: Array) -> PointMasses:
        """The law's form, given sorted values that include every possible one."""
        return PointMasses(values, self.member_mass(values, Depth.FLOAT).only(~repeats(values)).value())

    def _short_form(self) -> PointMasses | LinearPieces | None:
        """A form that is short enough to sum at once. A sum has none of its own, but may list its values."""
        form = self.member_form()
        if isinstance(form, LinearPieces):
            return form if linear_runs.run_count(form) <= MOST_SCRATCH else None
        if isinstance(form, PointMasses):
            return form
        return None if (values := self.member_values()) is None else self._points_on(values)

    def member_moments(self) -> Moments:
        if (form := self._short_form()) is None:
            return summed_tails.moments(self, summed_tails.median(self))
        return Atoms(*form).member_moments() if isinstance(form, PointMasses) else linear_runs.moments(self, form)

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        if (form := self._short_form()) is None:
            return summed_tails.excesses(self, summed_tails.median(self), x)
        if isinstance(form, PointMasses):
            return Atoms(*form).member_excesses(x)
        block = block_for(2 * linear_runs.run_count(form) * self.breadth())
        return map_in_blocks(jax.vmap(lambda point: linear_runs.excesses_at(self, form, point)), x, block)

    def may_refuse(self) -> bool:
        return True
