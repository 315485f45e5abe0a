"""Any law as a NumPyro distribution. It needs the extra `jsiirv[numpyro]`."""

from typing import Any

from jax import Array
from numpyro.distributions import Distribution, constraints

from jsiirv._input import ArrayLike
from jsiirv.laws.base import Law, as_law

__all__ = ["LawDistribution"]


class LawDistribution(Distribution):
    """A law, with its batch shape, for `numpyro.sample`. An impossible value has a `log_prob` of -inf.

    >>> import jsiirv as js
    >>> print(f"{js.numpyro.LawDistribution(js.table([0.5, 0.5])).log_prob(1):.3f}")
    -0.693
    """

    pytree_data_fields = ("law",)

    def __init__(self, law: Law, *, validate_args: bool | None = None) -> None:
        self.law = as_law("law", law)
        super().__init__(law.batch_shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(*self.law.support())

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.law.sample(key, sample_shape)

    def log_prob(self, value: ArrayLike) -> Array:
        return self.law.logpmf(value)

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
