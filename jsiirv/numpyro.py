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
        return _Support(*self.law.support())

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.law.sample(key, sample_shape)

    def log_prob(self, value: ArrayLike) -> Array:
        result = self.law.logpmf(value)
        if self._validate_args and not is_traced(result):
            # This only warns: a value outside the support has a log of -inf already.
            self._validate_sample(np.asarray(value))
        return result

    def cdf(self, value: ArrayLike) -> Array:
        return self.law.cdf(value)

    def icdf(self, q: ArrayLike) -> Array:
        return self.law.ppf(q)

    def entropy(self) -> Array:
        return self.law.entropy()

    @property
    def mean(self) -> Array:
        return self.law.mean()

    @property
    def variance(self) -> Array:
        return self.law.var()


@promote_batch_shape.register(LawDistribution)
def _with_scanned_axis(distribution: LawDistribution) -> LawDistribution:
    """NumPyro's `scan` stacks the law's arrays along a new first axis, and then asks for the batch shape to match."""
    promoted = copy.copy(distribution)
    promoted._batch_shape = distribution.law.batch_shape
    return promoted
