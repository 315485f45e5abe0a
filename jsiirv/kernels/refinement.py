"""The common refinement of two piecewise laws, on whose cells both are constant."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jsiirv.kernels.numerics import as_float, distance, lookup, rank


class Steps(NamedTuple):
    """The mass at x is `heights[j] * residues[x % stride]`, for `edges[j] <= x < edges[j + 1]`."""

    edges: Array
    heights: Array
    residues: Array
    stride: Array


def refine(a: Steps, b: Steps) -> tuple[Array, Array, Array]:
    """For each interval and each residue modulo both strides: a's mass at a point, b's, and how many points.

    The size depends on the pieces and the strides, not on how wide the laws are.
    """
    edges = jnp.sort(jnp.concatenate([a.edges, b.edges]))
    # Any common multiple will do, and the product fills no more of the static size than is there.
    period = a.stride * b.stride
    residue = jnp.arange(len(a.residues) * len(b.residues))[:, None]
    turns, past = jnp.divmod(edges, period)
    gained = (past[1:] > residue).astype(edges.dtype) - (past[:-1] > residue)
    points = jnp.where(residue < period, as_float(distance(turns[1:] + gained, turns[:-1])), 0)

    def mass(law: Steps) -> Array:
        piece = rank(law.edges, edges[:-1], inclusive=True) - 1
        return lookup(law.heights, piece) * law.residues[residue % law.stride]

    return mass(a), mass(b), points
