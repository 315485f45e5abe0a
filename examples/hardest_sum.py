"""Find, by gradient ascent, the sum of 6 terms on 0..3 that is hardest for the histogram."""

import jax
import jax.numpy as jnp
import numpy as np

import jsiirv as js

STEPS = 200


def error(logits, key):
    return js.expected_error(key, js.siirv(logits=logits), js.learners.Empirical(), samples=500, trials=256)


@jax.jit
def ascend(logits, key):
    value, slope = jax.value_and_grad(error)(logits, key)
    return logits + 0.2 * slope / jnp.linalg.norm(slope), value


logits = jnp.asarray(np.random.default_rng(0).normal(np.array([2, 0, -1, -2]), 0.5, (6, 4)))
logits, errors = jax.lax.scan(ascend, logits, jax.random.split(jax.random.key(0), STEPS))
print(f"Mean error at the start: {errors[0]:.4f}")
print(f"Mean error at the end: {errors[-20:].mean():.4f}")
print(f"No law on 19 values can pass about {np.sqrt(18 / (2 * np.pi * 500)):.4f}")
print("The terms' probabilities:", np.asarray(jax.nn.softmax(logits)).round(2), sep="\n")
