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


def scan_table(p):
    """The usual differentiable recursion, for `p[sums, n]`."""

    def add_term(masses, chance):
        return masses * (1 - chance[:, None]) + jnp.pad(masses[:, :-1], ((0, 0), (1, 0))) * chance[:, None], None

    return lax.scan(add_term, jnp.zeros((len(p), p.shape[1] + 1)).at[:, 0].set(1), p.T)[0]


def scan_logpmf(p, x):
    return jnp.log(scan_table(p)[jnp.arange(len(p)), x])


def in_threads(function, parts):
    with ThreadPoolExecutor(THREADS) as pool:
        return np.concatenate(list(pool.map(function, parts)))


def halved(function, x):
    """An elementwise function, on both cores."""
    return in_threads(function, np.array_split(x, THREADS))


def trials(learner, probs, samples, count, at_once=TRIALS_PER_CHUNK, seeds=()):
    """The total variation error in each trial. `learner(rng, counts[trials, cells])` gives masses on those cells."""

    def chunk(seed):
        rng = np.random.default_rng([seed, *seeds])
        masses = learner(rng, rng.multinomial(samples, probs, at_once))
        return np.maximum(probs - masses, 0).sum(axis=1)

    return in_threads(chunk, range(count // at_once))


def prefixes(p):
    """Row i is the law of the first i terms."""
    laws = np.zeros((len(p) + 1, len(p) + 1))
    laws[0, 0] = 1
    for term, chance in enumerate(p):
        laws[term + 1, : term + 1] = laws[term, : term + 1] * (1 - chance)
        laws[term + 1, 1 : term + 2] += laws[term, : term + 1] * chance
    return laws


def marginals(p, total):
    before, after = prefixes(p), prefixes(p[::-1])[::-1]
    return p * np.einsum("ij,ij->i", before[:-1, :total], after[1:, :total][:, ::-1]) / before[-1, total]


def conditional_draws(p, total, count):
    before, left, rng = prefixes(p), np.full(count, total), np.random.default_rng(0)
    draws = np.empty((len(p), count), bool)
    for term in reversed(range(len(p))):
        draws[term] = rng.random(count) * before[term + 1, left] < p[term] * before[term, left - 1]
        left -= draws[term]
    return draws.T


def leave_one_out(p):
    size = fft.next_fast_len(len(p) + 1, real=True)
    before, after = (fft.rfft(laws, size, workers=THREADS) for laws in (prefixes(p)[:-1], prefixes(p[::-1])[-2::-1]))
    return fft.irfft(before * after, size, workers=THREADS)[:, : len(p)]


def minimum_distance(candidates, shares):
    """For `candidates[..., l, cells]` and `shares[..., cells]`."""
    larger = candidates[..., :, None, :] > candidates[..., None, :, :]
    return abs(np.einsum("...ijx,...ix->...ij", larger, candidates - shares[..., None, :])).max(axis=-1).argmin(axis=-1)
