"""Train a classifier on made-up data without labels: each bag of items tells only how many are positive."""

import jax
import jax.numpy as jnp
import numpy as np

import jsiirv as js

BAGS, ITEMS, FEATURES, STEPS = 400, 16, 5, 300

rng = np.random.default_rng(0)
true_weights = np.array([2.0, -1.5, 1.0, 0.0, 3.0])
features = rng.normal(size=(BAGS, ITEMS, FEATURES))
labels = features @ true_weights + rng.logistic(size=(BAGS, ITEMS)) > 0
positives = labels.sum(axis=1)


@jax.jit
@jax.value_and_grad
def loss(weights):
    return -js.poisson_binomial(logits=jnp.sum(features * weights, axis=-1)).logpmf(positives).mean()


weights = jnp.zeros(FEATURES)
for _ in range(STEPS):
    value, gradient = loss(weights)
    weights -= gradient

print(f"Loss {value:.3f}; learnt weights {np.round(np.asarray(weights, float), 1)}; true weights {true_weights}")
print(f"Accuracy on the hidden labels: {np.mean((features @ np.asarray(weights) > 0) == labels):.3f}")
print(f"With the true weights:         {np.mean((features @ true_weights > 0) == labels):.3f}")
