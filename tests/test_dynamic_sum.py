"""The sum of traced length, against the same sum written out."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jsiirv.numerics.dynamic_sum import dynamic_sum


def term(index, operands):
    x, powers = operands
    return jnp.sin(x * (index + 1)) ** powers


def dynamic(is_rare, x, count):
    return jnp.prod(dynamic_sum(term, count, (x, jnp.array([1, 2])), is_rare=is_rare))


def written_out(x, count):
    return jnp.prod(sum((index < count) * term(index, (x, jnp.array([1, 2]))) for index in range(4)))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.vmap(jax.value_and_grad(f)),
        lambda f: jax.grad(lambda x, count: jax.vmap(f)(x, count).sum()),
        lambda f: jax.vmap(jax.hessian(f)),
        lambda f: jax.vmap(jax.jacrev(jax.jacrev(f))),
    ],
    ids=["vmap of grad", "grad of vmap", "forward over reverse", "reverse over reverse"],
)
@pytest.mark.parametrize("is_rare", [False, True])
def test_transformations(transform, is_rare):
    # Enough members for a rare sum to take them in several parts, of which the last is not full.
    random = np.random.default_rng(0)
    x, counts = jnp.asarray(random.uniform(0.2, 1.1, (35, 2))), jnp.asarray(np.resize([4, 0, 2, 0, 0], 35))
    ways = functools.partial(dynamic, is_rare), written_out
    found, expected = (jax.tree.leaves(jax.jit(transform(f))(x, counts)) for f in ways)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-6)
