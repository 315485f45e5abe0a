"""A made-up credit portfolio with one Gaussian factor: its expected shortfall, and each name's share of it."""

import jax
import numpy as np
from jax.scipy.special import ndtr, ndtri

import jsiirv as js

NAMES, CORRELATION, LEVEL = 5000, 0.15, 0.999

rng = np.random.default_rng(0)
exposure = rng.integers(1, 51, NAMES)
exposure[:5] *= 100
default_rate = rng.uniform(0.001, 0.02, NAMES)

# Given the factor, the names default independently. Gauss-Hermite nodes stand for its values.
factor, weights = np.polynomial.hermite_e.hermegauss(38)
given_factor = ndtr((ndtri(default_rate) - np.sqrt(CORRELATION) * factor[:, None]) / np.sqrt(1 - CORRELATION))
loss = js.mixture(weights / weights.sum(), js.poisson_binomial(given_factor, weights=exposure))

value_at_risk = int(loss.ppf(LEVEL))
print(f"Expected loss {loss.mean():.0f}; value at risk {value_at_risk}; expected shortfall {loss.tail_mean(LEVEL):.0f}")

# Each name's mean loss, given a total loss of the value at risk or more.
shares = jax.device_get(exposure * loss.given_sum(value_at_risk, at_least=True).marginals()[:, 1])
print(f"The names' shares add to {shares.sum():.0f}. The largest:")
for name in np.argsort(-shares)[:5]:
    print(f"  name {name}: exposure {exposure[name]}, default rate {default_rate[name]:.3f}, share {shares[name]:.1f}")
