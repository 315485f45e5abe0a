"""Exact laws at the sizes of real jobs: credit portfolios, compound laws, and the read counts of many sites."""

import functools
from functools import partial

import numpy as np
import peers
from case import RNG, Case, promised
from scipy import fft, special, stats
lazy import aggregate

import jsiirv as js

LEVEL = 0.999


def portfolio(names, nodes):
    """One Gaussian factor. Exposures are 1 to 50, but for five names that are a hundred times as large."""
    exposure = RNG.integers(1, 51, names)
    exposure[:5] = 100 * RNG.integers(15, 36, 5)
    factor, weights = np.polynomial.hermite_e.hermegauss(nodes)
    threshold = special.ndtri(RNG.uniform(0.001, 0.02, names))
    return weights / weights.sum(), special.ndtr((threshold - 0.15**0.5 * factor[:, None]) / 0.85**0.5), exposure


def loss(weights, p, exposure):
    return js.mixture(weights, js.poisson_binomial(p, weights=exposure))


def shortfall(names, nodes):
    given = portfolio(names, nodes)

    def ours():
        law = loss(*given)
        return law.ppf(LEVEL), law.tail_mean(LEVEL)

    def peer():
        masses = peers.portfolio_table(*given)
        quantile = np.searchsorted(masses.cumsum(), LEVEL)
        return quantile, quantile + masses[quantile:] @ np.arange(len(masses) - quantile) / (1 - LEVEL)

    return Case(
        ours, peer, "NumPy, a transform for each weight", partial(np.testing.assert_allclose, rtol=promised(1e-3, 1e-7))
    )


def shares(names, nodes):
    weights, p, exposure = portfolio(names, nodes)
    law = loss(weights, p, exposure)
    quantile = int(law.ppf(LEVEL))

    def check(ours, table):
        x = int(table.offset) + np.arange(len(table.probs))
        tail = np.asarray(table.probs) * (x >= quantile)
        np.testing.assert_allclose(ours[:, 1] @ exposure, tail @ x / tail.sum(), rtol=promised(1e-3, 1e-8))

    return Case(lambda: law.given_sum(quantile, at_least=True).marginals(), law.table, "One table of ours", check)


def claim_sizes(sizes):
    masses = np.diff(stats.lognorm.cdf(np.arange(sizes + 1), 1, scale=sizes / 20))
    return np.append(0, masses / masses.sum())


def compound_table(rate, sizes, *, batch=(), successes=None):
    masses, rates = claim_sizes(sizes), rate * RNG.uniform(0.8, 1, batch)
    odds = None if successes is None else rates / successes

    def ours():
        count = js.poisson(rates) if odds is None else js.negative_binomial(successes, 1 / (1 + odds))
        return js.compound(count, js.table(masses)).table()

    # As an expert would choose it: the shortest quick length that holds all but 1e-12 of every member.
    table = ours()
    held = np.atleast_2d(table.probs).cumsum(axis=1)
    cells = fft.next_fast_len(
        int(np.max(np.sum((held > 1e-12) & (held < held[:, -1:] - 1e-12), axis=1))) + 1, real=True
    )

    def peer():
        less_one = fft.rfft(masses, max(cells, len(masses)), workers=peers.THREADS) - 1

        def of_part(own):
            logs = own[:, None] * less_one if odds is None else -successes * np.log(1 - own[:, None] * less_one)
            return fft.irfft(np.exp(logs), max(cells, len(masses)))

        given = np.atleast_1d(rates if odds is None else odds)
        return peers.halved(of_part, given) if batch else of_part(given)

    def check(ours, theirs):
        for row, offset, cyclic in zip(np.atleast_2d(ours.probs), np.atleast_1d(ours.offset), theirs, strict=True):
            folded = np.bincount((offset + np.arange(len(row))) % len(cyclic), row, len(cyclic))
            assert abs(folded - cyclic).sum() / 2 < promised(1e-4, 1e-9)

    return Case(ours, peer, "`scipy.fft` on a grid chosen by hand", check)


