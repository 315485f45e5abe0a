"""Validate your own estimator against ours: errors on the same draws, and the samples that it needs."""

import jax
import jax.numpy as jnp

import jsiirv as js


def normal_fit(key, data):
    shares = data.counts / data.total
    mean = jnp.sum(shares * data.values)
    return js.discretized_normal(mean, jnp.sum(shares * (data.values - mean) ** 2))


key = jax.random.key(0)
targets = {"binomial": js.poisson_binomial([0.5], counts=[200]), "Figure 1": js.theory.figure_1()}
learners = {"normal fit": normal_fit, "Auto": js.learners.Auto()}
print(js.sweep(key, targets, learners, samples=[100, 1000, 10_000], trials=500))
needed = js.sample_complexity(key, targets["binomial"], normal_fit, eps=0.02, delta=0.1)
print(f"For an error of 0.02 on the binomial, 9 times in 10, the normal fit needs {needed}")
