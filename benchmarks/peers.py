"""The best ways that we know to do each job without jsiirv."""

import functools
import os
import timeit
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import fft
lazy from fast_poibin import PoiBin

THREADS = os.process_cpu_count()
TRIALS_PER_CHUNK = 256
TERMS_PER_BLOCK = 8192
# Minus the log of what a table may leave out, which is under 1e-16.
NEGLIGIBLE = 37


def poibin(p):
    return PoiBin(p)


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


def power_sums(p, pairs):
    """The sums of (2p - 1)**m for m in 1..2 * pairs, by blocks that stay in the cache."""
    sums, powers = np.zeros((2, pairs)), np.empty((pairs, TERMS_PER_BLOCK))
    ones = np.ones(TERMS_PER_BLOCK)
    for start in range(0, len(p), TERMS_PER_BLOCK):
        block = p[start : start + TERMS_PER_BLOCK]
        rows = powers[:, : len(block)]
        np.subtract(2 * block, 1, out=rows[0])
        for row in range(1, pairs):
            np.multiply(rows[row - 1], rows[0], out=rows[row])
        sums += rows @ ones[: len(block)], rows @ rows[-1]
    return sums.ravel()


def bulk_table(p):
    """The least value and the masses of the bulk of a sum of 0/1 terms, whose variance must be in the hundreds.

    The characteristic function is negligible at all but a few dozen low frequencies t. There a term's is
    exp(it / 2) cos(t / 2) (1 + i (2p - 1) tan(t / 2)), so the log of the product is a short series in `power_sums`.
    """
    mean = p.sum()
    # A long dot product would wake BLAS's threads, which can cost more than all the rest.
    variance = mean - np.einsum("i,i", p, p)
    # By Bernstein's inequality, and because the function's size is at most exp(-variance (1 - cos t)).
    reach = NEGLIGIBLE / 3 + np.sqrt(NEGLIGIBLE**2 / 9 + 2 * NEGLIGIBLE * variance)
    highest = np.arccos(1 - NEGLIGIBLE / variance)
    least, size = int(mean - reach), fft.next_fast_len(int(2 * reach) + 2, real=True)
    t = np.arange(0, highest, 2 * np.pi / size)
    # The series' error counts in proportion to the function's size, so the highest frequencies need few digits.
    digits = np.log(len(p)) + NEGLIGIBLE - variance * (1 - np.cos(t[1:]))
    pairs = int(np.max(digits / -np.log(np.tan(t[1:] / 2))) / 2) + 1
    orders = np.arange(1, 2 * pairs + 1)
    series = -np.sum((-1j * np.tan(t / 2)[:, None]) ** orders * (power_sums(p, pairs) / orders), axis=1)
    logs = series + len(p) * np.log1p(-2 * np.sin(t / 4) ** 2) + 1j * t * (len(p) / 2 - least)
    return least, fft.irfft(np.exp(logs).conj(), size)


def tilted_logsf(p, x):
    """log P(S > x) far above the mean: tilt the terms until their mean is x + 1, and undo that on their table."""
    tilt, failure = 0.0, 1 - p
    while True:
        raised = p * np.exp(tilt)
        scales = failure + raised
        tilted = raised / scales
        mean = tilted.sum()
        variance = mean - tilted @ tilted
        # Any tilt gives the same answer, so Newton's method may stop once x is well inside the bulk.
        if (x + 1 - mean) ** 2 < variance:
            break
        tilt += (x + 1 - mean) / variance
    least, masses = bulk_table(tilted)
    tail = masses[x + 1 - least :]
    return np.log(scales).sum() - tilt * (x + 1) + np.log(tail @ np.exp(-tilt * np.arange(len(tail))))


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


def bernoulli_rows(p):
    return jnp.stack([1 - p, p], axis=-1)


def scan_table(probs):
    """The usual differentiable recursion, for `probs[sums, n, k]`."""
    sums, terms, k = probs.shape
    length = terms * (k - 1) + 1

    def add_term(masses, row):
        padded = jnp.pad(masses, ((0, 0), (k - 1, 0)))
        return sum(row[j][:, None] * padded[:, k - 1 - j :][:, :length] for j in range(k)), None

    return lax.scan(add_term, jnp.zeros((sums, length)).at[:, 0].set(1), probs.transpose(1, 2, 0))[0]


