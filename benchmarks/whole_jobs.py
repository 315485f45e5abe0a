"""Jobs from test theory and power systems, each written as the manual would have it, beside an expert's NumPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import peers
from case import RNG, Case, promised
from scipy import fft, special

import jsiirv as js

AGREE = partial(np.testing.assert_allclose, rtol=1e-3, atol=0)


def item_fit(items=40, nodes=49):
    """Each item's expected share of right answers at each summed score, for the statistic of Orlando and Thissen."""
    ability, scores = np.linspace(-6, 6, nodes), np.arange(1, items)
    p = special.expit(RNG.uniform(0.6, 2, items) * (ability[:, None] - RNG.normal(size=items)))
    weights = special.softmax(-(ability**2) / 2)

    def ours():
        others = np.asarray(js.poisson_binomial(p).leave_one_out().pmf(np.arange(items)[:, None, None]))
        right, wrong = (np.einsum("qi,sqi->si", weights[:, None] * chance, others) for chance in (p, 1 - p))
        return right[scores - 1] / (right[scores - 1] + wrong[scores])

    def peer():
        # The length is odd, so that no factor is 0.
        size = items | 1
        factors = 1 + p[..., None] * np.expm1(-2j * np.pi / size * np.arange(size // 2 + 1))
        whole = weights[:, None] * factors.prod(axis=1)
        right = fft.irfft(np.einsum("qf,qif->if", whole, p[..., None] / factors), size)
        return right.T[scores - 1] / fft.irfft(whole.sum(axis=0), size)[scores, None]

    return Case(ours, peer, "NumPy, dividing transforms", AGREE)


def loss_of_load(units=500, hours=8760):
    """The expected hours of lost load, and the energy not served, for units that are up, derated or out."""
    megawatts = RNG.choice([20, 50, 76, 100, 155, 197, 350, 400], units) + RNG.integers(0, 10, units)
    values = np.column_stack([0 * megawatts, megawatts // 2, megawatts])
    probs = RNG.uniform(0.01, 0.08, (units, 2))
    probs = np.column_stack([probs, 1 - probs.sum(axis=1)])
    seasons = np.cos(2 * np.pi * np.arange(hours) / np.array([[hours], [24]]))
    loads = (megawatts.sum() * (0.72 + np.array([0.08, 0.1]) @ seasons)).astype(int)

    def ours():
        capacity = js.siirv(probs, values=values)
        return capacity.cdf(loads - 1).sum(), capacity.deficit(loads).sum()

    def peer():
        # The table of outages is cut where its masses no longer count.
        out = np.ones(1)
        for (down, derated, up), (_, half, whole) in zip(probs, values, strict=True):
            grown = np.zeros(len(out) + whole)
            grown[: len(out)] = up * out
            grown[whole - half :][: len(out)] += derated * out
            grown[whole:] += down * out
            out = grown[: megawatts.sum() // 4]
        beyond = np.append(out[::-1].cumsum()[::-1], 0)
        short = np.minimum(megawatts.sum() - loads + 1, len(out))
        return beyond[short].sum(), beyond[::-1].cumsum()[::-1][short].sum()

    return Case(ours, peer, "NumPy recursion", AGREE)


def rasch(in_blocks, examinees=100_000, bank=300, taken=30):
    """The conditional log likelihood of a Rasch model and its gradient, where each examinee takes some of the items."""
    difficulty = RNG.normal(size=bank)
    items = RNG.permuted(np.tile(np.arange(bank, dtype=np.int16), (examinees, 1)), axis=1)[:, :taken].astype(np.int32)
    right = RNG.logistic(size=items.shape) < RNG.normal(size=(examinees, 1)) - difficulty[items]
    scores, by_item = right.sum(axis=1), np.bincount(items[right], minlength=bank)
    wrong = np.bincount(items[~right], minlength=bank)

    @jax.value_and_grad
    def of_answers(guess):
        return by_item @ jax.nn.log_sigmoid(-guess) + wrong @ jax.nn.log_sigmoid(guess)

    @jax.value_and_grad
    def of_scores(guess, block):
        return js.poisson_binomial(jax.nn.sigmoid(-guess)[block[0]]).logpmf(block[1]).sum()

    @jax.jit
    def ours(guess, items, scores):
        if in_blocks:
            found = jax.lax.map(partial(of_scores, guess), (items.reshape(-1, 2000, taken), scores.reshape(-1, 2000)))
            found = jax.tree.map(partial(jnp.sum, axis=0), found)
        else:
            found = of_scores(guess, (items, scores))
        return jax.tree.map(jnp.subtract, of_answers(guess), found)

    def of_block(block):
        """The elementary symmetric functions, forwards and then backwards."""
        own, score = items[block].T, scores[block]
        odds, sums = np.exp(-difficulty)[own], np.zeros((taken + 1, taken + 1, len(block)))
        sums[:, 0] = 1
        for item in range(taken):
            sums[item + 1, 1 : item + 2] = sums[item, 1 : item + 2] + odds[item] * sums[item, : item + 1]
        total, shares = sums[-1, score, np.arange(len(block))], np.empty(odds.shape)
        pulled = (np.arange(taken + 1)[:, None] == score) / total
        for item in reversed(range(taken)):
            shares[item] = odds[item] * np.einsum("se,se->e", sums[item, : item + 1], pulled[1:])
            pulled = pulled[:-1] + odds[item] * pulled[1:]
        return np.append(np.bincount(own.ravel(), shares.ravel(), bank), np.log(total).sum())[None]

    def peer():
        found = peers.in_threads(of_block, np.array_split(np.arange(examinees), examinees // 2000)).sum(axis=0)
        return -by_item @ difficulty - found[-1], found[:-1] - by_item

    def check(ours, theirs):
        np.testing.assert_allclose(
            np.append(*ours), np.append(*theirs), rtol=promised(1e-3, 1e-8), atol=promised(1, 1e-7)
        )

    return Case(
        partial(ours, *map(jnp.asarray, (difficulty, items, scores))), peer, "NumPy recursion, 2 threads", check
    )


def reinsurance(attachment=40_000, limit=20_000):
    """That of examples/reinsurance.py."""
    masses = np.append(0, -np.diff((1 + np.arange(10_000) / 300) ** -2.2, append=0))

    def ours():
        return -np.diff(js.compound(js.poisson(100.0), js.table(masses)).stop_loss([attachment, attachment + limit]))

    def peer():
        total = fft.irfft(np.exp(100 * (fft.rfft(masses, 2**17) - 1)))
        return total @ np.clip(np.arange(len(total)) - attachment, 0, limit)

    return Case(ours, peer, "`scipy.fft` on a grid chosen by hand", AGREE)


CASES = {
    "Job: item fit by summed score, 40 items on 49 nodes": item_fit,
    "Job: loss of load, 500 units at 8,760 loads": loss_of_load,
    "Job: Rasch likelihood and gradient, 100,000 examinees on 30 of 300 items": partial(rasch, False),
    "Job: Rasch likelihood and gradient, in blocks of 2,000 examinees": partial(rasch, True),
    "Job: a reinsurance layer, 100 claims of up to 10,000": reinsurance,
}
