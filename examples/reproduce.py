"""Check the claims of the paper and the notes by experiment. It needs the extra `jsiirv[plot]`.

Run: python examples/reproduce.py [--full] [--out FOLDER] [names]

It draws one picture for each claim. With --full each point rests on 1,000 trials, and the grids are wider. Trials are
saved in the folder as they run, so a run that was stopped goes on from where it was.
"""

import argparse
import hashlib
import itertools
import time
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import jsiirv as js
from jsiirv import learners, theory

jax.config.update("jax_enable_x64", True)
KEY = jax.random.key(0)
RESAMPLES, PILOT_TRIALS, SUCCESS = 400, 10, 0.9


def study(targets, methods, sizes, trials=None):
    """A sweep with its own checkpoints. Small sample sizes get a program of their own, which is quicker for them."""
    trials, parts = trials or (1000 if options.full else 24), []
    for _, group in itertools.groupby(map(int, sizes), lambda size: size > 4096):
        samples = list(group)
        name = hashlib.sha256(repr((list(targets), list(methods), samples, trials)).encode()).hexdigest()[:12]
        key, path = jax.random.fold_in(KEY, int(name[:7], 16)), options.out / "trials" / f"{name}.zip"
        parts.append(js.sweep(key, targets, methods, samples=samples, trials=trials, checkpoint=path))
    errors, status = (
        np.concatenate([getattr(part, field) for part in parts], axis=2) for field in ("errors", "status")
    )
    return js.Sweep(parts[0].targets, parts[0].learners, tuple(map(int, sizes)), errors, status)


def resampled(errors):
    """The trials `[points, trials]` themselves, then resamples of each point's, along a new first axis."""
    rng = np.random.default_rng(0)
    return np.array([errors, *([rng.choice(row, len(row)) for row in errors] for _ in range(RESAMPLES))])


def slope(x, y):
    return np.polyfit(np.log(x), np.log(y).T, 1)[0]


def exponent(x, y):
    """In words, from the points and then their resamples, with a 95% interval for the Monte Carlo error."""
    found = slope(x, y)
    return "exponent {:.3f} ({:.3f} to {:.3f})".format(found[0], *np.quantile(found[1:], [0.025, 0.975]))


def panels(number):
    return plt.subplots(1, number, figsize=(1.2 + 4.6 * number, 3.8), layout="constrained", squeeze=False)[1][0]


def figure_1():
    (ax,), law = panels(1), theory.figure_1()
    found, normal = theory.structure(law, 0.01), js.discretized_normal(law.mean(), law.var())
    js.plot.law(law, ax, label="the sum")
    x = np.arange(26, 74)
    ax.plot(x, found.law.pmf(x), "x", markersize=5, label=f"2Z + Y, TV {found.tv:.4f}")
    ax.plot(x, normal.pmf(x), label=f"normal, TV {js.tv(law, normal):.4f}")
    ax.set_title("49 terms on {0, 2} and one on {0, 1}")
    ax.legend(fontsize=8)


def error_against_terms():
    (ax,), terms = panels(1), 10 ** np.arange(2, 11 if options.full else 7, 2)
    methods = {
        "Empirical": learners.Empirical(),
        "SparseOrHeavy(3, 0.1)": learners.SparseOrHeavy(3, 0.1),
        "Fourier(3)": learners.Fourier(3),
        "Auto": learners.Auto(),
    }
    grid = study({f"Figure 1, {n} terms": theory.figure_1(n) for n in terms}, methods, [30_000])
    for name, errors in zip(methods, grid.errors[:, :, 0].swapaxes(0, 1), strict=True):
        mean = js.estimate(errors)
        ax.errorbar(terms, mean.estimate, mean.high - mean.estimate, fmt="o-", capsize=3, label=name)
    ax.set(xscale="log", yscale="log", xlabel="terms", ylabel="mean TV error", title="Figure 1's sum, 30,000 samples")
    ax.legend(fontsize=8)


def crossing(sizes, errors, eps):
    """The sample size at which the error that 90% of trials stay within falls to eps, or NaN if it is off the grid."""
    reached = np.quantile(np.nan_to_num(errors, nan=1), SUCCESS, axis=-1)
    logs = np.log(np.maximum.accumulate(reached[::-1]))
    return np.exp(np.interp(np.log(eps), logs, np.log(sizes[::-1]), left=np.nan, right=np.nan))


def samples_needed(k, learner, levels):
    """`[1 + resamples, levels]`. A few trials on a coarse grid of sizes say where the full number must be run."""
    # Stride k - 1, and one term that makes every residue possible, unevenly.
    ramp = np.append(np.arange(1, k) ** 2, 0)
    target = {f"k = {k}": js.siirv([np.bincount([0, k - 1]) / 2, ramp / ramp.sum()], counts=[400, 1])}
    methods, coarse = {repr(learner): learner}, 2 ** np.arange(3, 21)
    pilot = study(target, methods, coarse, PILOT_TRIALS).errors[0, 0]
    guesses = np.array([crossing(coarse, pilot, eps) for eps in levels])
    steps = np.unique(np.round(2 * np.log2(guesses))[:, None] + np.arange(-2, 4))
    sizes = np.round(2 ** (steps / 2))
    trials = resampled(study(target, methods, sizes).errors[0, 0])
    return np.array([[crossing(sizes, errors, eps) for eps in levels] for errors in trials])


