"""Finding the lattice that samples lie on, whatever their shape."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv._xla.indexing import tally
from jsiirv.histogram import Histogram
from jsiirv.numerics.floats import as_float

# A stride must show this much evidence, and this much more for each residue after the first. Tuned.
_LEAST_EVIDENCE, _EVIDENCE_PER_RESIDUE = 4.5, 2.7
# Power up to this level beside a peak is taken for noise. The power of noise is exponential with mean 1, so it is
# higher once in exp(6), or 400, times.
_NOISE_POWER = 6.0
# An allowance for the rounding of the evidence, in machine epsilons for each residue.
_ROUNDING = 8


class Comb(NamedTuple):
    """The lattice of the samples. Residues are counted from `origin`, which lies within a stride of the median."""

    stride: Array
    origin: Array
    residue: Array  # Of each cell.
    counts: Array  # Of each residue, padded to the longest stride.


def find_comb(data: Histogram, median: Array, longest: int) -> Comb:
    stride = _best_stride(data, longest) if longest > 1 else jnp.ones_like(median)
    origin = median - stride // 2
    # This is (values - origin) % stride, without that difference, which might overflow.
    residue = (data.values + (stride - origin % stride)) % stride
    return Comb(stride, origin, residue, as_float(tally(residue, data.counts, longest)))


def _best_stride(data: Histogram, longest: int) -> Array:
    """A stride c shows as peaks of the characteristic function at multiples of 1 / c.

    Narrow or jagged data have power there too, but as much halfway between, so only the rise above that counts.
    """
    strides, slots = np.arange(2, longest + 1), np.arange(2 * longest)

    # Stride c needs only the counts modulo 2 * c. A long histogram is first folded by a multiple of all those moduli.
    values, counts, common = data.values, data.counts, math.lcm(*(2 * strides).tolist())
    if len(values) > common:
        values, counts = jnp.arange(common), tally(values % common, counts, common)
    slot = values % (2 * strides[:, None]).astype(values.dtype) + len(slots) * jnp.arange(len(strides))[:, None]
    counts = as_float(tally(slot.reshape(-1), jnp.tile(counts, len(strides)), len(strides) * len(slots)))
    counts = counts.reshape(len(strides), -1)
    angles = np.pi * slots[:, None] * slots / strides[:, None, None]
    waves = jnp.einsum("sr,wsfr->wsf", counts, np.stack([np.cos(angles), np.sin(angles)]), precision="highest")
    # Entry [c - 2, f] is at the frequency f / (2 * c), so an even f is a peak and an odd f lies between two.
    size = jnp.sqrt((waves[0] ** 2 + waves[1] ** 2) / counts[0].sum())
    beside = jnp.sqrt(jnp.maximum(jnp.maximum(size[:, 1:-1:2], size[:, 3::2]) ** 2 - _NOISE_POWER, 0))
    rise = jnp.where(slots[1:longest] < strides[:, None], jnp.maximum(size[:, 2::2] - beside, 0), 0)
    # A multiple of the stride has the same peaks, so rounding alone must not be able to favour it.
    evidence = jnp.sum(rise**2, axis=1) / 2 * (1 - _ROUNDING * jnp.finfo(size.dtype).eps * strides)
    return 1 + jnp.argmax(jnp.pad(evidence - _LEAST_EVIDENCE - _EVIDENCE_PER_RESIDUE * (strides - 1), (1, 0))).astype(
        data.values.dtype
    )
