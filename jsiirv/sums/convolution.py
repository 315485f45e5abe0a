"""Three ways to add independent partial sums. The transforms take `masses[group, nodes, width]`.

A transform's error is absolute, and the errors of many nodes add up. So a result is cleared of noise
before it goes on, by a cut at the noise floor or by its exact support, and never by clipping at 0, which
would bias it. Cleared cells keep their derivatives, which are not 0 at a probability of 0.
"""

import functools
import operator

import jax.numpy as jnp
from jax import Array, lax

from jsiirv import _precision
from jsiirv._sizes import next_power_of_two
from jsiirv._xla.fourier import irfft, rfft
from jsiirv._xla.sliding import convolve
from jsiirv.numerics.floats import with_value

# A transform's noise stays below this many roundings of its largest cell. A CPU's reaches 3.7, and the rest is a margin
# for other devices' libraries.
NOISE_FLOOR = 12
# Nodes up to this wide are too narrow to fill a vector register, so they are vectorised across the nodes.
_WIDEST_NARROW = 7

# Integer vectors of this norm have a convolution below 2**18, of which 1/2 is 16 roundings in float32.
_EXACT_NORM = 500


def transform_size(width: int) -> int:
    """The least fast length of at least `width`."""
    odd_parts = (1, 3, 5, 9, 15, 25, 27, 45, 75)
    return min(odd * max(2, next_power_of_two(-(-width // odd))) for odd in odd_parts)


def cut_below(masses: Array, floor: Array) -> Array:
    return with_value(jnp.where(masses <= floor, 0, masses), masses)


def window_of_cycle(cyclic: Array, origin: Array, shift: Array | int, width: int, span: Array) -> tuple[Array, Array]:
    """A window round `origin + shift` and within 0..span, and its first value. Cell 0 of `cyclic` is for `origin`."""
    start = jnp.clip(origin + shift - width // 2, 0, jnp.maximum(span + 1 - width, 0))
    return lax.dynamic_slice_in_dim(jnp.tile(cyclic, 2), (start - origin) % len(cyclic), width), start


def direct_pairs(first: Array, second: Array) -> Array:
    """Of nodes `[nodes, width]`: sums of products, with small relative error in every cell. For narrow nodes."""
    if first.shape[-1] > _WIDEST_NARROW:
        return convolve(first, second)
    return convolve(first.T, second.T, 0).T


def direct_levels(masses: Array, nodes: int = 1, scale: float = 1.0) -> Array:
    """From `masses[nodes * m, width]`, the sums of every m-th node, `[nodes, width]`. Each product is scaled."""
    waiting = []
    while (count := len(masses) // nodes) > 1:
        half = count // 2 * nodes
        # An odd one out joins at the end.
        waiting += [masses[2 * half :]] * (count % 2)
        masses = direct_pairs(masses[:half], masses[half : 2 * half]) * scale
    return functools.reduce(lambda short, long: direct_pairs(short, long) * scale, [*waiting, masses])


def fourier_groups(masses: Array, width: int) -> Array:
    """The cyclic convolution of each group, at a length of at least `width`."""
    result = irfft(functools.reduce(operator.mul, rfft(masses, transform_size(width))))
    return cut_below(result, NOISE_FLOOR * _precision.epsilon() * result.max(axis=-1, keepdims=True))


def split_pairs(masses: Array, *, holes: bool) -> Array:
    """A transform with about eight more bits, for float32. The result is not normalised.

    Each node is scaled and split into integers and a remainder. The integers' convolution is rounded
    back to exact, so only the remainders bring noise. With `holes`, cells that no pair of possible
    values reaches are set to 0, by convolving the supports.
    """
    size = transform_size(2 * masses.shape[-1] - 1)
    fixed = lax.stop_gradient(masses)
    peak = fixed.max(axis=-1, keepdims=True)
    # The peak lands on an integer, so a node that is nearly an atom leaves a tiny remainder.
    whole_peak = jnp.ceil(_EXACT_NORM * peak / jnp.linalg.norm(fixed, axis=-1, keepdims=True))
    scaled = lax.optimization_barrier(masses * (whole_peak / peak))
    whole = jnp.round(lax.stop_gradient(scaled))
    exact, rest = rfft(whole, size), rfft(scaled - whole, size)
    result = jnp.round(irfft(exact[0] * exact[1]))
    result += irfft(exact[0] * rest[1] + rest[0] * (exact[1] + rest[1]))
    if not holes:
        return result
    support = rfft((fixed != 0).astype(fixed.dtype), size)
    impossible = irfft(support[0] * support[1]) < 0.5
    return with_value(jnp.where(impossible, 0, result), result)