def sample_complexity():
    by_eps, by_k = panels(2)
    levels, ks = ([0.2, 0.1, 0.05, 0.02, 0.01], [3, 4, 6, 10, 16]) if options.full else ([0.2, 0.1, 0.05], [3, 5, 7])
    paper, coarser = learners.SparseOrHeavy, levels[:4]
    curves = [
        (by_eps, "Auto", 1 / np.array(levels), [samples_needed(3, learners.Auto(3), levels)]),
        (by_eps, "SparseOrHeavy", 1 / np.array(coarser), [samples_needed(3, paper(3, eps), [eps]) for eps in coarser]),
        (by_k, "Auto", ks, [samples_needed(k, learners.Auto(k), [0.1]) for k in ks]),
        (by_k, "SparseOrHeavy", ks, [samples_needed(k, paper(k, 0.1), [0.1]) for k in ks]),
    ]
    for ax, name, x, columns in curves:
        found = np.hstack(columns)
        found = found[~np.isnan(found).any(axis=1) | (np.arange(len(found)) == 0)]
        spread = abs(np.quantile(found[1:], [0.025, 0.975], axis=0) - found[0])
        ax.errorbar(x, found[0], spread, fmt="o-", capsize=3, label=f"{name}, {exponent(x, found)}")
    axes = [
        (by_eps, [round(1 / eps) for eps in levels], "1 / eps", "k = 3. Optimal 2, the paper's proof 6"),
        (by_k, ks, "k", "eps = 0.1. Optimal 1, the paper's proof 9"),
    ]
    for ax, x, label, title in axes:
        ax.set(xscale="log", yscale="log", xlabel=label, ylabel="samples for 90% success", title=title)
        ax.set_xticks(x, x)
        ax.set_xticks([], minor=True)
        ax.legend(fontsize=8)


def distance_to_lattice():
    (ax,) = panels(1)
    families = {
        "Figure 1": theory.figure_1,
        "stride 5, skewed, 3 terms off it": lambda n: js.poisson_binomial([0.3, 0.4], weights=[5, 1], counts=[n, 3]),
        "strides 6 and 9": lambda n: js.poisson_binomial([0.2, 0.5, 0.3], weights=[6, 9, 1], counts=[n, n, 1]),
    }
    for name, family in families.items():
        laws = [family(10**power) for power in range(1, 7)]
        spreads, distances = [law.std() for law in laws], [theory.structure(law, 1e-12, width=1).tv for law in laws]
        ax.loglog(spreads, distances, "o-", label=f"{name}, exponent {slope(spreads[2:], distances[2:]):.2f}")
    ax.set(xlabel="standard deviation", ylabel="TV to the nearest cZ + Y", title="Theorem 1.2 proves the exponent -1/3")
    ax.legend(fontsize=8)


def shape_rates():
    edges, ramp, sizes = np.linspace(0, 10**9, 1001).astype(int), np.arange(1000, 0, -1.0), [100, 1000, 10**4, 10**5]
    monotone = {"Monotone": learners.Monotone(0), "Birge(0.05)": learners.Birge(0.05, 0, 10**9)}
    unimodal = {"Unimodal": learners.Unimodal(), "UnimodalBuckets(0.5)": learners.UnimodalBuckets(0.5, 0, 10**9)}
    shapes = [("A ramp", ramp, monotone), ("A tent", np.minimum(ramp, ramp[::-1]), unimodal)]
    for ax, (name, masses, methods) in zip(panels(2), shapes, strict=True):
        result = study({name: js.flat(edges, masses / masses.sum())}, methods, sizes)
        rate = exponent(sizes, resampled(result.errors[0, 0]).mean(axis=-1))
        js.plot.sweep(result, ax).set_title(f"{name} on 1e9 points. Optimal -1/3,\n{rate}")


def hard_instances():
    methods = {
        "Empirical": learners.Empirical(),
        "Auto": learners.Auto(),
        "Fourier(3)": learners.Fourier(3),
        "SparseOrHeavy(3, 0.1)": learners.SparseOrHeavy(3, 0.1),
        "Unimodal": learners.Unimodal(),
    }
    falling = {name: methods[name] for name in ("Empirical", "Auto", "Unimodal")}
    falling |= {"Monotone": learners.Monotone(1), "Birge(0.1)": learners.Birge(0.1, 1, 10**4)}
    instances = [
        ("Observation 1.3, N = 400", theory.hard_moment_sum(KEY, 400), methods, (40, 1 / 41)),
        ("Terms on {0, i}, n = 400", theory.hard_two_point_sum(KEY, 400), methods, None),
        ("A hard monotone law, eps = 0.02", theory.hard_monotone_law(KEY, 10**4, 0.02), falling, (800, 0.02)),
    ]
    for ax, (title, law, rivals, bound) in zip(panels(3), instances, strict=True):
        result = study({title: law}, rivals, [10, 40, 200, 800, 4000, 10**5])
        js.plot.sweep(result, ax).set_title(title)
        if bound:
            ax.fill_between([10, bound[0]], bound[1], 1e-3, color="0.85", zorder=0)
            ax.annotate("lower bound", (11, 0.7 * bound[1]), fontsize=8)


PICTURES = [figure_1, error_against_terms, sample_complexity, distance_to_lattice, shape_rates, hard_instances]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="any of: " + ", ".join(draw.__name__ for draw in PICTURES))
    parser.add_argument("--full", action="store_true", help="1,000 trials a point, and wider grids")
    parser.add_argument("--out", type=Path, default=Path("pictures"))
    options = parser.parse_args()
    if unknown := set(options.names) - {draw.__name__ for draw in PICTURES}:
        parser.error(f"there is no picture called {unknown.pop()}")
    (options.out / "trials").mkdir(parents=True, exist_ok=True)
    plt.rcParams.update({"legend.fontsize": 8, "axes.titlesize": 10})
    for draw in PICTURES:
        if draw.__name__ in options.names or not options.names:
            start = time.perf_counter()
            draw()
            plt.savefig(path := options.out / f"{draw.__name__}.png", dpi=100)
            plt.close()
            print(f"{path}, {time.perf_counter() - start:.0f} s", flush=True)
