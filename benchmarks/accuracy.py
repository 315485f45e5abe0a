"""The learners' errors beside the best simple estimate. Run: python benchmarks/accuracy.py [--data FOLDER]

All estimators see the same draws. The peer is chosen with hindsight for each sum and sample size: the histogram, the
discretised normal fit, or the Gaussian kernel estimate at its best bandwidth.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from scipy import signal, special, stats

import jsiirv as js

jax.config.update("jax_enable_x64", True)

SAMPLES = [10**3, 10**4, 10**5, 10**6]
MARGIN = 64
CASES = js.theory.named_sums()
# These were kept out of the tuning.
HELD_OUT = list(CASES)[2::3]


def mean_tv(estimates, probs):
    """What an estimate lacks of 1 lies outside the table."""
    return np.mean(abs(estimates - probs).sum(axis=1) + abs(1 - estimates.sum(axis=1))) / 2


def simple_errors(shares, probs):
    """Of the histogram, the normal fit with or without Sheppard's correction, and the best kernel estimate."""
    x = np.arange(len(probs))
    mean = (shares @ x)[:, None]
    variance = np.sum(shares * (x - mean) ** 2, axis=1, keepdims=True)
    edges = np.arange(len(probs) + 1) - 0.5 - mean
    normal = min(mean_tv(np.diff(special.ndtr(edges / np.sqrt(variance - less))), probs) for less in (0, 1 / 12))

    def smoothed(bandwidth):
        kernel = stats.norm.pdf(np.arange(-int(5 * bandwidth) - 1, int(5 * bandwidth) + 2) / bandwidth)
        return signal.fftconvolve(shares, kernel[None] / kernel.sum(), "same", axes=1)

    bandwidths = np.geomspace(0.25, np.sqrt(variance.mean()), 24)
    return mean_tv(shares, probs), normal, min(mean_tv(smoothed(bandwidth), probs) for bandwidth in bandwidths)


def errors(probs, samples, learners, trials):
    """The three simple estimates' mean errors, then each learner's."""
    # Room for estimates to spill into, and few sizes to compile.
    probs = np.pad(probs / probs.sum(), (MARGIN, MARGIN + -len(probs) % 1024))
    counts = np.random.default_rng(samples).multinomial(samples, probs, trials)
    x = np.arange(len(probs))
    data = js.Histogram(*map(jax.numpy.asarray, np.broadcast_arrays(x, counts)))
    fitted = [np.asarray(js.learn(data, learner).law.pmf(x[:, None])).T for learner in learners]
    return [*simple_errors(counts / samples, probs), *(mean_tv(estimates, probs) for estimates in fitted)]


def sums(trials):
    print(
        "| Sum | Best peer at 1e4 | Its error | `Auto` over the peer, at 1e3 | 1e4 | 1e5 | 1e6 | `Fourier`, all sizes |"
    )
    print("|---" * 8 + "|")
    ratios = []
    for name, case in CASES.items():
        table = np.asarray(case.law.table().probs)
        learners = [js.learners.Auto(), js.learners.Fourier(case.k)]
        found = np.array([errors(np.trim_zeros(table * (table > 1e-14)), m, learners, trials) for m in SAMPLES])
        auto, fourier = found[:, 3:].T / found[:, :3].min(axis=1)
        ratios.append((auto, fourier))
        peer = ["histogram", "normal", "kernel"][found[1, :3].argmin()]
        cells = [name + " *" * (name in HELD_OUT), peer, f"{found[1, :3].min():.4f}"]
        print("|", " | ".join(cells + [f"{ratio:.2f}" for ratio in (*auto, stats.gmean(fourier))]), "|", flush=True)
    print("\n| Sums | `Auto` over the peer | Its worst case | `Fourier` over the peer |\n|---|---|---|---|")
    lattice, held = np.array([(case.has_lattice, name in HELD_OUT) for name, case in CASES.items()]).T
    groups = {"With a lattice": lattice, "Without": ~lattice}
    for name, chosen in (groups | {f"{name}, held out": kind & held for name, kind in groups.items()}).items():
        auto, fourier = np.array(ratios)[chosen].swapaxes(0, 1)
        print(f"| {name} | {stats.gmean(auto, None):.2f} | {auto.max():.2f} | {stats.gmean(fourier, None):.2f} |")


def populations(folder, trials):
    print(
        "\n| Population | Samples | Histogram's error | Best kernel over it | `Auto` over it |\n|---|---|---|---|---|"
    )
    for path in sorted(folder.glob("sample_*.csv")):
        values, counts = np.loadtxt(path, delimiter=",", skiprows=1, dtype=int).T
        for samples in [20, 100, 500, 5000, 10**5, 10**7] if "nfl" in path.name else [500]:
            plain, _, kernel, auto = errors(np.bincount(values, counts), samples, [js.learners.Auto()], trials)
            name = path.stem.removeprefix("sample_").replace("_", " ")
            print(f"| {name} | {samples:,} | {plain:.2g} | {kernel / plain:.3f} | {auto / plain:.3f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument(
        "--data", type=Path, help="a folder of populations: sample_*.csv, with a value and a count a row"
    )
    options = parser.parse_args()
    sums(options.trials)
    if options.data:
        populations(options.data, options.trials)