def tree_table(probs):
    """As `fft_tree`, but differentiable, for `probs[sums, n, k]`. An odd one out waits for the next level."""
    level, length = probs, probs.shape[1] * (probs.shape[2] - 1) + 1
    while level.shape[1] > 1:
        paired, width = level.shape[1] // 2 * 2, min(2 * level.shape[2] - 1, length)
        size = fft.next_fast_len(width, real=True)
        spectra = jnp.fft.rfft(level[:, :paired], size).reshape(len(level), paired // 2, 2, -1)
        products = jnp.fft.irfft(spectra[:, :, 0] * spectra[:, :, 1], size)[..., :width]
        waiting = jnp.pad(level[:, paired:], ((0, 0), (0, 0), (0, width - level.shape[2])))
        level = jnp.concatenate([products, waiting], axis=1)
    return level[:, 0]


class GradientCase:
    """A `Case` for the gradient of `ours(at)`, against `theirs(table, at)` with the faster of the two tables above.

    The trial waits for the peer's first call, since before ours it would hide our peak memory under its own.
    """

    def __init__(self, ours, theirs, at, check):
        self.ours, self.check = functools.partial(jax.jit(jax.grad(ours)), at), check
        self._peers = {
            f"`jax.grad` of {name}": functools.partial(jax.jit(jax.grad(functools.partial(theirs, table))), at)
            for name, table in [("`lax.scan`", scan_table), ("an FFT tree", tree_table)]
        }

    @functools.cached_property
    def peer_name(self):
        def seconds(name):
            return min(timeit.repeat(lambda: self._peers[name]().block_until_ready(), number=1, repeat=3))

        return min(self._peers, key=seconds)

    def peer(self):
        return self._peers[self.peer_name]()


def in_threads(function, parts):
    with ThreadPoolExecutor(THREADS) as pool:
        return np.concatenate(list(pool.map(function, parts)))


def halved(function, x):
    """An elementwise function, on every core."""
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


def portfolio_table(weights, p, exposure):
    """The law of a loss, for `p[nodes, names]`: count each exposure's defaults, and multiply their transforms."""
    # The nodes that hold under 1e-13 of the mass are left out, and the grid ends where the worst of the rest does.
    weights, p = weights[weights > 1e-13], p[weights > 1e-13]
    reach = p @ exposure + 7 * np.sqrt((p * (1 - p)) @ exposure**2.0)
    size, groups = fft.next_fast_len(int(min(reach.max(), exposure.sum())) + 1, real=True), []
    for weight in np.unique(exposure):
        own = p[:, exposure == weight].T
        counted = np.zeros((len(own) + 1, len(p)))
        counted[0] = 1
        for done, chance in enumerate(own, 1):
            moved = counted[:done] * chance
            counted[:done] -= moved
            counted[1 : done + 1] += moved
        groups.append((weight, counted.T[:, : (size - 1) // weight + 1]))

    def of_nodes(nodes):
        product = 1
        for weight, counted in groups:
            spread = np.zeros((len(nodes), size))
            spread[:, : weight * counted.shape[1] : weight] = counted[nodes]
            product = product * fft.rfft(spread)
        return (weights[nodes] @ product)[None]

    return fft.irfft(in_threads(of_nodes, np.array_split(np.arange(len(p)), 2 * THREADS)).sum(axis=0), size)


def tails_by_read(p, site, x):
    """log P(S > x) of each site, for sorted sites. Sites of a like depth share a recursion, which stops at their x."""
    firsts = np.flatnonzero(np.diff(site, prepend=-1))
    depths = np.diff(firsts, append=len(p))
    order = np.argsort(depths)
    # Deep sites are few and need many steps, so they are tilted one by one.
    shallow, deep = order[depths[order] <= 3000], order[depths[order] > 3000]

    def of_batch(own):
        steps = np.arange(depths[own].max())[:, None]
        chances = np.where(steps < depths[own], p[np.minimum(firsts[own] + steps, len(p) - 1)], 0)
        masses, beyond = np.zeros((x[own].max() + 1, len(own))), 0
        # Each site's cells are lined up to end at its own x.
        masses[x[own].max() - x[own], np.arange(len(own))] = 1
        for chance in chances:
            moved = masses * chance
            masses -= moved
            masses[1:] += moved[:-1]
            beyond = beyond + moved[-1]
        return np.log(beyond)

    def of_site(own):
        chances, counts = np.unique(p[firsts[own] :][: depths[own]], return_counts=True)
        return tails_by_level(chances, counts[None], x[own, None])

    found = np.empty(len(x))
    found[shallow] = in_threads(of_batch, np.array_split(shallow, max(len(shallow) // 1000, 1)))
    found[deep] = np.concatenate([of_site(own) for own in deep])
    return found


def tails_by_level(p, counts, x):
    """log P(S > x) for `counts[sites, levels]`: tilt each site, and sum its characteristic function on a grid."""

    def of_batch(own):
        copies, y = counts[own].astype(float), x[own] + 1
        tilt = np.maximum(np.log(y / (copies @ p)), 0)[:, None]
        for _ in range(4):
            tilted = 1 / (1 + (1 / p - 1) * np.exp(-tilt))
            mean, variance = np.sum(copies * tilted, axis=1), np.sum(copies * tilted * (1 - tilted), axis=1)
            tilt = np.maximum(tilt + np.clip((y - 0.25 - mean) / variance, -2, 2)[:, None], 0)
        scales = 1 + p * np.expm1(tilt)
        size = 2 * int(min(14 + 8 * np.sqrt(variance.max()), copies.sum(axis=1).max() / 2 + 1))
        steps = (
            np.exp(
                -2j * np.pi / size * np.arange(min(size // 2 + 1, 4 + int(1.4 * size / np.sqrt(variance.min() + 1e-9))))
            )
            - 1
        )
        logs = np.einsum("sl,slf->sf", copies, np.log(1 + (p * np.exp(tilt) / scales)[..., None] * steps))
        masses, least = fft.irfft(np.exp(logs), size), np.maximum(mean.round().astype(int) - size // 2, 0)[:, None]
        beyond = least + (np.arange(size) - least) % size - y[:, None]
        tail = np.sum(masses * np.exp(-tilt * np.maximum(beyond, 0)), axis=1, where=beyond >= 0)
        return np.sum(copies * np.log(scales), axis=1) - tilt[:, 0] * y + np.log(tail)

    order, found = np.argsort(x), np.empty(len(x))
    found[order] = in_threads(of_batch, np.array_split(order, max(len(x) // 200, 1))) if len(x) > 1 else of_batch(order)
    return found
