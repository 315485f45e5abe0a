"""Explicit masses on consecutive integers."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jsiirv import _input, _precision
from jsiirv._pytree import for_kernel, map_batch, pytree
from jsiirv.kernels.numerics import difference, lookup, nan_unless
from jsiirv.laws.base import Law
from jsiirv.laws.cells import Cells


@pytree
class Table(Cells):
    """The law with mass `probs[..., i]` at `offset + i`."""

    probs: Array
    offset: Array

    def _values(self) -> Array:
        return self.offset + jnp.arange(self.probs.shape[-1])

    def _cell(self, x: Array) -> Array:
        # Clipped first, so that a far x cannot overflow.
        return jnp.clip(x, self.offset - 1, self.offset + self.probs.shape[-1]) - self.offset

    def _cells_up_to(self, x: Array) -> Array:
        return jnp.minimum(self._cell(x) + 1, self.probs.shape[-1])

    def _pmf(self, x: Array) -> Array:
        return lookup(self.probs, self._cell(x))

    def _describe(self) -> str:
        return f"{self.probs.shape[-1]} cells"

    def table(self, size: int | None = None) -> "Table":
        return self if size in (None, self.probs.shape[-1]) else super().table(size)


def table(probs: ArrayLike, offset: ArrayLike = 0) -> Table:
    """The law with mass `probs[..., i]` at `offset + i`. The masses must add to 1 within 1e-3.

    >>> import jsiirv as js
    >>> print(js.table([0.25, 0.5, 0.25], offset=-1).cdf(0))
    0.75
    """
    masses = _input.as_distributions("probs", probs)
    first, good = _input.as_integers("offset", offset)
    rule = f"the last cell must not pass {_precision.largest_value()}{_precision.x64_remedy()}"
    good = good & _input.check(
        first <= _precision.largest_value() + 1 - masses.shape[-1], "offset", first, rule
    )
    batch = _input.broadcast_batches(probs=masses.shape[:-1], offset=first.shape)
    masses = _input.poisoned(masses, good[..., None])
    return Table(_input.on_device(masses, batch + masses.shape[-1:]), _input.on_device(first, batch))


def tabulate(law: Law, size: int) -> Table:
    """The bulk of any law on `size` cells."""
    return _tabulate(for_kernel(law), size)


@functools.partial(jax.jit, static_argnums=1)
def _tabulate(law: Law, size: int) -> Table:
    def one(member: Law) -> Table:
        low, high = member._bulk()
        first = jnp.minimum(low, _precision.largest_value() + 1 - size)
        fits = (difference(high, low) < 2 * size) & (high - low < size)
        return Table(nan_unless(fits & member._valid(), member._pmf(first + jnp.arange(size))), first)

    return map_batch(one, (law._tabulated(), law.batch_shape))
