"""Sweep the likelihoods of batches of sums over their sizes. Run: python benchmarks/likelihoods.py [terms,k ...]

Each cell is the time of a plain differentiable FFT tree in JAX, or of a scan where that is faster, over ours.
"""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import peers
from case import RNG, Case, best_times, promised

import jsiirv as js

SIZES = [(terms, k) for terms in (8, 35, 150, 700, 4096) for k in (2, 3, 8)]
# Probabilities in a batch, so that each call takes some milliseconds.
WORK = 2**18
# The scan is quadratic, and is never the faster beyond this many terms.
LONGEST_SCAN = 64


def ours(query, k, at, x):
    return getattr(js.poisson_binomial(at) if k == 2 else js.siirv(at), query)(x)


def theirs(table, query, k, at, x):
    at, x = at.reshape(-1, *at.shape[x.ndim :]), x.reshape(-1)
    # Our rows are divided by their totals, which the gradient shows.
    masses = table(peers.bernoulli_rows(at) if k == 2 else at / at.sum(axis=-1, keepdims=True))
    if query == "logpmf":
        return jnp.log(masses[jnp.arange(len(x)), x])
    return jnp.log(jnp.sum(masses, axis=1, where=jnp.arange(masses.shape[1]) <= x[:, None]))


def summed(function):
    return lambda *given: function(*given).sum()


WAYS = {
    "`logpmf`": ("logpmf", lambda function: function),
    "`grad` of `logcdf`": ("logcdf", lambda function: jax.grad(summed(function))),
    "`vmap` of `grad` of `logpmf`": ("logpmf", lambda function: jax.vmap(jax.grad(summed(function)))),
}


def ratios(terms, k):
    probs = RNG.dirichlet(np.ones(k), (WORK // (terms * k), terms))
    means, squares = probs @ np.arange(k), probs @ np.arange(k) ** 2
    # Within two standard deviations, since farther out an FFT tree loses its digits.
    x = means.sum(axis=1) + RNG.uniform(-2, 2, len(probs)) * np.sqrt((squares - means**2).sum(axis=1))
    given = jnp.asarray(probs[..., 1] if k == 2 else probs), jnp.asarray(x.round().clip(0, terms * (k - 1)), int)
    tables = [peers.tree_table, *[peers.scan_table] * (terms <= LONGEST_SCAN)]
    for query, way in WAYS.values():
        own = functools.partial(jax.jit(way(functools.partial(ours, query, k))), *given)
        found = []
        for table in tables:
            peer = functools.partial(theirs, table, query, k)
            peer = functools.partial(jax.jit(way(peer)), *given)
            np.testing.assert_allclose(own(), peer(), rtol=promised(1e-2, 1e-7), atol=promised(1e-3, 1e-9))
            found.append(best_times(Case(own, peer, "", None), 0.15))
        own_time, peer_time = np.min(found, axis=0)
        yield peer_time / own_time


def main(words):
    jax.config.update("jax_enable_x64", "--float32" not in words)
    print(f"| Terms | k | {' | '.join(WAYS)} |\n" + "|---" * (2 + len(WAYS)) + "|")
    found = []
    for terms, k in [tuple(map(int, word.split(","))) for word in words if "," in word] or SIZES:
        found.append(list(ratios(terms, k)))
        print(f"| {terms:,} | {k} | " + " | ".join(f"{ratio:.2g}x" for ratio in found[-1]) + " |", flush=True)
        jax.clear_caches()
    print(f"\nGeometric mean {np.exp(np.log(found).mean()):.2g}x, least {np.min(found):.2g}x")


if __name__ == "__main__":
    main(sys.argv[1:])
