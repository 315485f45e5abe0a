"""A law's mean and variance, held so that a large mean loses no digit."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jsiirv.numerics.floats import as_float, difference


class Moments(NamedTuple):
    """A law's mean and variance, as `member_moments` returns them. The mean is `anchor + shift`.

    One float would lose the last digits of a large mean, and with them any distance from it.

    Attributes:
        anchor: `[]`, an integer near the mean.
        shift: `[]`, the mean less `anchor`: a float that is small enough to be accurate.
        variance: `[]`, the variance.

    Example:
        >>> import jsiirv as js
        >>> print(*js.table([0.25, 0.5, 0.25]).member_moments())
        1 0.0 0.5
    """

    anchor: Array
    shift: Array
    variance: Array

    def mean(self) -> Array:
        """The mean as one float.

        Returns:
            `anchor + shift`, rounded to the float type.

        Example:
            >>> import jax.numpy as jnp, jsiirv as js
            >>> moments = js.extend.Moments(anchor=jnp.array(10), shift=jnp.array(0.25), variance=jnp.array(4.0))
            >>> print(moments.mean())
            10.25
        """
        return as_float(self.anchor) + self.shift


def weighted_moments(weights: Array, parts: Moments) -> Moments:
    """The moments of a mixture of parts."""
    anchor = parts.anchor[jnp.argmax(weights)]
    means = difference(parts.anchor, anchor) + parts.shift
    shift = jnp.sum(weights * means)
    return Moments(anchor, shift, jnp.sum(weights * (parts.variance + (means - shift) ** 2)))
