"""A law with some mass on every possible value, of which a fit holds a little so that no new sample is impossible."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv._xla.dividing import normalised
from jsiirv.histogram import Histogram
from jsiirv.laws.families.curve import edges_at
from jsiirv.laws.families.flat import Flat
from jsiirv.laws.families.table import Table
from jsiirv.learners.order_statistics import OrderStatistics
from jsiirv.numerics.floats import as_float, distance
from jsiirv.numerics.scaled import Scaled

# Beyond the samples, its pieces end at these multiples of the tail's scale, and then at the bound.
_ENDS = (1, 2, 4, 8, 16, 1024)
# The logs of their masses, relative to that of the piece that holds the samples. The last two are below what a table
# keeps, and the last is so light that even at the end of the integers it does not move the variance.
_LOG_MASSES = (-2.0, -2.7, -3.5, -6.0, -12.0, -38.0, -110.0)
# The floor is flat out to an outlier that is up to this far from the curve's samples. A wider one would be slow to sum.
_FARTHEST = 2.0**16


def floor_law(data: Histogram, ends: Array, scales: Array, low: Array, high: Array) -> Flat:
    """Flat over the samples, and falling from there to `low` and to `high`. `ends` and `scales` are the curve's."""
    (least, most), one = OrderStatistics.of(data).ends(), jnp.ones_like(low)
    reach = edges_at(ends, jnp.array([-_FARTHEST, _FARTHEST]), one)
    first, end = jnp.maximum(least, reach[0]), jnp.minimum(most + 1, reach[1])
    # Heaped samples may end in a crowd, with rarer values well beyond it. So the tails reach at least as far again.
    scales = jnp.maximum(scales, as_float(distance(end, first)) / _ENDS[-2])
    steps = jnp.ceil(scales[:, None]) * np.array(_ENDS)
    outer = [edges_at(first, -steps[0, ::-1], one), jnp.stack([first, end]), edges_at(end, steps[1], one)]
    edges = jnp.concatenate([low[None], jnp.clip(jnp.concatenate(outer), low, high + 1), high[None] + 1])
    widths = as_float(distance(edges[1:], edges[:-1]))
    # A piece that a bound cuts short keeps its height.
    whole = jnp.diff(steps, axis=1, prepend=0)
    kept = jnp.minimum(widths / jnp.concatenate([one[None], whole[0, ::-1], one[None], whole[1], one[None]]), 1)
    logs = as_float(np.array([*_LOG_MASSES[::-1], 0, *_LOG_MASSES]))
    masses = kept * jnp.exp(logs)
    return Flat(edges, Table(normalised(masses), jnp.zeros_like(first), Scaled(kept, logs - jnp.log(masses.sum()))))
