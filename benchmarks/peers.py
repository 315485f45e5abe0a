"""The best ways that we know to do each job without jsiirv."""

from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import fft

THREADS = 2
TRIALS_PER_CHUNK = 256


def fft_tree(probs):
    """The full table of the terms `probs[n, k]`, multiplying pairs with batched transforms."""
    level, length = probs, len(probs) * (probs.shape[1] - 1) + 1
    while len(level) > 1:
        if len(level) % 2:
            level = np.vstack([level, np.eye(1, level.shape[1])])
        width = 2 * level.shape[1] - 1
        size = fft.next_fast_len(width, real=True)
        spectra = fft.rfft(level, size, workers=THREADS)
        level = fft.irfft(spectra[::2] * spectra[1::2], size, workers=THREADS)[:, :width]
    return level[0, :length]


def weighted_recursion(p, weights):
    """Term by term in place, with the narrow terms first."""
    masses, top = np.zeros(weights.sum() + 1), 1
    masses[0] = 1
    for term in np.argsort(weights):
        moved = p[term] * masses[:top]
        masses[:top] -= moved
        masses[weights[term] : weights[term] + top] += moved
        top += weights[term]
    return masses


def scan_logpmf(p, x):
    """The usual differentiable recursion, for `p[sums, n]`."""

    def add_term(masses, chance):
        return masses * (1 - chance[:, None]) + jnp.pad(masses[:, :-1], ((0, 0), (1, 0))) * chance[:, None], None

    masses = lax.scan(add_term, jnp.zeros((len(p), p.shape[1] + 1)).at[:, 0].set(1), p.T)[0]
    return jnp.log(masses[jnp.arange(len(p)), x])


def empirical_trials(probs, samples, trials):
    """The histogram's total variation error in each trial."""

    def chunk(seed):
        counts = np.random.default_rng(seed).multinomial(samples, probs, TRIALS_PER_CHUNK)
        return np.abs(counts / samples - probs).sum(axis=1) / 2

    with ThreadPoolExecutor(THREADS) as pool:
        return np.concatenate(list(pool.map(chunk, range(trials // TRIALS_PER_CHUNK))))
