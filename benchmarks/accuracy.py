"""`Auto`'s errors beside the best simple estimate. Run: python benchmarks/accuracy.py [--data FOLDER] [--rows]

All estimators see the same draws. The peer is chosen with hindsight for each law and sample size.
"""

import argparse
import functools
from pathlib import Path

import jax
import numpy as np
import populations
from scipy import signal, special, stats

import jsiirv as js

jax.config.update("jax_enable_x64", True)

# Room for estimates to spill into.
MARGIN = 64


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


def mean_loss(estimates, probs):
    """The log loss on new samples, less that of the truth."""
    held = probs > 0
    return np.mean(np.log(probs[held] / np.maximum(estimates[:, held], 1e-300)) @ probs[held])


class Draws:
    """Histograms of one law, and the errors of each estimate from them."""

    def __init__(self, masses, samples, trials):
        self.low, self.samples = np.flatnonzero(masses)[0], samples
        self.probs = np.pad(masses[self.low :], MARGIN)
        self.counts = np.zeros((trials, len(self.probs)), int)
        self.counts[:, self.probs > 0] = np.random.default_rng(samples).multinomial(samples, masses[masses > 0], trials)

    def fitted(self, learner):
        """Its masses where the law has any. Cells are padded, so that few sizes compile."""
        cells = np.flatnonzero(self.probs)
        extra = next(size for size in (256, 2048, 2**15) if size >= len(cells)) - len(cells)
        x, counts = (
            np.pad(cells + self.low - MARGIN, (0, extra), "edge"),
            np.pad(self.counts[:, cells], ((0, 0), (0, extra))),
        )
        law = js.learn(js.Histogram(*map(jax.numpy.asarray, np.broadcast_arrays(x, counts))), learner).law
        estimates = np.zeros(self.counts.shape)
        estimates[:, cells] = np.asarray(law.pmf(x[:, None])).T[:, : len(cells)]
        return estimates

    @functools.cached_property
    def kernels(self):
        """The error and the loss of a Gaussian kernel estimate, each at its best bandwidth."""
        found, spread = [], np.sqrt(np.cov(np.arange(len(self.probs)), aweights=self.probs, ddof=0))
        for bandwidth in np.geomspace(0.25, spread, 24):
            kernel = stats.norm.pdf(np.arange(-int(6 * bandwidth) - 1, int(6 * bandwidth) + 2) / bandwidth)
            estimates = signal.fftconvolve(self.counts / self.samples, kernel[None] / kernel.sum(), "same", axes=1)
            # The floor forgives the estimate for the values that it misses.
            found.append((mean_tv(estimates, self.probs), mean_loss(np.maximum(estimates, 1e-12), self.probs)))
        return np.min(found, axis=0)

    def histogram(self):
        return mean_tv(self.counts / self.samples, self.probs)

    def kernel(self):
        return min(self.histogram(), self.kernels[0])

    def normal(self, k):
        errors = (normal_error(self.counts / self.samples, self.probs, stride) for stride in range(1, k))
        return min(self.histogram(), *errors)

    def least_loss(self):
        """Add-a-half and Good and Turing's estimate are told the law's range."""
        width, seen = len(self.probs) - 2 * MARGIN, self.counts > 0
        unseen = np.maximum(np.sum(self.counts == 1, axis=1, keepdims=True), 0.5) / self.samples
        each = unseen / np.maximum(width - seen.sum(axis=1, keepdims=True), 1)
        estimates = (
            (self.counts + 0.5) / (self.samples + width / 2),
            np.where(seen, self.counts / self.samples * (1 - unseen), each),
        )
        return min(self.kernels[1], *(mean_loss(own, self.probs) for own in estimates))


def groups(folder):
    """Each group's laws, its sample sizes, and its peer as a function of the law's name and the draws."""
    sums = {name: masses for name, (masses, _) in populations.sums().items()}
    sizes = [10**3, 10**4, 10**5]
    yield "Counts", populations.counts(), sizes, lambda _, draws: draws.kernel()
    yield "Smooth laws", populations.smooth(), sizes, lambda _, draws: draws.kernel()
    yield "Smooth laws, 100 samples", populations.smooth(), [100], lambda _, draws: draws.kernel()
    yield "Long strides", populations.long_strides(), [10**3, 30_000], lambda _, draws: draws.histogram()
    yield "Sums", sums, [10**3, 30_000], lambda name, draws: draws.normal(populations.sums()[name][1])
    if folder:
        yield "Real tables", populations.real_tables(folder), [200, 2000], lambda _, draws: draws.histogram()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--data", type=Path, help="a folder of tables: sample_*.csv, with a value and a count a row")
    parser.add_argument("--rows", action="store_true", help="print each law's ratios too")
    options = parser.parse_args()
    print("| Laws | Error over the peer's | Worst | Log loss over the peer's | Worst |\n" + "|---" * 5 + "|")
    for group, laws, sizes, peer in groups(options.data):
        ratios = {"": [], ", held out": []}
        for name, masses in laws.items():
            for samples in sizes:
                draws = Draws(masses, samples, options.trials)
                estimates = draws.fitted(js.learners.Auto())
                error = mean_tv(estimates, draws.probs) / peer(name, draws)
                loss = mean_loss(estimates, draws.probs) / draws.least_loss()
                ratios[", held out" * name.endswith("*")].append((error, loss))
                if options.rows:
                    print(f"| {name}, {samples:,} samples | {error:.2f} | | {loss:.2f} | |", flush=True)
        for part, found in ratios.items():
            figures = np.ravel([stats.gmean(found), np.max(found, axis=0)], "F")
            print(f"| {group}{part} |", " | ".join(f"{figure:.2f}" for figure in figures), "|", flush=True)


if __name__ == "__main__":
    main()
