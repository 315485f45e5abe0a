"""Learning a sum by keeping the large coefficients of its Fourier transform."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv._xla.fourier import irfft, rfft
from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.indexing import IN_BOUNDS, tally
from jsiirv.histogram import Histogram
from jsiirv.laws.families.curve import Curve, edges_at
from jsiirv.learners.base import LARGEST_K, Fit, Learner, longest_stride
from jsiirv.learners.bounds import possible_range
from jsiirv.learners.order_statistics import piece_of_each_cell
from jsiirv.learners.smoothing.core import core_of
from jsiirv.learners.smoothing.stride import find_comb
from jsiirv.numerics.floats import as_float, difference
from jsiirv.status import Status

_PIECES = 256
# A coefficient is kept if it is this many standard errors from 0, as noise is once in exp(2.3**2), or 200, times.
# It was tuned on the sums of benchmarks/accuracy.py.
_THRESHOLD = 2.3
# A sample within the range of this many terms from the median is never a stray.
_SLACK_IN_TERMS = 4
# A mass below this many machine epsilons of the largest is taken for the transform's rounding.
_ROUNDING = 16


def _from_fractions(size: int, k: int) -> np.ndarray:
    """The distance from each frequency of a real transform to the nearest fraction with a denominator below k."""
    denominators = np.arange(1, longest_stride(k) + 1)
    multiples = np.arange(size // 2 + 1)[:, None] / size * denominators
    return np.min(abs(multiples - np.round(multiples)) / denominators, axis=1)


@dataclasses.dataclass(frozen=True)
class Fourier(Learner):
    """Learn a sum of any number of terms on k consecutive values from its sparse Fourier transform.

    From Diakonikolas, Kane and Stewart, "Optimal Learning via the Fourier Transform for Sums of Independent Integer
    Random Variables". The transform of such a sum is negligible except near fractions with a denominator below k.
    This keeps the empirical coefficients there that stand clear of the noise, inverts, and clips at 0. It needs
    about `k / eps**2` samples, up to logarithms. The constants are ours. A wide sum is first binned along its
    lattice, so that the transform, and the result, have a fixed size. The result has no mass below 0 unless a
    sample is negative.

    It trusts that the data are such a sum; `Auto` does not.

    Args:
        k: each term lies on k consecutive values. A plain integer from 1 to 64.

    Raises:
        ValueError: if `k` is out of range.

    Example:
        >>> import jsiirv as js
        >>> fit = js.learn(js.histogram([0, 2, 4, 6], [125, 375, 375, 125]), js.learners.Fourier(k=3))
        >>> print(fit.stride, f"{fit.law.pmf(2):.1f}")
        2 0.4
    """

    k: int

    def __post_init__(self) -> None:
        self._settle(k=_input.as_size("k", self.k, most=LARGEST_K))

    def fit_histogram(self, key: Array, data: Histogram) -> Fit:
        longest = longest_stride(self.k)
        core = core_of(data, _SLACK_IN_TERMS * self.k)
        low, high = possible_range(data, *self.domain())
        comb = find_comb(data, low, longest)
        origin = core.median - (core.median - comb.phase) % comb.stride
        stride, total, size = comb.stride, core.total, _PIECES * longest
        # The window has `_PIECES` pieces, each of `length` turns of the lattice.
        reach = jnp.sqrt(core.variance * 2 * jnp.log(total)) + self.k / 2
        length = jnp.ceil(2 * reach / as_float(stride) / _PIECES)
        centre = jnp.round((difference(core.median, origin) + core.shift) / as_float(stride))
        edges = edges_at(origin, centre + length * (jnp.arange(_PIECES + 1) - _PIECES // 2), stride)
        piece = piece_of_each_cell(data, edges)
        inside = (piece >= 0) & (piece < _PIECES) & (core.counts > 0)
        binned = as_float(tally(inside * (piece * stride + comb.residue), inside * data.counts, size))

        spectrum = rfft(binned, size)
        # The transform of a sum of variance v is at most exp(-8 v d**2), at a distance d from those fractions.
        possible = 8 * core.variance / length**2 * _from_fractions(size, self.k) ** 2 <= jnp.log(total) / 2
        # A coefficient near 1 is nearly exact, since one sample's contribution has variance 1 - |coefficient|**2.
        power = spectrum.real**2 + spectrum.imag**2
        large = power >= _THRESHOLD**2 * (total - power / total)
        # Frequency 0 is the total mass. It could fail that test when a few samples lie outside the window.
        kept = possible & large | (np.arange(len(spectrum)) == 0)
        smooth = irfft(jnp.where(kept, spectrum, 0))

        residue = jnp.arange(longest)
        cells = jnp.arange(_PIECES, dtype=jnp.int32)[:, None] * stride.astype(jnp.int32) + residue.astype(jnp.int32)
        # XLA does not vectorise a loop that contains a lookup. The barrier keeps it in a kernel of its own.
        masses = cpu_barrier(smooth.at[cells].get(**IN_BOUNDS))
        noise = _ROUNDING * jnp.finfo(smooth.dtype).eps * smooth.max()
        middles = (jnp.arange(_PIECES) - _PIECES // 2 + 0.5) * length * as_float(stride)
        # Beyond the reach there is only ripple, which clipping would turn into mass.
        held = (abs(middles) <= reach + as_float(stride)) & (edges[1:] > edges[:-1])
        masses = jnp.where(held[:, None] & (residue < stride) & (masses > noise), masses, 0)
        around = jnp.pad(masses, ((1, 1), (0, 0)))
        tilts = jnp.clip((around[2:] - around[:-2]) / (4 * jnp.where(masses > 0, masses, 1)), -1, 1)
        # The barrier stops XLA from working the curve out again in each kernel of the cut, which also normalises it.
        curve = cpu_barrier(Curve(edges, masses, tilts, stride))
        parameters = {"stride": stride, "mean": as_float(core.median) + core.shift, "variance": core.variance}
        return Fit(curve.within(low, high), jnp.asarray(Status.OK), stride, parameters=parameters)
