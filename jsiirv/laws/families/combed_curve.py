"""A curve on a lattice whose size grows with its pieces plus its stride, and not with their product."""

import jax.numpy as jnp
from jax import Array

from jsiirv._trees import pytree
from jsiirv.laws.families.curve import Lines


@pytree
class CombedCurve(Lines):
    """The line of piece j and residue r has the mass `heights[j] * (shapes[j] @ teeth[r])**2` and the tilt `slopes[j]`.

    The square lets the residues differ a little in shape, and keeps every mass from being negative.
    """

    edges: Array
    heights: Array  # [pieces]
    slopes: Array  # [pieces]
    shapes: Array  # [pieces, terms]: a few functions of the piece, of which the first is 1.
    teeth: Array  # [residues, terms]: each residue's coefficients of those. The first is about the root of its share.
    stride: Array

    @property
    def masses(self) -> Array:
        return self.heights[:, None] * jnp.matmul(self.shapes, self.teeth.T, precision="highest") ** 2

    @property
    def tilts(self) -> Array:
        return jnp.broadcast_to(self.slopes[:, None], (len(self.slopes), len(self.teeth)))

    def _line(self, piece: Array, residue: Array) -> tuple[Array, Array]:
        root = sum(shape[piece] * tooth[residue] for shape, tooth in zip(self.shapes.T, self.teeth.T, strict=True))
        return self.heights[piece] * root**2, self.slopes[piece]

    def breadth(self) -> int:
        return self.teeth.shape[-2]
