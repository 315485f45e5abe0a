"""Real Fourier transforms along the last axis that neither spread a NaN nor deadlock.

cuFFT may mix the rows of a batch, so on an accelerator a row that is not finite is replaced by zeros, and marked
afterwards. The transform is a primitive, so that this holds under `vmap` and in a gradient too.
"""

import math

import jax
import jax.numpy as jnp
import jaxlib
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive

from jsiirv._xla.primitives import define_linear, shape_of

# On a CPU, these releases share a transform among the threads of the pool in which it runs itself, and wait for them,
# so that several at once can deadlock. They share only a transform of several rows and at least this many entries.
_CAN_DEADLOCK, _LEAST_SHARED = jaxlib.__version__ in ("0.11.1", "0.11.2"), 2**15


def rfft(rows: Array, size: int) -> Array:
    """For an even `size`, which is at least the length of a row."""
    return _transform_p.bind(jnp.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, size - rows.shape[-1])]))


def irfft(spectra: Array) -> Array:
    """The inverse of `rfft`."""
    return _transform_p.bind(spectra)


def _plain(rows: Array) -> Array:
    return jnp.fft.irfft(rows) if jnp.iscomplexobj(rows) else jnp.fft.rfft(rows)


def in_pieces(rows: Array) -> Array:
    """By transforms too small to be shared, which can take over twice as long."""
    *batch, width = rows.shape
    size = 2 * (width - 1) if jnp.iscomplexobj(rows) else width
    count, most = math.prod(batch), max((_LEAST_SHARED - 1) // size, 1)
    if count <= most:
        return _plain(rows)
    # The library transforms several rows at once in vector registers, so their number is a power of two.
    flat, together = rows.reshape(count, width), 1 << most.bit_length() - 1

    def transform_piece(number: Array, results: Array) -> Array:
        # The last piece is moved back to fit, and overlaps the one before.
        piece = _plain(lax.dynamic_slice_in_dim(flat, number * together, together))
        return lax.dynamic_update_slice_in_dim(results, piece, number * together, 0)

    whole = shape_of(_plain, [jax.typeof(flat)])
    results = lax.fori_loop(0, -(-count // together), transform_piece, lax.empty(whole.shape, whole.dtype))
    return results.reshape(*batch, -1)


def rows_apart(rows: Array) -> Array:
    is_finite = jnp.isfinite(rows).all(axis=-1, keepdims=True)
    return jnp.where(is_finite, _plain(jnp.where(is_finite, rows, 0)), jnp.nan)


def _transpose(cotangent: Array, operand: ShapedArray) -> Array:
    is_inverse = jnp.issubdtype(operand.dtype, jnp.complexfloating)
    size = (cotangent if is_inverse else operand).shape[-1]
    # Each frequency but the first and the last also stands for its mirror image.
    weights = jnp.full(size // 2 + 1, 2 / size).at[:: size // 2].set(1 / size)
    return _transform_p.bind(cotangent).conj() * weights if is_inverse else irfft(cotangent.conj() / weights)


_transform_p: Primitive = define_linear(
    "real_transform",
    rows_apart,
    on_cpu=in_pieces if _CAN_DEADLOCK else _plain,
    shape=lambda rows: shape_of(_plain, [rows]),
    transpose=_transpose,
)
