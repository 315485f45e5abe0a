"""The forms in which a law can be listed, and the common refinement on which two piecewise laws can be compared."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._xla.indexing import lookup, rank, tally
from jsiirv._xla.running import running_total
from jsiirv.numerics.floats import as_float, distance
from jsiirv.numerics.scaled import Scaled


class PointMasses(NamedTuple):
    """A law as masses on listed values: a form that `member_form` may return.

    Distances, draws and the entropy then cost time in the number of values, however far apart they are.

    Attributes:
        values: `[n]`, sorted integers that include every possible value.
        masses: `[n]`, their masses. If a value repeats, its first copy has all its mass.
        scaled: the masses again as a `Scaled`, if some are too small for floats; by default None.

    Example:
        >>> import jsiirv as js
        >>> form = js.histogram([7, 7, 7, 1000]).law().member_form()
        >>> type(form).__name__, form.values.tolist(), form.masses.tolist()
        ('PointMasses', [7, 1000], [0.75, 0.25])
    """

    values: Array
    masses: Array
    scaled: Scaled | None = None


class Consecutive(PointMasses):
    """`PointMasses` on values that follow one another with no gap, which some algorithms can use to save work.

    Attributes:
        values: `[n]`, integers that rise in steps of 1.
        masses: `[n]`, their masses, which may be 0.

    Example:
        >>> import jsiirv as js
        >>> js.table([0.25, 0.5, 0.25]).member_form().values.tolist()
        [0, 1, 2]
    """


class FlatPieces(NamedTuple):
    """A law whose mass at x is `heights[j] * residues[x % stride]`, for `edges[j] <= x < edges[j + 1]`.

    `member_form` may return one. The distances between two such laws cost time in their pieces times their strides,
    however wide they are.

    Attributes:
        edges: `[pieces + 1]`, sorted integers. There is no mass outside them.
        heights: `[pieces]`, the factor for each piece.
        residues: `[length]`, the factor for each residue. Its length is at least the stride.
        stride: `[]`, a positive integer, which may be traced.

    Example:
        >>> import jsiirv as js
        >>> form = js.flat([0, 2, 10], [0.5, 0.5]).member_form()
        >>> form.heights.tolist(), form.residues.tolist(), int(form.stride)
        ([0.25, 0.0625], [1.0], 1)
    """

    edges: Array
    heights: Array
    residues: Array
    stride: Array


class LinearPieces(NamedTuple):
    """A law whose mass is linear along each residue of `stride`, from each edge to just below the next.

    `member_form` may return one. It holds no masses: `js.tv` asks the law for those at the ends of each piece, and so
    costs time in the pieces however wide they are.

    Attributes:
        edges: `[pieces + 1]`, integers in any order. There is no mass outside them.
        stride: `[]`, a positive integer, which may be traced.
        longest: a Python integer that is at least the stride, and decides array sizes.

    Example:
        >>> import jax.numpy as jnp, jsiirv as js
        >>> triangle = js.extend.LinearPieces(edges=jnp.array([0, 50, 100]), stride=jnp.array(1), longest=1)
        >>> len(triangle.edges) - 1  # One piece rises, and one falls.
        2
    """

    edges: Array
    stride: Array
    longest: int

    def joined(self, other: LinearPieces) -> LinearPieces:
        """Pieces on which both laws are linear."""
        return LinearPieces(
            jnp.concatenate([self.edges, other.edges]), self.stride * other.stride, self.longest * other.longest
        )


Form = PointMasses | FlatPieces | LinearPieces


def as_lines(form: Form) -> LinearPieces:
    """Every form is linear between some edges."""
    if isinstance(form, PointMasses):
        return LinearPieces(jnp.concatenate([form.values, form.values + 1]), jnp.ones((), form.values.dtype), 1)
    return LinearPieces(form.edges, form.stride, len(form.residues)) if isinstance(form, FlatPieces) else form


def refine_lines(
    edges: Array, period: Array, residues: Array, masses: Callable[[Array], Array]
) -> tuple[Array, Array, Array]:
    """As `refine`, at some residues, for two laws that are linear along each between these sorted edges.

    `masses(x)` gives both laws' masses, as `[2, len(x)]`.

    Each run of one residue between two edges is split where the two lines cross, so that one law is the larger
    throughout each part. The results are each law's mean mass on each part, and the number of points in it.
    """
    step, residue = period.astype(_precision.word_type()), residues[:, None]
    turns, left = jnp.divmod(distance(edges[1:], edges[:-1]), step)
    count = jnp.where(residue < period, turns + (residue < left.astype(period.dtype)), 0)
    ends = edges[:-1] + residue + period * jnp.stack([0 * count, jnp.maximum(count, 1) - 1]).astype(period.dtype)
    first, last = masses(ends.reshape(-1)).reshape(2, *ends.shape).swapaxes(0, 1)
    points = as_float(count)
    gaps = lax.stop_gradient((first[0] - first[1], last[0] - last[1]))
    crosses = jnp.sign(gaps[0]) * jnp.sign(gaps[1]) < 0
    before = jnp.where(crosses, jnp.ceil((points - 1) * (gaps[0] / jnp.where(crosses, gaps[0] - gaps[1], 1))), points)
    middles = jnp.stack([before - 1, before + points - 1]) / 2 / jnp.maximum(points - 1, 1)
    a, b = first[:, None] + (last - first)[:, None] * middles
    return jnp.concatenate(a), jnp.concatenate(b), jnp.concatenate([before, points - before])


def refine(a: FlatPieces, b: FlatPieces) -> tuple[Array, Array, Array, Array]:
    """For each interval and each residue modulo both strides: a's mass at a point, b's, how many points, and the first.

    The size depends on the pieces and the strides, not on how wide the laws are.
    """
    # Both lists of edges are sorted, so they merge without a sort: b's edges go to their ranks, and a's fill the rest.
    size = len(a.edges) + len(b.edges)
    places = rank(a.edges, b.edges, inclusive=True) + jnp.arange(len(b.edges))
    is_b = tally(places, jnp.ones(len(places), jnp.int32), size)
    b_piece = running_total(is_b) - 1
    a_piece = jnp.arange(size, dtype=jnp.int32) - 1 - b_piece
    edges = jnp.where(is_b > 0, b.edges[b_piece], a.edges[a_piece])
    # The period may be any common multiple of the strides. Shapes are static, and must have room for the longest. Equal
    # strides are not multiplied, so that is the product of two different ones.
    period = jnp.where(a.stride == b.stride, a.stride, a.stride * b.stride)
    shorter, longer = sorted([len(a.residues), len(b.residues)])
    residue = jnp.arange(longer * max(min(shorter, longer - 1), 1))[:, None]
    turns, past = jnp.divmod(edges, period)
    gained = (past[1:] > residue).astype(edges.dtype) - (past[:-1] > residue)
    points = jnp.where(residue < period, as_float(distance(turns[1:] + gained, turns[:-1])), 0)

    def mass(law: FlatPieces, piece: Array) -> Array:
        return lookup(law.heights, piece[:-1]) * law.residues[residue % law.stride]

    return mass(a, a_piece), mass(b, b_piece), points, edges[:-1] + (residue - past[:-1]) % period
