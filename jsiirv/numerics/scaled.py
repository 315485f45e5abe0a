"""Probabilities too small for a float, held so that even a probability of 0 keeps its derivatives."""

import enum
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _devices, _precision
from jsiirv._xla.dividing import is_zero
from jsiirv.numerics.floats import safe_log

# A mantissa below this is moved into the scale before a product, in which it could underflow.
_SMALL = 2.0**-20
# A little below the log of the least positive float64, which is -744.4.
_LOG_OF_LEAST_LEVEL = -760.0


class Depth(enum.IntEnum):
    """How small an answer must still be accurate. Below that it may be given as 0.

    A law's `member_mass` and `member_tails` are told the depth, so that they can skip work that only tiny answers need.

    Attributes:
        FLOAT: until the float type underflows. This is what `pmf`, `cdf` and `sf` need.
        LEVEL: as small as the level of a quantile can be, that is, until a float64 underflows.
        LOG: however small. This is what `logpmf`, `logcdf` and `logsf` need.

    Example:
        >>> from jsiirv.extend import Depth
        >>> Depth.FLOAT < Depth.LEVEL < Depth.LOG
        True
    """

    FLOAT = 0
    LEVEL = 1
    LOG = 2

    def floor(self) -> float:
        """The log of the least answer that must be accurate.

        Returns:
            A Python float. For `FLOAT` it depends on the precision.

        Example:
            >>> from jsiirv.extend import Depth
            >>> Depth.LOG.floor()
            -inf
        """
        return (math.log(jnp.finfo(_precision.float_type()).tiny), _LOG_OF_LEAST_LEVEL, -math.inf)[self]


class Quantity(enum.IntEnum):
    """What is asked at a point. The number is how many times the masses must be summed to give it."""

    MASS = 0
    TAILS = 1
    EXCESSES = 2


def bounded_exp(x: Array) -> Array:
    """exp, held below infinity, so that a mass of 0 times it is still 0."""
    return jnp.exp(jnp.minimum(x, math.floor(math.log(jnp.finfo(_precision.float_type()).max))))


@jax.custom_jvp
def _log(mantissa: Array) -> Array:
    return jnp.log(mantissa)


@_log.defjvp
@_devices.in_own_settings
def _log_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The log's derivatives divide by powers of the mantissa, which overflows if it is tiny. So it is balanced first.
    slope = jax.jvp(lambda mantissa: safe_log(Scaled.plain(mantissa).balanced().mantissa), primals, tangents)[1]
    return _log(*primals), slope


