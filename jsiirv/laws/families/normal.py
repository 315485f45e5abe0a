"""The normal law rounded to the nearest integer."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import log_ndtr, ndtri
from jax.scipy.stats import norm

from jsiirv import _input, _precision
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._trees import Shape, pytree
from jsiirv._xla.fusion import cpu_barrier
from jsiirv.laws.contract import Tails
from jsiirv.laws.law import Law
from jsiirv.laws.moments import Moments
from jsiirv.numerics.floats import as_float, difference, entropy_terms
from jsiirv.numerics.scaled import Depth, Scaled
from jsiirv.numerics.sides import both_excesses, both_tails
from jsiirv.random.stream import Stream, word_bits

# Beyond this many standard deviations the mass is negligible.
_REACH = 8.4
# From this standard deviation on, rounding adds 1/12 to the variance and changes nothing else.
_SMOOTH = 8
# A cell is narrow if the log of the density changes by less than this across it. Short series are then accurate.
_NARROW = 0.25


def _upper_tail(z: Array) -> Array:
    return lax.erfc(z / jnp.sqrt(2)) / 2


def _is_narrow(width: Array, z: Array) -> Array:
    """For a cell of this width that lies `z` from the mean, both in standard deviations."""
    return width * jnp.maximum(z, 1) < _NARROW


def is_steep(variance: Array) -> Array:
    """Whether a limit law's tail changes from one integer to the next by far more than its rounding."""
    return variance < (1024 * _precision.epsilon()) ** -2


@pytree
class DiscretizedNormal(Law):
    """A normal variable of mean `centre + shift`, rounded. `js.discretized_normal` returns one.

    `centre` is whole, so a large mean stays exact.

    Attributes:
        centre: `[...]`, the integer nearest to the mean before rounding.
        shift: `[...]`, the rest of that mean, in -0.5..0.5.
        variance: `[...]`, the variance before rounding. `var()` gives that of the law itself.

    Example:
        >>> import jsiirv as js
        >>> law = js.discretized_normal(2.75, 4)
        >>> print(law.centre, law.shift, law.variance)
        3 -0.25 4.0
    """

    centre: Array
    shift: Array
    variance: Array

    @property
    def batch_shape(self) -> Shape:
        return self.centre.shape

    def _spread(self) -> Array:
        """The standard deviation; 1 if the variance is 0, a case that each method answers separately."""
        return jnp.sqrt(jnp.where(self.variance > 0, self.variance, 1))

    def member_mass(self, x: Array, depth: Depth) -> Scaled:
        width = 1 / self._spread()
        signed = (difference(x, self.centre) - self.shift) * width
        z = jnp.where(signed < 0, -signed, signed)
        # A mass is the difference of two tails, which loses its digits if the cell is narrow. There the density's
        # Taylor series is integrated instead, which gives Hermite polynomials in z.
        narrow = _is_narrow(width, z)
        h, u = jnp.where(narrow, width, 0) ** 2, jnp.where(narrow, z * width, 0) ** 2
        series = (u - h) / 24 + (u**2 - 6 * u * h + 3 * h**2) / 1920
        series += (u**3 - 15 * u**2 * h + 45 * u * h**2 - 15 * h**3) / 322560
        if not depth:
            mass = width * norm.pdf(z) * (1 + series)
            # The tails cost several times as much, and a wide law seldom needs them.
            mass = lax.cond(
                _is_narrow(width, z.max()),
                lambda: mass,
                lambda: jnp.where(narrow, mass, _upper_tail(z - width / 2) - _upper_tail(z + width / 2)),
            )
            return Scaled.plain(jnp.where(self.variance > 0, mass, x == self.centre))
        by_series = jnp.log(width) - (z**2 + jnp.log(2 * jnp.pi)) / 2 + jnp.log1p(series)
        near, far = log_ndtr(width / 2 - z), log_ndtr(-width / 2 - z)
        # Far out, the two logs are so large that their difference is lost to rounding. The log of the tail falls at a
        # rate of at least z, so `z * width` is a lower bound that can take its place.
        fall = jnp.where(narrow, 1, jnp.where(near - far > z * width, near - far, z * width))
        log = jnp.where(narrow, by_series, near + jnp.log(-jnp.expm1(-fall)))
        return Scaled.from_log(jnp.where(self.variance > 0, log, jnp.where(x == self.centre, 0, -jnp.inf)))

    def member_tails(self, depth: Depth) -> Tails:
        def tails(x: Array) -> tuple[Scaled, Scaled]:
            z = (difference(x, self.centre) + (0.5 - self.shift)) / self._spread()
            outward = jnp.where(z > 0, z, -z)
            tail = Scaled.from_log(log_ndtr(-outward)) if depth else Scaled.plain(_upper_tail(outward))
            lower, upper = both_tails(
                jnp.where(self.variance > 0, z > 0, x >= self.centre), tail.only(self.variance > 0)
            )
            # XLA would not see that these scales are all 0, and would take their exponentials.
            return (lower, upper) if depth else (Scaled.plain(lower.mantissa), Scaled.plain(upper.mantissa))

        return tails

    def member_tails_are_monotone(self, depth: Depth) -> Array | bool:
        return not depth and is_steep(self.variance)

    def member_excesses(self, x: Array) -> tuple[Array, Array]:
        def outward(upper: Array) -> Array:
            # The excess is the sum of the tails beyond x. Where they fall fast they are added one by one, and
            # elsewhere the Euler-Maclaurin formula gives their sum.
            width, steps = 1 / self._spread(), difference(x, self.centre)
            z = jnp.where(upper, 1, -1) * (steps - self.shift) * width
            beyond = (jnp.arange(20 * _SMOOTH) + 0.5) * width
            direct = map_batch_in_chunks(lambda z: _upper_tail(z + beyond).sum(), (z,), z.shape)
            near = jnp.clip(z, -1, 40)
            series = -width / 24 + 7 * width**3 * (near**2 - 1) / 5760
            series -= 31 * width**5 * (near**4 - 6 * near**2 + 3) / 967680
            smooth = norm.pdf(near) * (1 / width + series) - near * _upper_tail(near) / width
            excess = jnp.where(_is_narrow(width, z), jnp.maximum(smooth, 0), direct)
            return jnp.where(self.variance > 0, excess, 0)

        return both_excesses(self.member_moments(), x, outward)

    def member_support(self) -> tuple[Array, Array]:
        end = _precision.largest_value()
        return jnp.where(self.variance > 0, -end, self.centre), jnp.where(self.variance > 0, end, self.centre)

    def member_bulk(self) -> tuple[Array, Array]:
        reach = jnp.where(self.variance > 0, jnp.ceil(_REACH * self._spread()), 0).astype(self.centre.dtype)
        return self.centre - reach, self.centre + reach

    def _near_centre(self) -> tuple[Array, Array]:
        steps = jnp.arange(-9 * _SMOOTH, 9 * _SMOOTH + 1)
        return steps, self.member_pmf(self.centre + steps)

    def member_moments(self) -> Moments:
        steps, masses = self._near_centre()
        shift = jnp.sum(masses * steps)
        smooth = self.variance >= _SMOOTH**2
        variance = jnp.where(smooth, self.variance + 1 / 12, jnp.sum(masses * (steps - shift) ** 2))
        return Moments(self.centre, jnp.where(smooth, self.shift, shift), variance)

    def member_entropy(self) -> Array:
        smooth = jnp.log(2 * jnp.pi * jnp.e * (self.variance + 1 / 12)) / 2
        return jnp.where(self.variance >= _SMOOTH**2, smooth, entropy_terms(self._near_centre()[1]).sum())

    def member_sample(self, key: Array, count: int) -> Array:
        stream = Stream.of(key)
        # The top bit of `spare` gives the sign of a draw, and its low bits the blur below.
        spare = stream.at(0).filling((count,)).words().astype(self.centre.dtype)
        size = stream.at(1).filling((count,)).uniform()
        normal = cpu_barrier(ndtri(cpu_barrier(size / 2)))
        # Floats skip integers once the spread is large. A uniform integer on 0..blur fills the gaps, and with its
        # variance taken from the normal part it changes the law by less than a rounding.
        gaps = jnp.maximum(2 * self._spread() * _precision.epsilon() ** 0.25, 1).astype(self.centre.dtype)
        blur = (1 << word_bits() - 1 - lax.clz(gaps)) - 1
        spread = jnp.sqrt(self.variance - as_float(blur) * (as_float(blur) + 2) / 12)
        middle = self.shift + jnp.where(blur > 0, 0.0, 0.5)
        step = jnp.where(self.variance > 0, jnp.floor(middle + spread * jnp.where(spare < 0, normal, -normal)), 0)
        return self.centre + step.astype(blur.dtype) + (spare & blur) - (blur >> 1)

    def describe(self) -> str:
        if not _input.can_show(self, self.batch_shape):
            return "mean, variance"
        return f"mean {int(self.centre) + round(float(self.shift), 6):.15g}, variance {float(self.variance):.6g}"


