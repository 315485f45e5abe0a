"""Whole trials, and the drivers that run them."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpy_learners
import peers
from case import RNG, Case, bell

import jsiirv as js
from jsiirv import learners
from jsiirv.learners.birge import bucket_ends
from jsiirv.trials import complexity

PEER = f"NumPy, {peers.THREADS} threads"


def same_mean_error(tolerance):
    return lambda ours, theirs: np.testing.assert_allclose(np.mean(ours), np.mean(theirs), rtol=tolerance)


def trials(learner, peer, probs, samples=10_000, count=2048, wrap=lambda call: call):
    ours = wrap(lambda key: js.run_trials(key, js.table(probs), learner, samples=samples, trials=count).errors)
    # Where a learner is intricate, its peer leaves out steps that rare data need, and errs a little differently.
    check = same_mean_error(0.01 if peer is numpy_learners.shares else 0.05)
    at_once = 2**14 // len(probs) if peer is numpy_learners.auto else 2**16 // 2 ** int(np.log2(len(probs)))
    return Case(
        partial(ours, jax.random.key(0)), partial(peers.trials, peer, probs, samples, count, at_once), PEER, check
    )


def empirical(cells, samples, wrap=lambda call: call):
    probs = RNG.dirichlet([5] * cells) if cells == 300 else bell(cells)
    return trials(learners.Empirical(), numpy_learners.shares, probs, samples, 2**22 // 2 ** int(np.log2(cells)), wrap)


def comb(cells):
    return np.outer(bell(cells // 2), [2 / 3, 1 / 3]).ravel()


def falling(cells):
    probs = 1 / np.arange(1, cells + 1)
    return probs / probs.sum()


def birge(cells):
    return learners.Birge(0.1, 0, cells - 1), partial(numpy_learners.birge, bucket_ends(0.1, cells).astype(int))


def sweep():
    probs, sizes = bell(256), [100, 1000, 10_000, 100_000]

    def ours():
        targets, methods = {"bell": js.table(probs)}, {"histogram": learners.Empirical()}
        return js.sweep(jax.random.key(0), targets, methods, samples=sizes, trials=4096).errors

    def peer():
        return [peers.trials(numpy_learners.shares, probs, samples, 4096) for samples in sizes]

    return Case(ours, peer, PEER, same_mean_error(0.01))


def sample_complexity():
    probs = bell(256)

    def probe(number, samples):
        parts = (peers.trials(numpy_learners.shares, probs, samples, 128, 64, (number, part)) for part in range(32))
        return complexity.Probe(samples, *complexity._sequential_test(parts, 0.05, 0.9, 0.05 / 48))

    def ours():
        return js.sample_complexity(
            jax.random.key(0), js.table(probs), learners.Empirical(), eps=0.05, delta=0.1
        ).estimate

    return Case(ours, lambda: complexity.search(probe, 0.9, 10**9).estimate, PEER, same_mean_error(0.03))


def expected_error():
    base, z, samples, count = bell(256), np.linspace(-4, 4, 256) ** 2, 10_000, 8192

    def error(width):
        target = js.table(jax.nn.softmax(jnp.log(base) + width * z))
        return js.expected_error(jax.random.key(0), target, learners.Empirical(), samples=samples, trials=count)

    def chunk(seed):
        counts, slopes = np.random.default_rng(seed).multinomial(samples, base, 256), z - base @ z
        gaps = base - counts / samples
        return np.column_stack([abs(gaps).sum(axis=1) / 2, np.sign(gaps) @ (base * slopes) / 2, counts @ slopes])

    def peer():
        errors, direct, score = peers.in_threads(chunk, range(count // 256)).T
        return errors.mean(), np.mean(direct + (errors - errors.mean()) * score)

    def check(ours, theirs):
        np.testing.assert_allclose(ours[0], theirs[0], rtol=0.01)
        # About five standard errors.
        np.testing.assert_allclose(ours[1], theirs[1], atol=0.03)

    return Case(partial(jax.jit(jax.value_and_grad(error)), 0.0), peer, PEER, check)


def check_fit():
    (learner, refit), counts = birge(1024), RNG.multinomial(10_000, falling(1024))
    data = js.histogram(np.arange(1024), counts)

    def distances(counts):
        gaps = refit(None, counts) - counts / 10_000
        return np.column_stack([abs(gaps.cumsum(axis=1)).max(axis=1), abs(gaps).sum(axis=1) / 2])

    def peer():
        fit = refit(None, counts[None])[0]
        drawn = peers.in_threads(
            lambda seed: distances(np.random.default_rng(seed).multinomial(10_000, fit, 111)), range(9)
        )
        rows = np.vstack([distances(counts[None]), drawn])
        closer = np.max([np.searchsorted(np.sort(column), column) for column in rows.T], axis=0)
        return np.mean(closer >= closer[0])

    check = partial(np.testing.assert_allclose, atol=0.1)
    return Case(lambda: js.check_fit(jax.random.key(0), learner, data).pvalue, peer, PEER, check)


def power(number):
    return f"1e{round(np.log10(number))}"


GRID = [(cells, samples) for cells in (64, 256, 4096) for samples in (10**3, 10**4, 10**6, 10**8)]
SPARSE_OR_HEAVY = learners.SparseOrHeavy(3, 0.1), partial(numpy_learners.sparse_or_heavy, 3, 0.1)
BUCKETS = partial(numpy_learners.unimodal_buckets, bucket_ends(0.1, 1024).astype(int), 26)
CASES = {
    f"`Empirical` trials, {cells:,} cells, {power(samples)} samples": partial(empirical, cells, samples)
    for cells, samples in [*GRID, (300, 10**5)]
} | {
    "`Empirical` trials, 256 cells, 1e4 samples, `jit`": partial(empirical, 256, 10**4, jax.jit),
    "`SparseOrHeavy(3, 0.1)` trials, 256 cells": partial(trials, *SPARSE_OR_HEAVY, comb(256)),
    "`SparseOrHeavy(3, 0.1)` trials, 2,048 cells": partial(trials, *SPARSE_OR_HEAVY, comb(2048)),
    "`Auto` trials, 256 cells": partial(trials, learners.Auto(), numpy_learners.auto, comb(256)),
    "`Auto` trials, 2,048 cells": partial(trials, learners.Auto(), numpy_learners.auto, comb(2048)),
    "`Birge` trials, 256 cells": partial(trials, *birge(256), falling(256), count=16_384),
    "`Birge` trials, 4,096 cells": partial(trials, *birge(4096), falling(4096)),
    "`Heavy(2, 0.1)` trials, 1,024 cells": partial(
        trials,
        learners.Heavy(2, 0.1),
        lambda _, counts: numpy_learners.heavy(counts, 2, numpy_learners.parts_for(0.1)),
        comb(1024),
    ),
    "`Fourier(3)` trials, 256 cells": partial(
        trials, learners.Fourier(3), partial(numpy_learners.fourier, 3), comb(256)
    ),
    "`PoissonBinomial()` trials, 256 cells": partial(
        trials, learners.PoissonBinomial(), numpy_learners.poisson_binomial, bell(256)
    ),
    "`Monotone` trials, 1,024 cells": partial(trials, learners.Monotone(0), numpy_learners.monotone, falling(1024)),
    "`Unimodal` trials, 256 cells": partial(trials, learners.Unimodal(), numpy_learners.unimodal, bell(256)),
    "`UnimodalBuckets` trials, 1,024 cells": partial(
        trials, learners.UnimodalBuckets(0.2, 0, 1023), BUCKETS, bell(1024)
    ),
    "`sweep`, four sample sizes": sweep,
    "`sample_complexity`, 256 cells": sample_complexity,
    "Gradient of `expected_error`, 256 cells": expected_error,
    "`check_fit`, `Birge`, 1,024 cells": check_fit,
}
