"""The law of cZ + Y, the form that every sum of large variance is close to."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jsiirv import _input, _precision
from jsiirv._pytree import Shape, broadcast_batch, pytree
from jsiirv.kernels.numerics import nan_unless, with_value
from jsiirv.kernels.refinement import Steps
from jsiirv.laws.base import Law, Lookup, Moments, as_law
from jsiirv.laws.table import Table


@pytree
class Lattice(Law):
    """The law of `stride * Z + Y`, with Z from `coarse` and Y from `residues`, independent."""

    coarse: Law
    residues: Array
    stride: Array

    @property
    def batch_shape(self) -> Shape:
        return self.stride.shape

    def _fine(self) -> Table:
        return Table(self.residues, jnp.zeros_like(self.stride))

    def _combined(self, coarse: Array, residue: Array) -> Array:
        """stride * coarse + residue, held at the last value that a law may take."""
        largest = _precision.largest_value()
        most = largest // self.stride + 1
        return jnp.clip(self.stride * jnp.clip(coarse, -most, most) + residue, -largest, largest)

    def _pmf(self, x: Array) -> Array:
        coarse, residue = jnp.divmod(x, self.stride)
        return self.coarse._pmf(coarse) * self.residues[residue]

    def _tail(self, upper: bool) -> Lookup:
        coarse_tail, fine_tail = self.coarse._tail(upper), self._fine()._tail(upper)

        def tail(x: Array) -> Array:
            coarse, residue = jnp.divmod(x, self.stride)
            ends = coarse_tail(jnp.concatenate([coarse - 1, coarse])).reshape(2, -1)
            near, far = ends[::-1] if upper else ends
            share = fine_tail(residue)
            total = near + (far - near) * share
            # Rounding must not carry the tail past the start of the next stride.
            return with_value(
                jnp.where(fine_tail(-1 if upper else self.stride) == share, far, jnp.minimum(total, far)),
                total,
            )

        return tail

    def _support(self) -> tuple[Array, Array]:
        low, high = map(self._combined, self.coarse._support(), self._fine()._support())
        return low, high

    def _bulk(self) -> tuple[Array, Array]:
        low, high = map(self._combined, self.coarse._bulk(), self._fine()._support())
        return low, high

    def _moments(self) -> Moments:
        coarse, fine = self.coarse._moments(), self._fine()._moments()
        return Moments(
            self._combined(coarse.anchor, fine.anchor),
            self.stride * coarse.shift + fine.shift,
            self.stride**2 * coarse.variance + fine.variance,
        )

    def _entropy(self) -> Array:
        return self.coarse._entropy() + self._fine()._entropy()

    def _points(self) -> tuple[Array, Array] | None:
        coarse = self.coarse._points()
        if coarse is None or len(coarse[0]) * len(self.residues) > _precision.max_cells():
            return None
        values = self._combined(
            coarse[0][:, None], jnp.minimum(jnp.arange(len(self.residues)), self.stride - 1)
        )
        # The running maximum keeps the copies of a repeated coarse value in order.
        return lax.cummax(values.reshape(-1)), (coarse[1][:, None] * self.residues).reshape(-1)

    def _steps(self) -> Steps | None:
        coarse = self.coarse._steps()
        if coarse is None or len(coarse.residues) > 1:
            return None
        edges = self._combined(coarse.edges, jnp.zeros_like(self.stride))
        return Steps(edges, coarse.heights, self.residues, self.stride)

    def _sample(self, key: Array, shape: Shape) -> Array:
        coarse_key, fine_key = jax.random.split(key)
        return self._combined(self.coarse._sample(coarse_key, shape), self._fine()._sample(fine_key, shape))

    def _tabulated(self) -> Law:
        return dataclasses.replace(self, coarse=self.coarse._tabulated())

    def _describe(self) -> str:
        stride = "" if self.batch_shape or _input.is_traced(self.stride) else f"stride {self.stride}, "
        return f"{stride}coarse {type(self.coarse).__name__}"


def lattice(coarse: Law, residues: ArrayLike, stride: ArrayLike | None = None) -> Lattice:
    """The law of cZ + Y, with Z from `coarse` and Y on 0..c-1 with masses `residues`, independent.

    c is the length of `residues`; or `stride`, which may be traced, with `residues` padded by zeros.

    >>> import jsiirv as js
    >>> print(js.lattice(js.flat([0, 4], [1.0]), [0.5, 0, 0.5]).pmf([3, 4, 5]))
    [0.125 0.    0.125]
    """
    coarse = as_law("coarse", coarse)
    masses = _input.as_distributions("residues", residues)
    c, good = _input.as_integers("stride", masses.shape[-1] if stride is None else stride)
    batch = _input.broadcast_batches(coarse=coarse.batch_shape, residues=masses.shape[:-1], stride=c.shape)
    most = _precision.MAX_STRIDE
    good = good & _input.check_range("stride", c, 1, most, f"it must lie in 1..{most}")
    length = masses.shape[-1]
    if _input.is_traced(c):
        good = good & (c <= length)
        c = jnp.where(good, c, 1)
    else:
        length = max(length, int(c.max(initial=1)))
        masses = _input.namespace(masses).pad(
            masses, [(0, 0)] * (masses.ndim - 1) + [(0, length - masses.shape[-1])]
        )
    rule = "a residue from the stride on must have mass 0"
    used = _input.check((np.arange(length) < c[..., None]) | ~(masses > 0), "residues", masses, rule)
    masses = _input.poisoned(masses, (good & used.all(axis=-1))[..., None])
    coarse = broadcast_batch(coarse, coarse.batch_shape, batch)
    return _within_range(
        Lattice(coarse, _input.on_device(masses, (*batch, length)), _input.on_device(c, batch))
    )


def _within_range(law: Lattice) -> Lattice:
    with jax.ensure_compile_time_eval():
        reach = law.coarse._each(_reach, bulk=True)
        fits = reach < _precision.largest_value() // law.stride
    rule = f"the law would pass {_precision.largest_value()}: use a coarser unit{_precision.x64_remedy()}"
    if _input.is_traced(fits):
        return dataclasses.replace(law, residues=nan_unless(fits[..., None], law.residues))
    _input.check(fits, "stride", law.stride, rule)
    return law


def _reach(law: Law) -> Array:
    low, high = law._bulk()
    return jnp.maximum(-low, high)