def centred_moments(mean: ArrayLike, variance: ArrayLike) -> tuple[Array, Array, Array]:
    """The checked parameters of a limit law: the integer nearest the mean, the rest of it, and the variance."""
    point = _input.as_points("mean", mean)
    size = _input.as_floats("variance", variance)
    batch = _input.broadcast_batches(mean=point.floor.shape, variance=size.shape)
    xp = _input.namespace(point, size)
    good = _input.check((size >= 0) & (size < xp.inf), "variance", size, "it must be finite, and 0 or more")
    approximate = _input.as_floats("mean", mean)
    largest = _precision.largest_value()
    rule = f"the mean, give or take 10 standard deviations, must lie within {largest} of 0{_precision.x64_remedy()}"
    # The mean is also checked alone, since an empty batch of variances would hide it.
    for reach in abs(approximate), abs(approximate) + 10 * xp.sqrt(size):
        good = good & _input.check(reach < float(largest), "mean", approximate, rule)
    up = point.fraction >= 0.5
    parts = point.floor + up, nan_unless(good, point.fraction - up), nan_unless(good, size)
    centre, shift, spread = (_input.on_device(part, batch) for part in parts)
    return centre, shift, spread


@_input.builder
def discretized_normal(mean: ArrayLike, variance: ArrayLike) -> DiscretizedNormal:
    """A normal variable of this mean and variance, rounded to the nearest integer. Variance 0 is an atom.

    The arguments are the moments before rounding, which adds about 1/12 to a variance that is not small.

    Args:
        mean: `[...]`, any real number. It may be traced.
        variance: `[...]`, finite and 0 or more. It may be traced.

    Returns:
        A `DiscretizedNormal`, whose batch shape is that of the two arguments, broadcast.

    Raises:
        ValueError: the variance is negative or not finite, the mean give or take 10 standard deviations does not fit
            the integer type, or the shapes do not broadcast.

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.discretized_normal(0, 1).pmf(0):.4f}")
        0.3829
    """
    return DiscretizedNormal(*centred_moments(mean, variance))
