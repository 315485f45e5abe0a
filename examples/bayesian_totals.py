"""Recover a logistic model of single events from their totals alone, with NumPyro's NUTS."""

import jax
import numpy as np
import numpyro
from numpyro.distributions import Normal
from numpyro.infer import MCMC, NUTS

import jsiirv as js
from jsiirv.numpyro import LawDistribution

TRUTH = {"intercept": -0.5, "slope": 1.2}


def model(features, totals=None):
    intercept, slope = (numpyro.sample(name, Normal(0, 3)) for name in TRUTH)
    law = js.poisson_binomial(logits=intercept + slope * features)
    with numpyro.plate("groups", len(features)):
        numpyro.sample("totals", LawDistribution(law), obs=totals)


rng = np.random.default_rng(0)
features = rng.normal(rng.normal(size=(80, 1)), 1, (80, 8))
totals = (rng.logistic(size=features.shape) < TRUTH["intercept"] + TRUTH["slope"] * features).sum(axis=1)
chain = MCMC(NUTS(model), num_warmup=150, num_samples=300, progress_bar=False)
chain.run(jax.random.key(0), features, totals)
for name, draws in chain.get_samples().items():
    print(f"{name}: true {TRUTH[name]}, posterior mean {draws.mean():.3f}, standard deviation {draws.std():.3f}")
