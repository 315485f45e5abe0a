"""The price of a reinsurance layer on a made-up year of 100 claims, each of up to 10,000 units."""

import jax
import numpy as np

import jsiirv as js

ATTACHMENT, LIMIT = 40_000, 20_000

# Pareto claims, capped at the policy's limit.
exceeds = (1 + np.arange(10_000) / 300) ** -2.2
claim = js.table(-np.diff(exceeds, append=0), offset=1)


def price(rate):
    claims = js.compound(js.poisson(rate), claim)
    return claims.stop_loss(ATTACHMENT) - claims.stop_loss(ATTACHMENT + LIMIT)


claims = js.compound(js.poisson(100.0), claim)
layer = (claims - ATTACHMENT).clip(0, LIMIT)
hit, exhausted = layer.sf([0, LIMIT - 1])
print(f"Expected claims {claims.mean():.0f}")
print(f"The layer is hit with probability {hit:.4f}, and exhausted with probability {exhausted:.2e}")
print(f"Its expected loss is {layer.mean():.2f}")
value, slope = jax.jit(jax.value_and_grad(price))(100.0)
print(f"By stop losses it is {value:.2f}, and each further claim a year adds {slope:.2f}")
