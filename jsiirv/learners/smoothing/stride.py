"""Finding the lattice that samples lie on, whatever their shape."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv._xla.fusion import cpu_barrier
from jsiirv._xla.indexing import tally
from jsiirv.histogram import Histogram
from jsiirv.learners.order_statistics import OrderStatistics
from jsiirv.numerics.floats import as_float, difference

# Every stride up to this is tested on all the samples. Of the longer ones, only that which a few samples suggest is.
_LONGEST_TESTED = 12
_FEW = 48
# Multiples of the golden ratio spread evenly over 0..1, and fall into step with no lattice.
_LEVELS = tuple(np.arange(1, _FEW + 1) * (5**0.5 - 1) / 2 % 1)
# A stride must show this much evidence, and this much more for each residue after the first. Tuned.
_LEAST_EVIDENCE, _EVIDENCE_PER_RESIDUE = 4.5, 2.0
# Power between the peaks is taken for noise up to this many of its standard deviations above its mean. Beyond that it
# shows jagged data, whose peaks may by chance have the second number times as much. Tuned.
_NOISE, _JAGGEDNESS = 2.0, 3.0
# Two humps are no lattice: the deciles must span this many turns, unless most samples have one residue.
_FEWEST_TURNS = 2
# Of two strides that pass, one that parts the samples into more residues must gain this much for each, and as much
# for each doubling of their number. Tuned.
_GAIN_PER_RESIDUE = 3.0
# An allowance for the rounding of the evidence, in machine epsilons for each residue.
_ROUNDING = 8
# Far above the rounding of a variance of residues, and far below any difference that matters.
_TIE = 1e-3


class Comb(NamedTuple):
    """The lattice of the samples. Its turns start at `phase`, which is in 0..stride-1, and every stride from there."""

    stride: Array
    phase: Array
    residue: Array  # Of each cell, from the start of its turn.
    turn: Array


def find_comb(data: Histogram, low: Array, longest: int) -> Comb:
    """The turns start at `low` if the first of them holds a sample, and otherwise where the residues are sparse."""
    marks = cpu_barrier(OrderStatistics.of(data).quantiles(np.array([0, 0.1, 0.9, *_LEVELS])))
    least, between_deciles, few = marks[0], difference(marks[2], marks[1]), marks[3:]
    stride = _best_stride(data, between_deciles, few, longest) if longest > 1 else jnp.ones_like(low)
    turn, residue = jnp.divmod(data.values, stride)
    # Counted from the least sample, so that a shift of all samples changes nothing.
    start = least % stride
    counts = as_float(tally(residue - start + stride * (residue < start), data.counts, longest))
    phase = jnp.where(least - stride < low, low, start + _tightest_start(counts, as_float(stride))) % stride
    return Comb(stride, phase, residue - phase + stride * (residue < phase), turn - (residue < phase))


def _tightest_start(counts: Array, stride: Array) -> Array:
    """The residue that has samples, and from which they vary least. Those before it move up by a stride."""
    shares, residues = counts / counts.sum(), np.arange(len(counts))
    deviations = residues - jnp.sum(shares * residues)
    moved, moment = jnp.matmul(
        jnp.stack([shares, shares * deviations]), np.tri(len(counts), k=-1).T, precision="highest"
    )
    # With a stride of 2 both starts tie, and the fuller residue is taken.
    growth = 2 * moment + stride * moved * (1 - moved) - _TIE * shares
    return jnp.argmin(jnp.where(counts > 0, growth, jnp.inf))


def _counts_modulo(values: Array, counts: Array, moduli: Array | np.ndarray, most: int) -> Array:
    """`[moduli, most]`."""
    residues = (values % jnp.asarray(moduli, values.dtype)[:, None]).astype(jnp.int32)
    slots = residues + most * np.arange(len(moduli), dtype=np.int32)[:, None]
    return tally(slots.reshape(-1), jnp.tile(counts, len(moduli)), len(moduli) * most).reshape(-1, most)


def _suggested_stride(samples: Array, longest: int) -> Array:
    """The long stride at which unequal samples most often share a residue, relative to chance."""
    strides = np.arange(_LONGEST_TESTED + 1, longest + 1)
    ties = jnp.sum(samples == samples[:, None], dtype=jnp.int32)
    counts = _counts_modulo(samples, jnp.ones(_FEW, jnp.int32), strides, longest)
    shared, pairs = as_float(jnp.sum(counts**2, axis=1, dtype=jnp.int32) - ties), as_float(_FEW**2 - ties)
    return strides[0] + jnp.argmax((shared * strides - pairs) / np.sqrt(strides))


class _Power(NamedTuple):
    """Of the characteristic function, times the number of samples, for each of some strides c."""

    peaks: Array  # At the multiples of 1 / c.
    between: Array  # Halfway between those.
    residues: Array  # How many have a sample.


def _power(counts: Array, strides: Array) -> _Power:
    """From the counts modulo twice each stride. By Parseval's identity, both powers are sums of squares."""
    counts = as_float(counts)
    slots, size, total = np.arange(counts.shape[1] // 2), as_float(strides), counts[0].sum()
    first, second = counts[:, : len(slots)], jnp.take_along_axis(counts, strides[:, None] + slots, axis=1)
    parts = (first + second - total / size[:, None]) ** 2, (first - second) ** 2, as_float(first + second > 0)
    peaks, between, residues = jnp.sum(jnp.stack(parts), axis=2, where=slots < strides[:, None])
    return _Power(peaks * size / total, between * size / total, residues)


def _best_stride(data: Histogram, between_deciles: Array, few: Array, longest: int) -> Array:
    """A stride shows as peaks. Narrow or jagged data have power there too, but as much between them."""
    short = np.arange(2, min(longest, _LONGEST_TESTED) + 1)
    # Values are first reduced by a multiple of all the moduli, which fits 32 bits. A long histogram is folded by it.
    common = math.lcm(*(2 * short).tolist())
    values, counts = cpu_barrier((data.values % common).astype(jnp.int32)), data.counts
    if len(values) > common:
        values, counts = jnp.arange(common, dtype=jnp.int32), tally(values, counts, common)
    strides = jnp.asarray(short, data.values.dtype)
    power = _power(_counts_modulo(values, counts, 2 * short, 2 * int(short[-1])), strides)
    if longest > _LONGEST_TESTED:
        long = _suggested_stride(few, longest)[None]
        of_long = _power(_counts_modulo(data.values, data.counts, 2 * long, 2 * longest), long)
        strides, power = jax.tree.map(jnp.append, (strides, power), (long, of_long))
    size = as_float(strides)
    # The noise in the power grows with this, which runs from 1 for even residues to the stride for one alone.
    crowding = 1 + power.peaks / as_float(data.counts.sum())
    rise = power.peaks - _JAGGEDNESS * jnp.maximum(power.between - size - _NOISE * jnp.sqrt(2 * size * crowding), 0)
    # A multiple of the stride has the same peaks, so rounding alone must not be able to favour it.
    rise -= _ROUNDING * jnp.finfo(size.dtype).eps * size * power.peaks
    passes = rise / 2 > _LEAST_EVIDENCE + _EVIDENCE_PER_RESIDUE * (size - 1)
    passes &= (between_deciles >= _FEWEST_TURNS * size) | (crowding > size / 2 + 0.5)
    gains = rise / 2 / jnp.max(crowding, where=passes, initial=1) - _GAIN_PER_RESIDUE * (
        power.residues + jnp.log2(power.residues)
    )
    return jnp.where(passes.any(), strides[jnp.argmax(jnp.where(passes, gains, -jnp.inf))], 1)
