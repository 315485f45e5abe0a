"""Masses on any sorted integers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._input import ArrayLike, Numbers, nan_unless
from jsiirv._programs import kernel
from jsiirv._trees import pytree
from jsiirv._xla.dividing import share
from jsiirv._xla.indexing import lookup, rank
from jsiirv.laws.families.cells import Cells, held_masses
from jsiirv.numerics.floats import filled
from jsiirv.numerics.runs import count_runs
from jsiirv.numerics.scaled import Depth, Scaled


@pytree
class Atoms(Cells):
    """The law with masses `probs[..., i]` on `values[..., i]`. `js.atoms` and `Histogram.law` return one.

    Attributes:
        values: `[..., cells]`, sorted integers, however far apart.
        probs: `[..., cells]`, the masses. If a value repeats, its first copy has all its mass.

    Example:
        >>> import jsiirv as js
        >>> law = js.atoms([1000, -3], [0.25, 0.75])
        >>> print(law.values.tolist(), law.probs)
        [-3, 1000] [0.75 0.25]
    """

    values: Array
    probs: Array
    scaled: Scaled | None = None

    def cell_values(self) -> Array:
        return self.values

    def _cells_up_to(self, x: Array) -> Array:
        return rank(self.values, x, inclusive=True)

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        first = rank(self.values, x, inclusive=False)
        return self._mass_of(first, depth).only(lookup(self.values, first) == x)

    def member_opened(self) -> Atoms:
        is_first = jnp.pad(self.values[1:] > self.values[:-1], (1, 0), constant_values=True)
        return Atoms(self.values, filled(self.probs, is_first))


def checked_atoms(values: ArrayLike, masses: ArrayLike) -> tuple[Numbers, Numbers]:
    """Integers and their masses, of one shape, with the masses divided by their sum. A bad traced member's are NaN."""
    _input.check_aligned(values=values, masses=masses)
    (points, whole), weights = _input.as_integers("values", values), _input.as_floats("masses", masses)
    _input.check_axes("values", points, 1, "[..., atoms]")
    if weights.shape[-1:] != points.shape[-1:] or not points.shape[-1]:
        raise ValueError(f"values has shape {points.shape} and masses {weights.shape}; give one mass for each value")
    _input.broadcast_batches(values=points.shape[:-1], masses=weights.shape[:-1])
    xp = _input.namespace(points, weights)
    finite = _input.check(
        (weights >= 0) & (weights < np.inf), "masses", weights, "it must be finite, and 0 or more", gaps=True
    )
    # Dividing by the largest first keeps the sum from overflowing.
    largest = jax.lax.stop_gradient(weights.max(axis=-1)) if _input.is_traced(weights) else weights.max(axis=-1)
    some = _input.check(largest > 0, "masses", largest, "some value must have mass", verb="is at most")
    weights = weights / nan_unless(some & (finite & whole).all(axis=-1), largest)[..., None]
    total = weights.sum(axis=-1, keepdims=True)
    points, weights = xp.broadcast_arrays(points, weights / total if xp is np else share(weights, total))
    return points, weights


@_input.builder
def atoms(values: ArrayLike, masses: ArrayLike) -> Atoms:
    """The law with these masses on these integers, which may be in any order and however far apart.

    The masses are divided by their sum, so counts and other weights will do. Those of a repeated value add. Queries
    cost time in the number of values, not in their range.

    Args:
        values: `[..., n]`, integers, which may be traced.
        masses: `[..., n]`, finite numbers of 0 or more, which may be traced.

    Returns:
        `Atoms`, whose batch shape is that of the two arguments, broadcast.

    Raises:
        ValueError: a value is not whole, a mass is negative or not finite, all are 0, or the shapes do not match.

    Example:
        >>> import jsiirv as js
        >>> print(js.atoms([10**9, 0, 10**9], [1, 1, 2]).pmf([0, 10**9]))
        [0.25 0.75]
    """
    points, weights = checked_atoms(values, masses)
    points, weights = (_merged if _input.is_off_host(points, weights) else merged_on_host)(points, weights)
    return Atoms(_input.on_device(points), *held_masses(weights, points.shape[:-1]))


@kernel()
def _merged(values: Array, masses: Array) -> tuple[Array, Array]:
    return map_batch_in_chunks(count_runs, (values, masses), values.shape[:-1])


def merged_on_host(values: Any, masses: Any) -> tuple[Numbers, Numbers]:
    """Sorted along the last axis, with all of a repeated value's mass on its first copy."""
    order = np.argsort(values)
    values, masses = (np.take_along_axis(array, order, -1) for array in (values, masses))
    starts, merged = np.flatnonzero(np.diff(values, prepend=values[..., :1] - 1)), np.zeros(masses.shape)
    merged.flat[starts] = np.add.reduceat(masses.ravel(), starts)
    return values, merged
