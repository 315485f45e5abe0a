"""Check the claims of the paper and the notes by experiment. Run: python examples/reproduce.py [--out FOLDER] [names]

It draws one picture for each claim, in under ten minutes on two cores, and needs the extra `jsiirv[plot]`.
"""

import argparse
import time
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import jsiirv as js
from jsiirv import learners, theory

jax.config.update("jax_enable_x64", True)
KEY = jax.random.key(0)


def slope(x, y):
    return np.polyfit(np.log(x), np.log(y), 1)[0]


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
    (ax,), terms = panels(1), 10 ** np.arange(2, 13, 2)
    methods = {
        "Empirical": learners.Empirical(),
        "SparseOrHeavy(3, 0.1)": learners.SparseOrHeavy(3, 0.1),
        "Fourier(3)": learners.Fourier(3),
        "Auto": learners.Auto(),
    }
    errors = {name: [] for name in methods}
    for n in terms:
        target = theory.figure_1(n).table()
        # Counted under jit, every histogram has one size, so each learner compiles once.
        data = jax.jit(js.histogram)(target.sample(KEY, (6, 30_000)))
        for name, learner in methods.items():
            fits = js.learn(data, learner).law
            errors[name].append(np.mean([js.tv(fit, target) for fit in fits]))
    for name, found in errors.items():
        ax.loglog(terms, found, "o-", label=name)
    ax.set(xlabel="terms", ylabel="mean TV error", title="Figure 1's sum, 30,000 samples")
    ax.legend(fontsize=8)


def sample_complexity():
    def on_lattice(k):
        """Stride k - 1, and one term that makes every residue possible, unevenly."""
        ramp = np.append(np.arange(1, k) ** 2, 0)
        return js.siirv([np.bincount([0, k - 1]) / 2, ramp / ramp.sum()], counts=[400, 1])

    by_eps, by_k = panels(2)
    methods = {"Auto": lambda k, eps: learners.Auto(), "SparseOrHeavy": learners.SparseOrHeavy}
    sweeps = [
        (
            by_eps,
            [(3, eps) for eps in (0.2, 0.1, 0.05)],
            [5, 10, 20],
            "1 / eps",
            "k = 3. Optimal 2, the paper's proof 6",
        ),
        (by_k, [(k, 0.1) for k in (3, 5, 7)], [3, 5, 7], "k", "eps = 0.1. Optimal 1, the paper's proof 9"),
    ]
    for ax, settings, x, label, title in sweeps:
        for name, method in methods.items():
            found = [
                js.sample_complexity(KEY, on_lattice(k), method(k, eps), eps=eps, delta=0.3) for k, eps in settings
            ]
            estimate, low, high = np.array([(one.estimate, one.low, one.high) for one in found]).T
            text = f"{name}, exponent {slope(x, estimate):.2f}"
            ax.errorbar(x, estimate, [estimate - low, high - estimate], fmt="o-", capsize=3, label=text)
        ax.set(xscale="log", yscale="log", xlabel=label, ylabel="samples for 70% success", title=title)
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
        result = js.sweep(KEY, {name: js.flat(edges, masses / masses.sum())}, methods, samples=sizes, trials=24)
        exponent = slope(sizes, result.errors[0, 0].mean(axis=1))
        js.plot.sweep(result, ax).set_title(f"{name} on 1e9 points: exponent {exponent:.2f}, optimal -1/3")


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
        result = js.sweep(KEY, {title: law}, rivals, samples=[10, 40, 200, 800, 4000, 10**5], trials=24)
        js.plot.sweep(result, ax).set_title(title)
        if bound:
            ax.fill_between([10, bound[0]], bound[1], 1e-3, color="0.85", zorder=0)
            ax.annotate("no learner", (11, 0.7 * bound[1]), fontsize=8)


PICTURES = [figure_1, error_against_terms, sample_complexity, distance_to_lattice, shape_rates, hard_instances]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="any of: " + ", ".join(draw.__name__ for draw in PICTURES))
    parser.add_argument("--out", type=Path, default=Path("pictures"))
    options = parser.parse_args()
    if unknown := set(options.names) - {draw.__name__ for draw in PICTURES}:
        parser.error(f"there is no picture called {unknown.pop()}")
    options.out.mkdir(parents=True, exist_ok=True)
    plt.rcParams.update({"legend.fontsize": 8, "axes.titlesize": 10})
    for draw in PICTURES:
        if draw.__name__ in options.names or not options.names:
            start = time.perf_counter()
            draw()
            plt.savefig(path := options.out / f"{draw.__name__}.png", dpi=100)
            plt.close()
            print(f"{path}, {time.perf_counter() - start:.0f} s", flush=True)
