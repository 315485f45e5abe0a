"""A made-up credit portfolio with one Gaussian factor: its expected shortfall, and each name's share of it."""

import jax
import numpy as np
from jax.scipy.special import ndtr, ndtri

import jsiirv as js

NAMES, CORRELATION, LEVEL = 100, 0.2, 0.999

rng = np.random.default_rng(0)
exposure = rng.integers(1, 21, NAMES)
default_rate = rng.uniform(0.002, 0.03, NAMES)

# Given the factor, the names default independently. Gauss-Hermite nodes stand for its values.
factor, weights = np.polynomial.hermite_e.hermegauss(32)
given_factor = ndtr((ndtri(default_rate) - np.sqrt(CORRELATION) * factor[:, None]) / np.sqrt(1 - CORRELATION))
loss = js.mixture(weights / weights.sum(), js.poisson_binomial(given_factor, weights=exposure))

value_at_risk, shortfall = int(loss.ppf(LEVEL)), loss.tail_mean(LEVEL)
print(f"Expected loss {loss.mean():.2f}; value at risk {value_at_risk}; expected shortfall {shortfall:.1f}")
print(f"The factor, given a loss of {value_at_risk}: {loss.posterior(value_at_risk) @ factor:.2f} on average")

# The worst 1 - LEVEL of outcomes are all those from the value at risk up, less part of the atom at it.
from_there = loss.sf(value_at_risk - 1) / (1 - LEVEL)
in_tail, at_edge = (loss.given_sum(value_at_risk, at_least=flag).marginals()[:, 1] for flag in (True, False))
shares = jax.device_get(exposure * (from_there * in_tail - (from_there - 1) * at_edge))
print(f"The names' shares add to {shares.sum():.1f}. The largest:")
for name in np.argsort(-shares)[:5]:
    print(
        f"  name {name:2}: exposure {exposure[name]:2}, default rate {default_rate[name]:.3f}, share {shares[name]:.2f}"
    )
