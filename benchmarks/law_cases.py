"""Every other operation on laws."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import peers
from case import RNG, Case, close, same_mean
from scipy import signal, special, stats
from scipy.stats import sampling

import jsiirv as js

MILLION = 10**6 + 3
X = np.arange(10_001)


def on_a_sum(ours, peer, check=close):
    """From the probabilities of 10,000 terms."""
    p = RNG.random(10_000)
    return Case(lambda: ours(js.poisson_binomial(p)), lambda: peer(peers.poibin(p)), "fast-poibin", check)


def batch_of_tails(wrap):
    p, x = RNG.random((2000, 100)), RNG.integers(30, 70, 2000)
    ours = wrap(lambda p, x: js.poisson_binomial(p).cdf(x))
    return Case(
        partial(ours, p, x),
        lambda: [peers.poibin(row).cdf[at] for row, at in zip(p, x, strict=True)],
        "fast-poibin in a loop",
        close,
    )


def moments():
    p = RNG.random((5000, 1000))
    return Case(lambda: js.poisson_binomial(p).var(), lambda: np.einsum("ij,ij->i", p, 1 - p), "NumPy", close)


def drawn(law, peer):
    ours = partial(law.sample, jax.random.key(0), MILLION)
    both_halves = partial(peers.in_threads, lambda seed: peer(np.random.default_rng(seed), MILLION // 2), range(2))
    return Case(ours, both_halves, "NumPy, 2 threads", same_mean)


def shortfall(law):
    edge = np.searchsorted(law.cdf, 0.99)
    return edge + law.pmf[edge:] @ X[: len(X) - edge] / 0.01


def structure():
    probs = np.vstack(
        [np.tile([0.5, 0, 0.5], (20_000, 1)) + RNG.random((20_000, 1)) * [0.4, 0, -0.4], [2 / 3, 1 / 3, 0]]
    )

    def peer():
        masses = peers.fft_tree(probs)[:40_002]
        x = np.arange(len(masses))
        mean, std = masses @ x, np.sqrt(masses @ x**2 - (masses @ x) ** 2)
        for stride in (1, 2):
            residues = np.bincount(x % stride, masses)
            edges = (stride * (np.arange(len(x) // stride + 1) - 0.5) + residues @ x[:stride] - mean) / std
            if (gap := abs(masses - np.outer(np.diff(special.ndtr(edges)), residues).ravel()).sum() / 2) < 0.01:
                break
        return gap

    return Case(lambda: js.theory.structure(js.siirv(probs), 0.01).tv, peer, "`scipy.fft` tree", close)


def at_many_points(law, method, points, peer, name, wrap=lambda call: call):
    """The law is built beforehand, and the points are on the device.

    A plain call would answer each repeated point only once, so where they repeat, `wrap` is `jax.jit`.
    """
    ours = partial(wrap(getattr(type(law), method)), law, jnp.asarray(points))
    return Case(ours, partial(peers.halved, peer, points), name, close)


def data_set_of_counts():
    x = RNG.negative_binomial(3, 0.1, MILLION)

    def peer():
        least = x.min()
        return stats.nbinom.logpmf(np.arange(least, x.max() + 1), 3, 0.1)[x - least]

    return Case(partial(js.negative_binomial(3, 0.1).logpmf, x), peer, "SciPy, once for each value", close)


def normal_masses():
    def peer(x):
        return special.ndtr((0.5 - abs(x)) / 300) - special.ndtr((-0.5 - abs(x)) / 300)

    return at_many_points(
        js.discretized_normal(0, 9e4), "pmf", RNG.integers(-1000, 1000, MILLION), peer, "SciPy", jax.jit
    )


def poisson_tails():
    x = RNG.integers(800, 1200, 100_003)
    return at_many_points(
        js.translated_poisson(1000, 1000), "cdf", x, lambda x: special.pdtr(x, 1000), "SciPy", jax.jit
    )


def flat_law(method):
    edges, masses = np.cumsum(RNG.integers(1, 10**5, 1001)), RNG.dirichlet(np.ones(1000))
    below, x = np.append(0, masses.cumsum()), RNG.integers(edges[0], edges[-1], MILLION)
    heights = masses / np.diff(edges)
    if method == "cdf":
        return at_many_points(js.flat(edges, masses), method, x, lambda x: np.interp(x + 1, edges, below), "NumPy")

    def peer(x):
        return heights[np.searchsorted(edges, x // 2, "right") - 1] * np.array([0.3, 0.7])[x % 2]

    return at_many_points(js.lattice(js.flat(edges, masses), [0.3, 0.7]), method, 2 * x + (x > 10**7), peer, "NumPy")


def table_quantiles():
    probs = RNG.dirichlet(np.ones(1000))
    levels = RNG.random(MILLION, np.float32).astype(float)
    case = at_many_points(js.table(probs), "ppf", levels, partial(np.searchsorted, probs.cumsum()), "NumPy")
    return case._replace(check=same_mean)


def latent_factor(method):
    p, weights = special.expit(np.linspace(-2, 2, 64)[:, None] + RNG.normal(size=1000)), np.full(64, 1 / 64)

    def peer():
        joint = weights * np.array([peers.poibin(row).pmf[500] for row in p])
        return joint.sum() if method == "pmf" else joint / joint.sum()

    return Case(
        lambda: getattr(js.mixture(weights, js.poisson_binomial(p)), method)(500), peer, "fast-poibin in a loop", close
    )


def given_the_sum(draws):
    p = RNG.random(2000)
    if not draws:
        ours = lambda: js.poisson_binomial(p).given_sum(1030).marginals()  # noqa: E731
        return Case(ours, partial(peers.marginals, p, 1030), "NumPy recursion", lambda a, b: close(a[:, 1], b))
    ours = lambda: js.poisson_binomial(p).given_sum(1030).sample(jax.random.key(0), draws)  # noqa: E731
    return Case(ours, partial(peers.conditional_draws, p, 1030, draws), "NumPy recursion", same_mean)


def leave_one_out():
    p = RNG.random(1000)

    def check(ours, theirs):
        close(ours.pmf(X[450:550, None]).T, theirs[:, 450:550])

    return Case(
        lambda: js.poisson_binomial(p).leave_one_out().table(), partial(peers.leave_one_out, p), "`scipy.fft`", check
    )


def poisson_differences():
    (home, away), x = RNG.uniform(0.5, 3, (2, 380)), RNG.integers(-4, 5, 380)
    ours = jax.jit(lambda home, away: (js.translated_poisson(home, home) - js.translated_poisson(away, away)).logpmf(x))
    return Case(partial(ours, home, away), partial(stats.skellam.logpmf, x, home, away), "SciPy", close)


def many_normals(method):
    means, weights = RNG.normal(0, 100, 1000), RNG.dirichlet(np.ones(1000))
    law = js.mixture(weights, js.discretized_normal(means, 25))
    if method == "sample":
        return drawn(
            law,
            lambda rng, count: rng.normal(np.repeat(means, rng.multinomial(count, weights)), 5).round()[
                rng.permutation(count)
            ],
        )

    def peer(x):
        return special.ndtr((x[:, None] + 0.5 - means) / 5) @ weights

    return at_many_points(law, method, RNG.integers(-300, 300, 10_000), peer, "SciPy", jax.jit)


def two_tables(ours, peer, name="NumPy", cells=MILLION):
    a, b = RNG.dirichlet(np.ones(cells), 2)
    return Case(partial(ours, js.table(a), js.table(b)), partial(peer, a, b), name, close)


def distance_gradient():
    p, other = jnp.asarray(RNG.random((64, 1000))), js.poisson_binomial([0.5] * 1000).table()
    dense = jnp.asarray(stats.binom.pmf(X[:1001], 1000, 0.5))
    return peers.GradientCase(
        lambda p: js.tv(js.poisson_binomial(p), other).sum(),
        lambda table, p: abs(table(peers.bernoulli_rows(p)) - dense).sum() / 2,
        p,
        close,
    )


NEAR, LEVELS = np.arange(4800, 5200), np.linspace(0.001, 0.999, 101)
CASES = {
    "`cdf` at 400 points, 10,000 terms": partial(on_a_sum, lambda law: law.cdf(NEAR), lambda law: law.cdf[NEAR]),
    "`ppf` at 101 levels, 10,000 terms": partial(
        on_a_sum, lambda law: law.ppf(LEVELS), lambda law: np.searchsorted(law.cdf, LEVELS)
    ),
    "`stop_loss`, 10,000 terms": partial(
        on_a_sum, lambda law: law.stop_loss(5050), lambda law: law.pmf[5050:] @ X[:4951]
    ),
    "`tail_mean`, 10,000 terms": partial(on_a_sum, lambda law: law.tail_mean(0.99), shortfall),
    "`shift_distance`, 10,000 terms": partial(on_a_sum, js.shift_distance, lambda law: abs(np.diff(law.pmf)).sum() / 2),
    "`entropy`, 10,000 terms": partial(
        on_a_sum, lambda law: law.entropy(), lambda law: special.entr(np.maximum(law.pmf, 0)).sum()
    ),
    "`% 7`, 10,000 terms": partial(on_a_sum, lambda law: (law % 7).probs, lambda law: np.bincount(X % 7, law.pmf)),
    "`sample`, 1e6 draws, 10,000 terms": partial(
        on_a_sum,
        lambda law: law.sample(jax.random.key(0), MILLION),
        lambda law: sampling.DiscreteAliasUrn(np.maximum(law.pmf, 0)).rvs(MILLION, RNG),
        same_mean,
    ),
    "`cdf`, 2,000 sums of 100": partial(batch_of_tails, lambda call: call),
    "`cdf`, 2,000 sums of 100, `jit` of `vmap`": partial(batch_of_tails, lambda call: jax.jit(jax.vmap(call))),
    "`var`, 5,000 sums of 1,000": moments,
    "`logpmf` of a data set of 1e6 counts": data_set_of_counts,
    "Normal `pmf`, 1e6 points, `jit`": normal_masses,
    "Poisson `cdf`, 1e5 points, `jit`": poisson_tails,
    "Normal `sample`, 1e6 draws": lambda: drawn(
        js.discretized_normal(0, 9e4), lambda rng, count: rng.normal(0, 300, count).round()
    ),
    "Poisson `sample`, 1e6 draws": lambda: drawn(
        js.translated_poisson(1000, 1000), lambda rng, count: rng.poisson(1000, count)
    ),
    "Flat `cdf`, 1e6 points": partial(flat_law, "cdf"),
    "Lattice `pmf`, 1e6 points": partial(flat_law, "pmf"),
    "Table `ppf`, 1e6 levels": table_quantiles,
    "Mixture `posterior`, 64 sums of 1,000": partial(latent_factor, "posterior"),
    "`given_sum().marginals()`, 2,000 terms": partial(given_the_sum, 0),
    "`given_sum().sample()`, 2,000 terms, 1,000 draws": partial(given_the_sum, 1000),
    "`leave_one_out().table()`, 1,000 terms": leave_one_out,
    "`logpmf` of 380 differences of Poisson laws, `jit`": poisson_differences,
    "Mixture `cdf`, 1,000 normals at 1e4 points, `jit`": partial(many_normals, "cdf"),
    "Mixture `sample`, 1e6 draws from 1,000 normals": partial(many_normals, "sample"),
    "`(a + b).table()`, 1e5 cells": partial(
        two_tables,
        lambda a, b: (a + b).table().probs[:1000],
        lambda a, b: signal.fftconvolve(a, b)[:1000],
        "SciPy",
        10**5,
    ),
    "`tv`, 1e6 cells": partial(two_tables, js.tv, lambda a, b: abs(a - b).sum() / 2),
    "`kolmogorov`, 1e6 cells": partial(two_tables, js.kolmogorov, lambda a, b: abs(np.cumsum(a - b)).max()),
    "`hellinger`, 1e6 cells": partial(two_tables, js.hellinger, lambda a, b: np.sqrt(1 - np.sqrt(a * b).sum())),
    "`kl`, 1e6 cells": partial(two_tables, js.kl, lambda a, b: a @ np.log(a / b)),
    "Gradient of `tv`, 64 sums of 1,000": distance_gradient,
    "`theory.structure`, 20,000 terms": structure,
}
