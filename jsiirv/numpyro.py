"""Any law as a NumPyro distribution. It needs the extra `jsiirv[numpyro]`."""

import copy

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape

from jsiirv._input import ArrayLike, is_traced
from jsiirv.laws.law import Law, as_law

__all__ = ["LawDistribution"]


class _Support(constraints.integer_interval):
    def feasible_like(self, prototype: ArrayLike) -> Array:
        """The value that stands in for a masked one. NumPyro's method cannot broadcast it to a batch of bounds."""
        return jnp.broadcast_arrays(self.lower_bound, jnp.asarray(prototype))[0]


class LawDistribution(Distribution):
    """A law, with its batch shape, for `numpyro.sample`. An impossible value has a `log_prob` of -inf.

    `log_prob` is differentiable in the law's parameters. The distribution cannot be enumerated, so under NUTS its site
    must be observed.

    Args:
        law: any law, concrete or traced.
        validate_args: whether `log_prob` warns of a concrete value outside the support. By default NumPyro's global
            setting decides.

    Raises:
        TypeError: if `law` is not a law.

    Example:
        >>> import jsiirv as js
        >>> print(f"{js.numpyro.LawDistribution(js.table([0.5, 0.5])).log_prob(1):.3f}")
        -0.693
    """

    pytree_data_fields = ("law",)
    # NumPyro calls draws differentiable if they are so in every listed parameter, and this class lists none.
    has_rsample = False

    def __init__(self, law: Law, *, validate_args: bool | None = None) -> None:
        self.law = as_law("law", law)
        super().__init__(law.batch_shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        """The law's support, as a NumPyro constraint to an interval of integers.

        Example:
            >>> import jsiirv as js
            >>> coin = js.numpyro.LawDistribution(js.table([0.5, 0.5]))
            >>> print(coin.support.lower_bound, coin.support.upper_bound)
            0 1
        """
        return _Support(*self.law.support())

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Independent draws, as `law.sample` gives them.

        Args:
            key: a random key.
            sample_shape: the concrete shape of the draws; by default one for each member.

        Returns:
            Integers, `[*sample_shape, *batch_shape]`.

        Example:
            >>> import jax, jsiirv as js
            >>> coin = js.numpyro.LawDistribution(js.table([0.5, 0.5]))
            >>> coin.sample(jax.random.key(0), (3,)).shape
            (3,)
        """
        return self.law.sample(key, sample_shape)

    def log_prob(self, value: ArrayLike) -> Array:
        """The log of the mass at `value`, as `law.logpmf` gives it.

        Args:
            value: `[...]`, which broadcasts against the batch shape.

        Returns:
            The logs, with the broadcast shape; -inf for an impossible value.

        Example:
            >>> import jsiirv as js
            >>> coin = js.numpyro.LawDistribution(js.table([0.5, 0.5]))
            >>> print(f"{coin.log_prob(1):.3f}")
            -0.693
        """
        result = self.law.logpmf(value)
        if self._validate_args and not is_traced(result):
            # This only warns: a value outside the support has a log of -inf already.
            self._validate_sample(np.asarray(value))
        return result

    def cdf(self, value: ArrayLike) -> Array:
        """The probability of `value` or less, as `law.cdf` gives it.

        Args:
            value: `[...]`, which broadcasts against the batch shape.

        Returns:
            The probabilities, with the broadcast shape.

        Example:
            >>> import jsiirv as js
            >>> coin = js.numpyro.LawDistribution(js.table([0.5, 0.5]))
            >>> print(coin.cdf(0))
            0.5
        """
        return self.law.cdf(value)

    def icdf(self, q: ArrayLike) -> Array:
        """The least value whose `cdf` reaches `q`, as `law.ppf` gives it.

        Args:
            q: levels in 0..1, `[...]`, which broadcast against the batch shape.

        Returns:
            Integers, with the broadcast shape.

        Example:
            >>> import jsiirv as js
            >>> coin = js.numpyro.LawDistribution(js.table([0.5, 0.5]))
            >>> print(coin.icdf(0.75))
            1
        """
        return self.law.ppf(q)

    def entropy(self) -> Array:
        """The entropy in nats, as `law.entropy` gives it.

        Returns:
            An array with the batch shape.

        Example:
            >>> import jsiirv as js
            >>> coin = js.numpyro.LawDistribution(js.table([0.5, 0.5]))
            >>> print(f"{coin.entropy():.3f}")
            0.693
        """
        return self.law.entropy()

    @property
    def mean(self) -> Array:
        """The law's mean, with the batch shape.

        Example:
            >>> import jsiirv as js
            >>> coin = js.numpyro.LawDistribution(js.table([0.5, 0.5]))
            >>> print(coin.mean)
            0.5
        """
        return self.law.mean()

    @property
    def variance(self) -> Array:
        """The law's variance, with the batch shape.

        Example:
            >>> import jsiirv as js
            >>> coin = js.numpyro.LawDistribution(js.table([0.5, 0.5]))
            >>> print(coin.variance)
            0.25
        """
        return self.law.var()


@promote_batch_shape.register(LawDistribution)
def _with_scanned_axis(distribution: LawDistribution) -> LawDistribution:
    """NumPyro's `scan` stacks the law's arrays along a new first axis, and then asks for the batch shape to match."""
    promoted = copy.copy(distribution)
    promoted._batch_shape = distribution.law.batch_shape
    return promoted
