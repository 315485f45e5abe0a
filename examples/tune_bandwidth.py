"""Tune a kernel smoother's bandwidth by gradient descent on its expected error."""

import jax
import jax.numpy as jnp

import jsiirv as js

TARGET = js.poisson_binomial([0.5], counts=[400])
SAMPLES, STEPS = 1000, 40
GRID = jnp.arange(140, 261)


def error(log_bandwidth, key):
    def smoother(key, data):
        bumps = jnp.exp(-(((GRID[:, None] - data.values) / jnp.exp(log_bandwidth)) ** 2) / 2)
        masses = jnp.sum(bumps * data.counts, axis=1)
        return js.table(masses / masses.sum(), GRID[0])

    return js.expected_error(key, TARGET, smoother, samples=SAMPLES, trials=200)


def descend(log_bandwidth, key):
    value, slope = jax.value_and_grad(error)(log_bandwidth, key)
    return log_bandwidth - 0.3 * slope / value, value


found, errors = jax.lax.scan(descend, jnp.log(0.5), jax.random.split(jax.random.key(0), STEPS))
print(f"Mean error: {errors[0]:.4f} at bandwidth 0.5, and {errors[-1]:.4f} at the tuned bandwidth {jnp.exp(found):.2f}")
print(f"The normal reference rule, for squared error, gives {1.06 * TARGET.std() * SAMPLES**-0.2:.2f}")
