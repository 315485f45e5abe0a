"""A tuning-free estimator of a unimodal law."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv._xla.fusion import cpu_barrier
from jsiirv.histogram import Histogram
from jsiirv.learners.base import Fit, Learner
from jsiirv.learners.monotone import falling_edges, mirrored
from jsiirv.learners.order_statistics import OrderStatistics, flattened, packed
from jsiirv.numerics.floats import as_float, distance
from jsiirv.status import Status


def _plateau(data: Histogram) -> tuple[Array, Array]:
    """The ends of the interval whose density is surely highest: that with the best lower confidence bound."""
    cells, seen = len(data.counts), jnp.sum(data.counts > 0)
    ordered = OrderStatistics.of(packed(data))
    values, before = ordered.values, ordered.before
    # In nats. It grows with the number of intervals, since all their bounds must hold together.
    doubt, total = jnp.log(as_float(seen)) + 1, as_float(data.counts.sum())
    # A few samples may lie very close by chance, so an interval must hold about sqrt(total) of them. Flattening so
    # many costs no more than the noise does. Taking off 1.5 lets the interval of all the samples always qualify.
    fewest = jnp.minimum(jnp.sqrt(total) + 3, total) - 1.5

    lasts = values[jnp.minimum(jnp.arange(cells), seen - 1)]
    ahead = [jnp.pad(part, (0, cells), mode="edge") for part in (lasts, before[1:])]

    def bounds_of_length(length: Array) -> Array:
        # XLA's CPU back end does not vectorise a loop that contains a dynamic slice, so the barrier keeps it apart.
        last, up_to = cpu_barrier([lax.dynamic_slice_in_dim(part, length - 1, cells) for part in ahead])
        # The interval was chosen to start at a sample, so that sample is not counted. The floor keeps the log finite.
        count = jnp.maximum(as_float(up_to - before[:-1] - 1), 1e-3)
        density, share = count / (as_float(distance(last, values)) + 1), doubt / count
        bound = jnp.log(density) - jnp.sqrt(2 * share) - share
        return jnp.where((jnp.arange(cells) < seen) & (count >= fewest), bound, -jnp.inf)

    lengths = jnp.minimum(2 ** jnp.arange((cells - 1).bit_length() + 1), cells)
    length = lengths[jnp.argmax(lax.map(lambda length: bounds_of_length(length).max(), lengths))]
    first = jnp.argmax(bounds_of_length(length))
    return values[first], ahead[0][first + length - 1]


@dataclasses.dataclass(frozen=True)
class Unimodal(Learner):
    """A law that rises and then falls. It has nothing to tune.

    The most likely such law puts a spike on some sample when the data are sparse. This one first finds the
    interval whose density is surely highest, keeps that flat, and is Grenander's estimator on each side of it.
    With enough samples the interval shrinks to the mode. Its cost follows the distinct samples, not the range.

    Example:
        >>> import jsiirv as js
        >>> fit = js.learn(js.histogram(range(5), [100, 500, 100, 200, 100]), js.learners.Unimodal())
        >>> print(fit.law.pmf(range(5)))
        [0.1  0.5  0.15 0.15 0.1 ]
    """

    fits_a_shape = True

    def fit_histogram(self, key: Array, data: Histogram) -> Fit:
        low, high = _plateau(data)
        sides = jax.tree.map(lambda *pair: jnp.stack(pair), mirrored(data), data)
        (left, right), _ = jax.vmap(falling_edges)(sides, jnp.stack([-high, low]), jnp.stack([1 - low, high + 1]))
        # Each side's first piece covers the plateau, and the two become one. It is no lower than the lower of
        # them, so at most one neighbour can stand above it.
        left, right = (jnp.maximum(side, side.min(where=side > side[0], initial=side[-1])) for side in (left, right))
        law = flattened(data, jnp.concatenate([1 - left[:0:-1], right[1:]]))
        widths = distance(law.edges[1:], law.edges[:-1])
        top = jnp.argmax(law.masses / jnp.maximum(as_float(widths), 1))
        mode = law.edges[top] + ((widths[top] - 1) >> 1).astype(low.dtype)
        return Fit(law, jnp.asarray(Status.OK), parameters={"mode": mode})
