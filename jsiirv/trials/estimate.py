"""The mean of many trials, with its confidence interval."""

import functools
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._input import ArrayLike, Numbers
from jsiirv._programs import kernel
from jsiirv._trees import pytree
from jsiirv._xla.dividing import share
from jsiirv.numerics.floats import as_float
from jsiirv.numerics.log_masses import binomial_log_mass
from jsiirv.numerics.search import bisect

# The search for a rate stays within this logit of 0, where the rate is still a normal float32.
_LARGEST_LOGIT = 80.0


@pytree
class Estimate:
    """An estimate with a confidence interval, as `js.estimate` and `Trials.success_rate` give.

    Attributes:
        estimate: the estimate, `[...]`.
        low: the lower end of the interval, `[...]`.
        high: the upper end, `[...]`.
        standard_error: the Monte Carlo error of the estimate, `[...]`.

    Example:
        >>> import jax, jsiirv as js
        >>> result = js.Trials(errors=jax.numpy.array([0.1, 0.2, 0.3, 0.4]), status=jax.numpy.zeros(4, int))
        >>> rate = result.success_rate(0.25)
        >>> print(f"{rate.low:.2f} < {rate.estimate:.2f} < {rate.high:.2f}")
        0.07 < 0.50 < 0.93
    """

    estimate: Array
    low: Array
    high: Array
    standard_error: Array | None = None  # None only in what an earlier release stored.

    def __repr__(self) -> str:
        if not _input.can_show(self, self.estimate.shape):
            return f"Estimate(estimate={self.estimate}, low={self.low}, high={self.high})"
        return f"Estimate({self.estimate:.6g}, from {self.low:.6g} to {self.high:.6g})"


def _lower_logit(trials: int, tail: float, successes: Array) -> Array:
    """The logit of the rate at which this many successes or more have probability `tail`.

    The binomial tail is summed, because JAX's incomplete beta function loses its digits at many trials.
    """
    # The rate is below the observed one, so terms over ten standard deviations past `successes` are negligible.
    count = successes + jnp.arange(min(trials + 1, 5 * math.isqrt(trials) + 40))

    def is_too_high(logit: Array) -> Array:
        rates = trials * jax.nn.sigmoid(logit), trials * jax.nn.sigmoid(-logit)
        excess = jnp.where(logit < 0, count - rates[0], rates[1] - (trials - count))
        return jnp.exp(binomial_log_mass(count, jnp.asarray(trials), rates, excess)).sum() > tail

    observed = jnp.log(as_float(successes)) - jnp.log(as_float(trials - successes))
    low, high = jnp.asarray(-_LARGEST_LOGIT, observed.dtype), jnp.clip(observed, -_LARGEST_LOGIT, _LARGEST_LOGIT)
    return jnp.where(successes == 0, -jnp.inf, bisect(is_too_high, low, high)[0])


@_input.builder
def estimate(values: ArrayLike, confidence: float = 0.95, *, axis: int = -1) -> Estimate:
    """The mean of independent trials along the last axis, with its Monte Carlo error and a confidence interval.

    For booleans the interval is exact (Clopper-Pearson). For other numbers it is Student's, from the standard error,
    and is approximate unless they are normal. A NaN or the least integer, as from a failed trial, makes its
    mean NaN.

    Args:
        values: `[..., trials]`, which may be traced.
        confidence: that of the interval, a concrete number strictly between 0 and 1; by default 0.95.
        axis: that of the trials; by default the last. Give 0 for the arrays that `simulate` returns.

    Returns:
        An `Estimate` whose arrays have shape `[...]`.

    Raises:
        ValueError: if there is no trial, or only one that is not a boolean; or if `confidence` is out of range.

    Example:
        >>> import jsiirv as js
        >>> found = js.estimate([1.0, 2.0, 3.0, 6.0])
        >>> print(f"{found.estimate:.2f} +- {found.standard_error:.2f}, from {found.low:.2f} to {found.high:.2f}")
        3.00 +- 1.08, from -0.44 to 6.44
    """
    if hasattr(values, "columns") or isinstance(values, Mapping):
        raise TypeError("values is a data frame or a dict; give one of its columns or entries at a time")
    array, tail = _input.as_numbers("values", values), (1 - _input.as_fraction("confidence", confidence)) / 2
    _input.check_axes("values", array, 1, "[..., trials]")
    array = _input.namespace(array).moveaxis(array, axis, -1)
    if (trials := array.shape[-1]) < (least := 1 if array.dtype == bool else 2):
        raise ValueError(f"values has {trials} along its axis of trials, but needs at least {least}")
    if array.dtype == bool:
        return _of_successes(_input.narrowed(array.sum(axis=-1)), tail, trials)
    xp, floats = _input.namespace(array), _input.as_floats("values", array)
    if array.dtype == _precision.int_type():
        floats = xp.where(array == _precision.bad_integer(), np.nan, floats)
    mean, low, high, error = mean_and_interval(floats, tail)
    # The ends are moved out by a rounding, so that the float type cannot shrink a narrow interval to nothing.
    rounding = xp.where(error > 0, _precision.epsilon() * abs(mean), 0)
    return Estimate(*map(_input.on_device, (mean, low - rounding, high + rounding, error)))


def mean_and_interval(values: Numbers, tail: float) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    """The fields of an `Estimate`, in the precision of `values`."""
    xp, trials = _input.namespace(values), values.shape[-1]
    # The spread of infinite values is NaN.
    with np.errstate(invalid="ignore"):
        mean, error = xp.mean(values, axis=-1), xp.std(values, axis=-1, ddof=1) / math.sqrt(trials)
    reach = _student_quantile(trials - 1, tail) * error
    return mean, mean - reach, mean + reach, error


@functools.lru_cache(maxsize=256)
def _student_quantile(freedom: int, tail: float) -> float:
    """The t that is exceeded with probability `tail`.

    With t = sqrt(freedom) * tan(angle), the angle's density is in proportion to cos(angle)**(freedom - 1).
    """
    nodes, weights = np.polynomial.legendre.leggauss(64)
    # Beyond 12 standard deviations there is no mass to speak of.
    end = min(math.pi / 2, 12 / math.sqrt(freedom))

    def beyond(angle: float) -> float:
        return float((end - angle) * weights @ np.cos(angle + (end - angle) * (nodes + 1) / 2) ** (freedom - 1))

    low, high, wanted = 0.0, end, 2 * tail * beyond(0)
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if beyond(middle) > wanted else (low, middle)
    return math.sqrt(freedom) * math.tan(middle)


@kernel(2)
def _of_successes(successes: Array, tail: float, trials: int) -> Estimate:
    lower_logit = jnp.vectorize(functools.partial(_lower_logit, trials, tail))
    below, above = lower_logit(jnp.stack([successes, trials - successes]))
    low, high = jax.nn.sigmoid(below), jax.nn.sigmoid(-above)
    rate = share(as_float(successes), as_float(trials))
    return Estimate(rate, low, high, jnp.sqrt(rate * as_float(trials - successes)) / trials)
