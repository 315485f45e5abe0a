"""The tables of sums, and their hardest queries."""

from functools import partial

import jax
import numpy as np
import peers
from case import RNG, Case, promised

import jsiirv as js


def same_tables(ours, theirs):
    probs, offsets = np.atleast_2d(ours.probs), np.atleast_1d(ours.offset)
    for row, offset, full in zip(probs, offsets, np.atleast_2d(theirs), strict=True):
        gaps = np.pad(full, (0, len(row)))
        gaps[offset : offset + len(row)] -= row
        # The peers' own noise, over their far wider tables, is part of this.
        assert np.abs(gaps).sum() / 2 < promised(1e-4, 1e-9)


def bernoulli_table(terms, wrap=lambda call: call):
    p = RNG.random(terms)
    ours = wrap(lambda p: js.poisson_binomial(p).table())
    return Case(partial(ours, p), lambda: peers.poibin(p).pmf, "fast-poibin, whole support", same_tables)


def bernoulli_bulk(terms):
    def check(ours, theirs):
        least, masses = theirs
        same_tables(ours, np.pad(masses, (least, 0)))

    p = RNG.random(terms)
    name = "NumPy characteristic function, bulk only"
    return Case(lambda: js.poisson_binomial(p).table(), partial(peers.bulk_table, p), name, check)


def bernoulli_batch(sums, terms, wrap=lambda call: call):
    p = RNG.random((sums, terms))
    ours = wrap(lambda p: js.poisson_binomial(p).table())
    return Case(
        partial(ours, p),
        lambda: [peers.poibin(row).pmf for row in p],
        "fast-poibin in a loop, whole support",
        same_tables,
    )


def many_valued_table(terms, k):
    probs = RNG.dirichlet(np.ones(k), terms)
    return Case(lambda: js.siirv(probs).table(), lambda: peers.fft_tree(probs), "`scipy.fft` tree", same_tables)


def weighted_table(terms, heaviest):
    p, weights = RNG.random(terms), RNG.integers(1, heaviest + 1, terms)
    rows = np.zeros((terms, heaviest + 1))
    rows[:, 0], rows[np.arange(terms), weights] = 1 - p, p
    if terms <= 500:
        peer, name = partial(peers.weighted_recursion, p, weights), "NumPy recursion"
    else:
        peer, name = partial(peers.fft_tree, rows), "`scipy.fft` tree"
    return Case(lambda: js.poisson_binomial(p, weights=weights).table(), peer, name, same_tables)


def far_tail(terms):
    # SciPy's logsf is no peer: it subtracts from 1, and so gives -inf this far out.
    p = RNG.random(terms)
    x = int(p.sum() + 25 * np.sqrt(p @ (1 - p)))
    check = partial(np.testing.assert_allclose, rtol=promised(1e-3, 1e-9))
    name = "NumPy tilting, bulk only"
    return Case(lambda: js.poisson_binomial(p).logsf(x), partial(peers.tilted_logsf, p, x), name, check)


def jit_of_vmap(call):
    return jax.jit(jax.vmap(call))


CASES = {
    "`table()`, 1,000 Bernoulli terms": partial(bernoulli_table, 1000),
    "`table()`, 20,000 Bernoulli terms": partial(bernoulli_table, 20_000),
    "`table()`, 1e6 Bernoulli terms": partial(bernoulli_table, 10**6),
    "`table()`, 1e6 Bernoulli terms, `jit`": partial(bernoulli_table, 10**6, jax.jit),
    "`table()`, 20,000 Bernoulli terms, bulk against bulk": partial(bernoulli_bulk, 20_000),
    "`table()`, 1e6 Bernoulli terms, bulk against bulk": partial(bernoulli_bulk, 10**6),
    "`table()`, 4,000 sums of 100": partial(bernoulli_batch, 4000, 100),
    "`table()`, 300 sums of 1,000": partial(bernoulli_batch, 300, 1000),
    "`table()`, 300 sums of 1,000, `jit` of `vmap`": partial(bernoulli_batch, 300, 1000, jit_of_vmap),
    "`table()`, 1e5 terms, k = 3": partial(many_valued_table, 10**5, 3),
    "`table()`, 1e5 terms, k = 7": partial(many_valued_table, 10**5, 7),
    "`table()`, 1e5 terms, k = 16": partial(many_valued_table, 10**5, 16),
    "`table()`, 300 terms, weights to 100": partial(weighted_table, 300, 100),
    "`table()`, 1e4 terms, weights to 1,000": partial(weighted_table, 10**4, 1000),
    "Far-tail `logsf`, 10,000 terms": partial(far_tail, 10_000),
}
