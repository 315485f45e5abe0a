"""A multiple of a law, shifted."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._trees import pytree, static
from jsiirv.laws.combinators.stretched import Stretched
from jsiirv.laws.contract import Tails
from jsiirv.laws.forms import FlatPieces, Form, PointMasses
from jsiirv.laws.law import Law
from jsiirv.laws.moments import Moments
from jsiirv.numerics.runs import count_runs
from jsiirv.numerics.scaled import Depth, Scaled


@pytree
class Affine(Stretched):
    """The law of `offset + factor * X`, for X from `law` and a factor that is not 0."""

    law: Law
    offset: Array
    factor: int = static()

    def _step(self) -> Array:
        return jnp.asarray(abs(self.factor), _precision.int_type())

    def _signed(self, t: Array) -> Array:
        return t if self.factor > 0 else -t

    def _ordered(self, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        return ends if self.factor > 0 else (-ends[1], -ends[0])

    def _inner_mass(self, t: Array, depth: Depth) -> Scaled:
        return self.law.member_mass(self._signed(t), depth)

    def _inner_tails(self, depth: Depth) -> Tails:
        tails = self.law.member_tails(depth)
        return tails if self.factor > 0 else lambda t: tails(-t - 1)[::-1]

    def _inner_excesses(self, t: Array) -> tuple[Array, Array]:
        return self.law.member_excesses(t) if self.factor > 0 else self.law.member_excesses(-t)[::-1]

    def _inner_support(self) -> tuple[Array, Array]:
        return self._ordered(self.law.member_ends())

    def _inner_moments(self) -> Moments:
        anchor, shift, variance = self.law.member_moments()
        return Moments(self._signed(anchor), self._signed(shift), variance)

    def member_bulk(self) -> tuple[Array, Array]:
        low, high = self._ordered(self.law.member_bulk())
        return self._outward(low), self._outward(high)

    def member_form(self) -> Form | None:
        form = self.law.member_form()
        if isinstance(form, PointMasses):
            values = self._outward(self._signed(form.values))
            # Reversed, a repeated value's mass would be on its last copy and not on its first.
            return (
                PointMasses(values, form.masses) if self.factor > 0 else PointMasses(*count_runs(values, form.masses))
            )
        if isinstance(form, FlatPieces) and len(form.residues) * abs(self.factor) <= _precision.MAX_STRIDE:
            return self._stretched_pieces(form)
        return None

    def _stretched_pieces(self, steps: FlatPieces) -> FlatPieces:
        step, stride = self._step(), steps.stride * self._step()
        edges = steps.edges if self.factor > 0 else 1 - steps.edges[::-1]
        quotient, rest = jnp.divmod((jnp.arange(len(steps.residues) * abs(self.factor)) - self.offset) % stride, step)
        residues = jnp.where(rest == 0, steps.residues[self._signed(quotient) % steps.stride], 0)
        return FlatPieces(self._outward(edges), steps.heights[:: 1 if self.factor > 0 else -1], residues, stride)

    def member_values(self) -> Array | None:
        values = self.law.member_values()
        return None if values is None else self._outward(self._signed(values))[:: 1 if self.factor > 0 else -1]

    def listed_range(self) -> tuple[int, int] | None:
        if (ends := self.law.listed_range()) is None or _input.is_traced(self.offset):
            return None
        (low, high), offsets = sorted(self.factor * end for end in ends), np.asarray(self.offset)
        return int(offsets.min()) + low, int(offsets.max()) + high

    def member_sample(self, key: Array, count: int) -> Array:
        return self._outward(self._signed(self.law.member_sample(key, count)))

    def member_entropy(self) -> Array:
        return self.law.member_entropy()

    def describe(self) -> str:
        return f"{self.factor} times a {type(self.law).__name__}, shifted"
