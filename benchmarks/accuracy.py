"""The learners' errors beside the best simple estimate. Run: python benchmarks/accuracy.py [--data FOLDER]

All estimators see the same draws. The peer is chosen with hindsight for each sum and sample size: the histogram, the
discretised normal fit, the Gaussian kernel estimate at its best bandwidth, or a discretised normal times the residues'
shares, at its best stride.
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
# These had no part in the tuning or the design.
HELD_OUT = set(list(CASES)[2::3]) - {"30 terms, k = 10"}
PEERS = ["histogram", "normal", "kernel", "lattice normal"]


def mean_tv(estimates, probs):
    """What an estimate lacks of 1 lies outside the table."""
    return np.mean(abs(estimates - probs).sum(axis=1) + abs(1 - estimates.sum(axis=1))) / 2


def normal_error(shares, probs, stride):
    """Of the best fit of stride * Z + Y, with Z a discretised normal and Y the samples' residues.

    The variance is taken with and without Sheppard's correction, and about each of three centres for a residue: the
    mean of all samples; that mean with Y's taken out and the residue put back; and the residue's own mean.
    """
    extra = -len(probs) % stride
    probs, grid = np.pad(probs, (0, extra)), np.pad(shares, ((0, 0), (0, extra))).reshape(len(shares), -1, stride)
    x = np.arange(len(probs) + stride).reshape(-1, stride)
    residues, sums = grid.sum(axis=1, keepdims=True), np.sum(grid * x[:-1], axis=1, keepdims=True)
    mean = sums.sum(axis=2, keepdims=True)
    # Y may wrap round, as in 4, 0, 1 modulo 5. It starts at the residue that makes its true variance least.
    truth = probs.reshape(-1, stride).sum(axis=0)
    y = min((np.roll(x[0], start) for start in range(stride)), key=lambda y: truth @ y**2 - (truth @ y) ** 2)
    centres = [mean, mean + y - (residues @ y)[..., None], sums / np.maximum(residues, 1e-300)]

    def error(centre, less):
        variance = np.sum(grid * (x[:-1] - centre) ** 2, axis=(1, 2), keepdims=True) - less
        below = special.ndtr((x - stride / 2 - centre) / np.sqrt(np.maximum(variance, 1e-9)))
        return mean_tv((residues * np.diff(below, axis=1)).reshape(len(shares), -1), probs)

    return min(error(centre, less) for centre in centres for less in (0, stride**2 / 12))


def peer_errors(shares, probs, k):
    """In the order of `PEERS`. The last tries every stride from 2 to below k."""
    x = np.arange(len(probs))
    variance = shares @ x**2 - (shares @ x) ** 2

    def smoothed(bandwidth):
        kernel = stats.norm.pdf(np.arange(-int(5 * bandwidth) - 1, int(5 * bandwidth) + 2) / bandwidth)
        return signal.fftconvolve(shares, kernel[None] / kernel.sum(), "same", axes=1)

    bandwidths = np.geomspace(0.25, np.sqrt(variance.mean()), 24)
    kernel = min(mean_tv(smoothed(bandwidth), probs) for bandwidth in bandwidths)
    lattice = min((normal_error(shares, probs, stride) for stride in range(2, k)), default=np.inf)
    return mean_tv(shares, probs), normal_error(shares, probs, 1), kernel, lattice


def errors(probs, samples, learners, trials, k=2):
    """The peers' mean errors, then each learner's."""
    # Room for estimates to spill into, and few sizes to compile.
    probs = np.pad(probs / probs.sum(), (MARGIN, MARGIN + -len(probs) % 1024))
    counts = np.random.default_rng(samples).multinomial(samples, probs, trials)
    x = np.arange(len(probs))
    data = js.Histogram(*map(jax.numpy.asarray, np.broadcast_arrays(x, counts)))
    fitted = [np.asarray(js.learn(data, learner).law.pmf(x[:, None])).T for learner in learners]
    return [*peer_errors(counts / samples, probs, k), *(mean_tv(estimates, probs) for estimates in fitted)]


def sums(trials):
    print(
        "| Sum | Best peer at 1e4 | Its error | `Auto` over the peer, at 1e3 | 1e4 | 1e5 | 1e6 | `Fourier`, all sizes |"
    )
    print("|---" * 8 + "|")
    ratios = []
    for name, case in CASES.items():
        table = np.asarray(case.law.table().probs)
        learners = [js.learners.Auto(), js.learners.Fourier(case.k)]
        probs = np.trim_zeros(table * (table > 1e-14))
        peers, ours = np.split(
            np.transpose([errors(probs, m, learners, trials, case.k) for m in SAMPLES]), [len(PEERS)]
        )
        auto, fourier = ours / peers.min(axis=0)
        ratios.append((auto, fourier, ours[0] / peers[:-1].min(axis=0)))
        cells = [name + " *" * (name in HELD_OUT), PEERS[peers[:, 1].argmin()], f"{peers[:, 1].min():.4f}"]
        print("|", " | ".join(cells + [f"{ratio:.2f}" for ratio in (*auto, stats.gmean(fourier))]), "|", flush=True)
    print(
        "\n| Sums | `Auto` over the peer | Its median | Its worst case | `Fourier` over the peer "
        "| `Auto` over the peers that ignore lattices |"
    )
    print("|---" * 6 + "|")
    lattice, held = np.array([(case.has_lattice, name in HELD_OUT) for name, case in CASES.items()]).T
    groups = {"With a lattice": lattice, "Without": ~lattice}
    for name, chosen in (groups | {f"{name}, held out": kind & held for name, kind in groups.items()}).items():
        auto, fourier, plain = np.array(ratios)[chosen].swapaxes(0, 1).reshape(3, -1)
        figures = stats.gmean(auto), np.median(auto), auto.max(), stats.gmean(fourier), stats.gmean(plain)
        print(f"| {name} |", " | ".join(f"{figure:.2f}" for figure in figures), "|")


def populations(folder, trials):
    print(
        "\n| Population | Samples | Histogram's error | Best kernel over it | `Auto` over it |\n|---|---|---|---|---|"
    )
    for path in sorted(folder.glob("sample_*.csv")):
        values, counts = np.loadtxt(path, delimiter=",", skiprows=1, dtype=int).T
        for samples in [20, 100, 500, 5000, 10**5, 10**7] if "nfl" in path.name else [500]:
            plain, _, kernel, _, auto = errors(np.bincount(values, counts), samples, [js.learners.Auto()], trials)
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
