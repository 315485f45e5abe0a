"""The outcome of a run of trials, and its success rate."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv._input import ArrayLike, nan_unless
from jsiirv._programs import kernel
from jsiirv._trees import pytree
from jsiirv._xla.dividing import share
from jsiirv.numerics.floats import as_float
from jsiirv.numerics.log_masses import binomial_log_mass
from jsiirv.numerics.search import bisect
from jsiirv.status import Status

# The search for a rate stays within this logit of 0, where the rate is still a normal float32.
_LARGEST_LOGIT = 80.0


@pytree
class Estimate:
    """An estimate with a confidence interval, as `Trials.success_rate` gives.

    Attributes:
        estimate: the estimate, `[...]`.
        low: the lower end of the interval, `[...]`.
        high: the upper end, `[...]`.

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

    def __repr__(self) -> str:
        if not _input.can_show(self, self.estimate.shape):
            return f"Estimate(estimate={self.estimate}, low={self.low}, high={self.high})"
        return f"Estimate({self.estimate:.6g}, from {self.low:.6g} to {self.high:.6g})"


@pytree
class Trials:
    """The error and the status of each trial, from `run_trials` or from one cell of a sweep.

    Attributes:
        errors: `[..., trials]`, after the target's batch axes. An error is NaN where the status is not `OK`.
        status: codes of `js.Status`, `[..., trials]`.

    Example:
        >>> import jax, jsiirv as js
        >>> key, coin, learner = jax.random.key(0), js.table([0.5, 0.5]), js.learners.Empirical()
        >>> result = js.run_trials(key, coin, learner, samples=10_000, trials=100)
        >>> print(result.errors.shape, (result.status == js.Status.OK).all())
        (100,) True
    """

    errors: Array
    status: Array

    def success_rate(self, eps: ArrayLike, *, confidence: float = 0.95) -> Estimate:
        """The share of trials with an error of at most `eps`, and its exact (Clopper-Pearson) interval.

        A trial whose status is not `OK` counts as a failure.

        Args:
            eps: the largest error that counts as a success, `[...]`. It broadcasts against the targets' batch axes.
            confidence: that of the interval, a concrete number strictly between 0 and 1; by default 0.95.

        Returns:
            An `Estimate` whose arrays have the broadcast shape.

        Raises:
            ValueError: if `eps` is NaN or does not broadcast, or `confidence` is out of range.

        Example:
            >>> import jax, jsiirv as js
            >>> result = js.Trials(errors=jax.numpy.array([0.1, 0.2, 0.3, 0.4]), status=jax.numpy.zeros(4, int))
            >>> print(result.success_rate([0.25, 0.35]).estimate)
            [0.5  0.75]
        """
        bound = _input.as_floats("eps", eps)
        _input.check(bound == bound, "eps", bound, "it must be a number")
        _input.broadcast_batches(eps=bound.shape, trials=self.errors.shape[:-1])
        return _success_rate(self, _input.narrowed(bound), (1 - _input.as_fraction("confidence", confidence)) / 2)

    def __repr__(self) -> str:
        if not _input.can_show(self, self.errors.shape[:-1]):
            return f"Trials({self.errors.shape[-1]:,} trials, batch {self.errors.shape[:-1]})"
        good = np.asarray(self.status) == Status.OK
        mean = f"mean error {np.asarray(self.errors)[good].mean():.4g}, " if good.any() else ""
        return f"Trials({len(good):,} trials, {mean}{np.count_nonzero(~good):,} failed)"


@kernel()
def _success_rate(result: Trials, eps: Array, tail: float) -> Estimate:
    trials = result.errors.shape[-1]
    successes = jnp.sum((result.status == Status.OK) & (result.errors <= eps[..., None]), axis=-1)
    lower_logit = jnp.vectorize(functools.partial(_lower_logit, trials, tail))
    low, high = jax.nn.sigmoid(lower_logit(successes)), jax.nn.sigmoid(-lower_logit(trials - successes))
    return Estimate(*nan_unless(~jnp.isnan(eps), jnp.stack([share(as_float(successes), as_float(trials)), low, high])))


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
