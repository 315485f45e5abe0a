"""The law of cZ + Y, the form that every sum of large variance is close to."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._trees import Shape, broadcast_batch, pytree
from jsiirv._xla.running import running_max
from jsiirv.laws.contract import Tails
from jsiirv.laws.families.table import Table, indexed
from jsiirv.laws.forms import FlatPieces, Form, PointMasses
from jsiirv.laws.law import Law, as_law
from jsiirv.laws.moments import Moments
from jsiirv.laws.ranges import within_range
from jsiirv.numerics.floats import as_float, filled
from jsiirv.numerics.scaled import Depth, Scaled


@pytree
class Lattice(Law):
    """The law of `stride * Z + Y`, with Z from `coarse` and Y on 0..stride-1, independent. `js.lattice` returns one.

    Attributes:
        coarse: the law of Z, of the same batch shape.
        residues: `[..., length]`, the masses of Y. Those from the stride on are 0.
        fine: the law of Y, as a `Table`.
        stride: `[...]`, positive integers.

    Example:
        >>> import jsiirv as js
        >>> law = js.lattice(js.flat([0, 4], [1.0]), [0.5, 0, 0.5])
        >>> print(law.stride, law.coarse.edges)
        3 [0 4]
    """

    coarse: Law
    fine: Table
    stride: Array

    @staticmethod
    def of(coarse: Law, residues: Array, stride: Array) -> Lattice:
        return Lattice(coarse, Table(residues, jnp.zeros_like(stride)), stride)

    @property
    def residues(self) -> Array:
        """The masses of the value modulo the stride, `[..., length]`. Those from the stride on are 0.

        Example:
            >>> import jsiirv as js
            >>> print(js.lattice(js.flat([0, 4], [1.0]), [0.5, 0, 0.5]).residues)
            [0.5 0.  0.5]
        """
        return self.fine.probs

    @property
    def batch_shape(self) -> Shape:
        return self.stride.shape

    def _combined(self, coarse: Array, residue: Array) -> Array:
        """stride * coarse + residue, held at the last value that a law may take."""
        largest = _precision.largest_value()
        most = largest // self.stride + 1
        return jnp.clip(self.stride * jnp.clip(coarse, -most, most) + residue, -largest, largest)

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        coarse, residue = jnp.divmod(x, self.stride)
        if depth:
            return self.coarse.member_mass(coarse, depth).times(self.fine.member_mass(residue, depth))
        return Scaled.plain(self.coarse.member_pmf(coarse) * self.residues[residue])

    def member_tails(self, depth: Depth) -> Tails:
        coarse_tails, fine_tails = self.coarse.member_tails(depth), self.fine.member_tails(depth)

        def tails(x: Array) -> tuple[Scaled, Scaled]:
            coarse, residue = jnp.divmod(x, self.stride)
            # S <= x if Z <= coarse and Y is at most the residue, or if Z <= coarse - 1 and Y is above it.
            shares = Scaled(*map(jnp.stack, zip(*fine_tails(residue), strict=True)))
            sides = jax.tree.map(lambda leaf: leaf.reshape(2, -1), coarse_tails(jnp.concatenate([coarse, coarse - 1])))
            return sides[0].times(shares).total(), sides[1].times(shares).total()

        return tails

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        coarse, residue = jnp.divmod(x, self.stride)
        # Given Y, the excess is the stride times Z's excess at a point within 1 of `coarse`. That is linear between
        # integers, so the mean over Y is a weighted sum of Z's excesses at coarse - 1, coarse and coarse + 1.
        under, over = self.fine.member_excesses(residue)
        shares = jnp.stack([over, self.stride - under - over, under])
        sides = self.coarse.member_excesses(jnp.concatenate([coarse - 1, coarse, coarse + 1]))
        lower, upper = (jnp.sum(shares * side.reshape(3, -1), axis=0) for side in sides)
        return lower, upper

    def member_support(self) -> tuple[Array, Array]:
        low, high = map(self._combined, self.coarse.member_ends(), self.fine.member_ends(), strict=True)
        return low, high

    def member_bulk(self) -> tuple[Array, Array]:
        low, high = map(self._combined, self.coarse.member_bulk(), self.fine.member_ends(), strict=True)
        return low, high

    def member_moments(self) -> Moments:
        coarse, fine = self.coarse.member_moments(), self.fine.member_moments()
        return Moments(
            self._combined(coarse.anchor, fine.anchor),
            self.stride * coarse.shift + fine.shift,
            as_float(self.stride) ** 2 * coarse.variance + fine.variance,
        )

    def member_entropy(self) -> Array:
        return self.coarse.member_entropy() + self.fine.member_entropy()

    def member_form(self) -> Form | None:
        coarse = self.coarse.member_form()
        if isinstance(coarse, FlatPieces) and len(coarse.residues) == 1:
            edges = self._combined(coarse.edges, jnp.zeros_like(self.stride))
            return FlatPieces(edges, coarse.heights, self.residues, self.stride)
        if not isinstance(coarse, PointMasses) or len(coarse.values) * len(self.residues) > _precision.max_cells():
            return None
        values = self._combined(coarse.values[:, None], jnp.minimum(jnp.arange(len(self.residues)), self.stride - 1))
        # The running maximum keeps the copies of a repeated coarse value in order.
        return PointMasses(running_max(values.reshape(-1)), (coarse.masses[:, None] * self.residues).reshape(-1))

    def member_sample(self, key: Array, count: int) -> Array:
        coarse_key, fine_key = jax.random.split(key)
        return self._combined(self.coarse.member_sample(coarse_key, count), self.fine.member_sample(fine_key, count))

    def member_opened(self) -> Lattice:
        residues = filled(self.residues, jnp.arange(len(self.residues)) < self.stride)
        return Lattice.of(self.coarse.member_opened(), residues, self.stride)

    def describe(self) -> str:
        stride = f"stride {self.stride}, " if _input.can_show(self.stride, self.batch_shape) else ""
        return f"{stride}coarse {type(self.coarse).__name__}"


@_input.builder
def lattice(coarse: Law, residues: ArrayLike, stride: ArrayLike | None = None) -> Lattice:
    """The law of cZ + Y, with Z from `coarse` and Y on 0..c-1 with masses `residues`, independent.

    Args:
        coarse: the law of Z, of any kind.
        residues: `[..., length]`, the masses of Y, which may be traced. They must add to 1 within 1e-3, and are divided
            by their sum.
        stride: `[...]`, the integer c, in 1..32768. By default it is the length of `residues`. It may be traced, and
            then `residues` must be padded with zeros to at least that length.

    Returns:
        A `Lattice`, whose batch shape is that of the three arguments, broadcast.

    Raises:
        ValueError: `residues` is not a distribution on 0..c-1, the stride is out of range, the values would not fit the
            integer type, or the batch shapes do not broadcast.
        TypeError: `coarse` is not a law, or `residues` is a pandas object whose labels seem to give other values.

    Example:
        >>> import jsiirv as js
        >>> print(js.lattice(js.flat([0, 4], [1.0]), [0.5, 0, 0.5]).pmf([3, 4, 5]))
        [0.125 0.    0.125]
    """
    coarse = as_law("coarse", coarse)
    _input.check_labels("residues", residues, "give residues.reindex(range(stride), fill_value=0)")
    masses = _input.as_distributions("residues", residues)
    c, good = _input.as_integers("stride", masses.shape[-1] if stride is None else stride)
    batch = _input.broadcast_batches(coarse=coarse.batch_shape, residues=masses.shape[:-1], stride=c.shape)
    most = _precision.MAX_STRIDE
    good = good & _input.check_range(
        "stride", c, 1, most, f"it must lie in 1..{most}: for a longer one use a coarser unit"
    )
    length = masses.shape[-1]
    if _input.is_traced(c):
        good = good & (c <= length)
        c = jnp.where(good, c, 1)
    else:
        length = max(length, int(np.max(jax.device_get(c), initial=1)))
        masses = _input.namespace(masses).pad(masses, [(0, 0)] * (masses.ndim - 1) + [(0, length - masses.shape[-1])])
    rule = "a residue from the stride on must have mass 0"
    used = _input.check((np.arange(length) < c[..., None]) | ~(masses > 0), "residues", masses, rule)
    masses = nan_unless((good & used.all(axis=-1))[..., None], masses)
    coarse = within_range(broadcast_batch(coarse, coarse.batch_shape, batch), c, c - 1)
    return Lattice(coarse, indexed(masses, batch), _input.on_device(c, batch))
