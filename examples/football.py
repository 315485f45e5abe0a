"""Rate 20 made-up teams from a season's 380 goal differences, as differences of Poisson laws, with NumPyro's NUTS."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import Normal
from numpyro.infer import MCMC, NUTS

import jsiirv as js
from jsiirv.numpyro import LawDistribution

TEAMS, LOG_GOALS, ADVANTAGE = 20, 0.2, 0.25
home, away = np.nonzero(1 - np.eye(TEAMS))


def rates(strength, advantage):
    lead = strength[home] - strength[away]
    return jnp.exp(LOG_GOALS + advantage + lead), jnp.exp(LOG_GOALS - lead)


def model(margins):
    strength = numpyro.sample("strength", Normal(0, 0.3).expand([TEAMS]))
    scored, conceded = rates(strength, numpyro.sample("advantage", Normal(0, 0.3)))
    with numpyro.plate("matches", len(margins)):
        numpyro.sample("margins", LawDistribution(js.poisson(scored) - js.poisson(conceded)), obs=margins)


rng = np.random.default_rng(0)
truth = rng.normal(0, 0.3, TEAMS)
margins = np.subtract(*rng.poisson(np.array(rates(truth, ADVANTAGE))))
sampler = NUTS(model, max_tree_depth=5, init_strategy=numpyro.infer.init_to_median)
chain = MCMC(sampler, num_warmup=100, num_samples=150, progress_bar=False)
chain.run(jax.random.key(0), margins)
draws = chain.get_samples()
print(f"Home advantage: true {ADVANTAGE}, posterior mean {draws['advantage'].mean():.3f}")
print(f"The strengths' correlation with the truth is {np.corrcoef(draws['strength'].mean(axis=0), truth)[0, 1]:.3f}")