class Scaled(NamedTuple):
    """Numbers `mantissa * exp(scale)`, for probabilities too small for a float.

    The mantissa carries every derivative, and the scale none. So unlike a log, this keeps the derivatives of a
    probability of 0. The operators `+`, `*` and `[]` are those of a tuple; use `plus`, `times` and `take`.

    Attributes:
        mantissa: floats of any shape, not negative.
        scale: finite floats of the same shape.

    Example:
        >>> import jax.numpy as jnp
        >>> from jsiirv.extend import Scaled
        >>> tiny = Scaled.from_log(jnp.array([-1000.0, -2000.0]))
        >>> print(tiny.times(tiny).log())
        [-2000. -4000.]
    """

    mantissa: Array
    scale: Array

    @staticmethod
    def plain(value: Array) -> Scaled:
        """Ordinary floats, with a scale of 0.

        Args:
            value: floats of any shape.

        Returns:
            A `Scaled` of the same shape.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> print(Scaled.plain(jnp.array([0.25, 0.5])).scale)
            [0. 0.]
        """
        return Scaled(value, jnp.zeros_like(value))

    @staticmethod
    def from_log(log: Array) -> Scaled:
        """The numbers that have these logs.

        Args:
            log: floats of any shape. -inf gives a 0 that has no derivative.

        Returns:
            A `Scaled` of the same shape.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> print(Scaled.from_log(jnp.array([0.0, -jnp.inf])).value())
            [1. 0.]
        """
        finite = jnp.where(log == -jnp.inf, 0, log)
        scale = lax.stop_gradient(finite)
        return Scaled(jnp.where(log == -jnp.inf, 0, jnp.exp(finite - scale)), scale)

    @staticmethod
    def where(condition: Array, a: Scaled, b: Scaled) -> Scaled:
        """`a` where the condition holds, and `b` elsewhere.

        Args:
            condition: booleans. All three arguments broadcast.
            a: the numbers to take where it is true.
            b: the numbers to take where it is false.

        Returns:
            A `Scaled` of the broadcast shape.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> x = Scaled.plain(jnp.array([0.25, 0.5]))
            >>> print(Scaled.where(jnp.array([True, False]), x, x.times(x)).value())
            [0.25 0.25]
        """
        return Scaled(jnp.where(condition, a.mantissa, b.mantissa), jnp.where(condition, a.scale, b.scale))

    @staticmethod
    def stack(parts: Sequence[Scaled]) -> Scaled:
        """Join numbers along a new first axis.

        Args:
            parts: numbers that broadcast to one shape `[...]`.

        Returns:
            A `Scaled` of shape `[len(parts), ...]`.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> x = Scaled.plain(jnp.array([0.25, 0.5]))
            >>> Scaled.stack([x, x, x]).mantissa.shape
            (3, 2)
        """
        return Scaled(*(jnp.stack(jnp.broadcast_arrays(*leaves)) for leaves in zip(*parts, strict=True)))

    def reshape(self, *shape: int) -> Scaled:
        """The same numbers in another shape.

        Args:
            shape: the length of each axis, one of which may be -1. Concrete.

        Returns:
            A `Scaled` of that shape.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> x = Scaled.plain(jnp.array([0.25, 0.5]))
            >>> x.reshape(-1, 1).mantissa.shape
            (2, 1)
        """
        return Scaled(self.mantissa.reshape(shape), self.scale.reshape(shape))

    def value(self) -> Array:
        """The numbers as ordinary floats, which may underflow to 0.

        Returns:
            Floats of the same shape.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> print(Scaled.from_log(jnp.array([0.0, -1000.0])).value())
            [1. 0.]
        """
        return self.mantissa * bounded_exp(lax.stop_gradient(self.scale))

    def log(self) -> Array:
        """The natural logs, which do not underflow.

        Returns:
            Floats of the same shape, with -inf for 0.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> print(Scaled.from_log(jnp.array([0.0, -1000.0])).log().tolist())
            [0.0, -1000.0]
        """
        return _log(self.mantissa) + lax.stop_gradient(self.scale)

    def balanced(self) -> Scaled:
        """The same numbers, with mantissas that may be multiplied or inverted without underflow.

        Returns:
            A `Scaled` of the same shape.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> print(Scaled.plain(jnp.array([0.25, 2.0**-100])).balanced().mantissa)
            [0.25 1.  ]
        """
        is_small = (self.mantissa > 0) & (self.mantissa < _SMALL)
        small = lax.stop_gradient(jnp.where(is_small & ~is_zero(self.mantissa), self.mantissa, 1))
        return Scaled(self.mantissa * (1 / small), self.scale + jnp.log(small))

    def times(self, other: Scaled) -> Scaled:
        """The products, entry by entry.

        Args:
            other: numbers that broadcast against these.

        Returns:
            A `Scaled` of the broadcast shape.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> x = Scaled.from_log(jnp.array([-1000.0, -2000.0]))
            >>> print(x.times(x).log())
            [-2000. -4000.]
        """
        a, b = self.balanced(), other.balanced()
        return Scaled(a.mantissa * b.mantissa, a.scale + b.scale)

    def plus(self, other: Scaled) -> Scaled:
        """The sums, entry by entry.

        Args:
            other: numbers that broadcast against these.

        Returns:
            A `Scaled` of the broadcast shape.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> x = Scaled.plain(jnp.array([0.25, 0.5]))
            >>> print(x.plus(x).value())
            [0.5 1. ]
        """
        return Scaled.stack([self, other]).total()

    def running_total(self) -> Scaled:
        """The sums up to each entry of a vector.

        It takes log2(n) passes, each of which doubles how far back the sums reach.

        Returns:
            A `Scaled` of the same shape `[n]`.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> x = Scaled.plain(jnp.array([0.25, 0.5]))
            >>> print(x.running_total().value())
            [0.25 0.75]
        """
        place = jnp.arange(len(self.mantissa))

        def double(sums: Scaled, reach: Array) -> tuple[Scaled, None]:
            return sums.plus(sums.take(jnp.maximum(place - reach, 0)).only(place >= reach)), None

        return lax.scan(double, self, 2 ** jnp.arange((len(place) - 1).bit_length()))[0]

    def total(self) -> Scaled:
        """The sum along the first axis.

        Returns:
            A `Scaled` of shape `[...]`, from one of shape `[n, ...]`.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> x = Scaled.plain(jnp.array([0.25, 0.5]))
            >>> print(x.total().value())
            0.75
        """
        mantissas, scale = self.aligned()
        return Scaled(mantissas.sum(axis=0), scale)

    def aligned(self) -> tuple[Array, Array]:
        """Put the numbers along the first axis on one scale, so that their mantissas can be added or compared.

        The scale is the largest among the numbers that are not 0, or among all if all are 0.

        Returns:
            The mantissas `[n, ...]`, and their scale `[...]`.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> x = Scaled.from_log(jnp.array([-1000.0, -2000.0]))
            >>> print(*x.aligned())
            [1. 0.] -1000.0
        """
        present, scales = self.mantissa != 0, lax.stop_gradient(self.scale)
        common = scales.max(axis=0, where=present | ~present.any(axis=0), initial=-jnp.inf)
        return self.on_scale(common), common

    def on_scale(self, scale: Array) -> Array:
        """The mantissas that these numbers have on another scale.

        Args:
            scale: floats that broadcast against these numbers.

        Returns:
            Floats of the broadcast shape.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> x = Scaled.from_log(jnp.array([-1000.0, -2000.0]))
            >>> print(x.on_scale(jnp.array(-1000.0)))
            [1. 0.]
        """
        return self.mantissa * bounded_exp(lax.stop_gradient(self.scale - scale))

    def take(self, index: Any) -> Scaled:
        """Index the numbers as an array.

        Args:
            index: anything that indexes a JAX array, such as an integer, a slice, an array or a tuple of them.

        Returns:
            A `Scaled` of the shape that the index gives.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> x = Scaled.plain(jnp.array([0.25, 0.5]))
            >>> print(x.take(1).value())
            0.5
        """
        return Scaled(self.mantissa[index], self.scale[index])

    def only(self, kept: Array) -> Scaled:
        """These numbers where `kept`, and elsewhere a 0 that has no derivative.

        Args:
            kept: booleans that broadcast against these numbers.

        Returns:
            A `Scaled` of the broadcast shape.

        Example:
            >>> import jax.numpy as jnp
            >>> from jsiirv.extend import Scaled
            >>> x = Scaled.plain(jnp.array([0.25, 0.5]))
            >>> print(x.only(jnp.array([True, False])).value())
            [0.25 0.  ]
        """
        return Scaled(jnp.where(kept, self.mantissa, 0), jnp.where(kept, self.scale, 0))


def scaled_product(log: Array, *factors: Array) -> Scaled:
    """exp(log) times plain factors. A large product goes into the scale, so that `value` does not underflow early."""
    mantissa, scale = functools.reduce(Scaled.times, map(Scaled.plain, factors), Scaled.from_log(log))
    size = lax.stop_gradient(jnp.maximum(mantissa, 1))
    return Scaled(mantissa * (1 / size), scale + jnp.log(size))