def with_aggregate(rate, sizes):
    masses = claim_sizes(sizes)

    def ours():
        return js.compound(js.poisson(rate), js.table(masses)).table()

    bits = int(ours().offset + len(ours().probs) - 1).bit_length()

    def peer():
        law = aggregate.Aggregate(
            "",
            exp_en=rate,
            sev_name="dhistogram",
            sev_xs=np.arange(1, sizes + 1),
            sev_ps=masses[1:],
            freq_name="poisson",
        )
        law.update(log2=bits, bs=1, padding=0)
        return law.agg_density

    def check(ours, theirs):
        assert abs(ours.pmf(np.arange(len(theirs))) - theirs).sum() / 2 < promised(1e-4, 1e-8)

    return Case(ours, peer, "`aggregate`", check)


@functools.cache
def sites(count=100_000):
    """Depths of 10 to 50,000 reads, with a median of 100. The errors of 40 quality levels are mostly rare."""
    depths = np.clip(RNG.lognormal(np.log(100), 1.2, count), 10, 50_000).astype(int)
    depths[:2] = 10, 50_000
    errors = 10 ** (-np.arange(2, 42) / 10)
    counts = RNG.multinomial(depths, special.softmax(np.arange(40) / 8))
    # The errors that would be expected, and a few more reads of a variant.
    return depths, errors, counts, np.minimum(RNG.poisson(counts @ errors) + RNG.poisson(3, count), depths - 1)


def same_logs(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=promised(1e-3, 1e-8), atol=promised(1e-3, 1e-9))


def sites_by_read():
    depths, errors, counts, x = sites()
    p, site = np.repeat(np.tile(errors, len(depths)), counts.ravel()), np.repeat(np.arange(len(depths)), depths)
    peer = partial(peers.tails_by_read, p, site, x)
    return Case(lambda: js.poisson_binomial(p, groups=site).logsf(x), peer, "NumPy recursion, in batches", same_logs)


def sites_by_level():
    _, errors, counts, x = sites()
    peer = partial(peers.tails_by_level, errors, counts, x)
    return Case(
        lambda: js.poisson_binomial(errors, counts=counts).logsf(x), peer, "NumPy tilting, in batches", same_logs
    )


CASES = {
    "Job: `ppf` and `tail_mean`, 3,000 names on 24 nodes": partial(shortfall, 3000, 24),
    "Job: `ppf` and `tail_mean`, 10,000 names on 64 nodes": partial(shortfall, 10_000, 64),
    "Job: each name's share, 5,000 names on 38 nodes": partial(shares, 5000, 38),
    "Job: compound Poisson table, rate 3, 100 sizes": partial(compound_table, 3, 100),
    "Job: compound Poisson table, rate 100, 1e4 sizes": partial(compound_table, 100, 10_000),
    "Job: compound Poisson table, rate 1e5, 100 sizes": partial(compound_table, 1e5, 100),
    "Job: compound Poisson table, rate 1e5, 1e4 sizes": partial(compound_table, 1e5, 10_000),
    "Job: compound negative binomial table, mean 1,000, 1,000 sizes": partial(compound_table, 1000, 1000, successes=50),
    "Job: 256 compound Poisson tables, rate 100, 200 sizes": partial(compound_table, 100, 200, batch=256),
    "Job: 64 compound negative binomial tables, mean 30, 1,000 sizes": partial(
        compound_table, 30, 1000, batch=64, successes=5
    ),
    "Job: compound Poisson table, rate 100, 1,000 sizes, beside a package": partial(with_aggregate, 100, 1000),
    "Job: `logsf` of 1e5 sites, by `groups=`": sites_by_read,
    "Job: `logsf` of 1e5 sites, as counts of 40 levels": sites_by_level,
}
