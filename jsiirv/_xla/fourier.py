"""Real Fourier transforms along the last axis that do not spread a NaN, and are quick on one long row.

cuFFT may mix the rows of a batch, so on an accelerator a row that is not finite is replaced by zeros, and marked
afterwards. The transform is a primitive, so that this holds under `vmap` and in a gradient too.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive

from jsiirv._xla.primitives import define_linear, shape_of

# With other lengths or more rows, XLA's own real transform is as quick.
_PAIRED_LENGTHS, _MOST_ROWS_PAIRED = range(2**14, 2**17 + 1), 4


def rfft(rows: Array, size: int) -> Array:
    """For an even `size`, which is at least the length of a row."""
    return _transform_p.bind(jnp.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, size - rows.shape[-1])]))


def irfft(spectra: Array) -> Array:
    """The inverse of `rfft`."""
    return _transform_p.bind(spectra)


def _plain(rows: Array) -> Array:
    return jnp.fft.irfft(rows) if jnp.iscomplexobj(rows) else jnp.fft.rfft(rows)


def on_a_cpu(rows: Array) -> Array:
    """XLA vectorises a real transform only across rows, but a complex one within a row too.

    So a few long rows are transformed as half as many complex numbers, each made of two neighbours.
    """
    size = 2 * (rows.shape[-1] - 1) if jnp.iscomplexobj(rows) else rows.shape[-1]
    if size not in _PAIRED_LENGTHS or math.prod(rows.shape[:-1]) > _MOST_ROWS_PAIRED:
        return _plain(rows)
    if jnp.iscomplexobj(rows):
        # As in any inverse of a real transform, the first and the last frequency have no imaginary part.
        place = jnp.arange(size // 2 + 1, dtype=jnp.int32)
        is_inner = (place > 0) & (place < size // 2)
        pairs = jnp.fft.ifft(_untangled(lax.complex(rows.real, rows.imag * is_inner), 1)[..., :-1])
        return jnp.stack([pairs.real, pairs.imag], axis=-1).reshape(*rows.shape[:-1], size)
    pairs = jnp.fft.fft(lax.complex(rows[..., ::2], rows[..., 1::2]))
    return _untangled(jnp.concatenate([pairs, pairs[..., :1]], axis=-1), -1)


def _untangled(spectra: Array, sign: int) -> Array:
    """From the transform of the pairs to that of the real row, or with a sign of 1, back again."""
    half = spectra.shape[-1] - 1
    # Each root of unity is the product of two from short tables.
    tables = [
        np.exp(sign * 1j * np.pi / half * steps) for steps in (np.arange(0, half + 1, 256)[:, None], np.arange(256))
    ]
    coarse, fine = lax.optimization_barrier(
        [table.astype(spectra.dtype) for table in (0.5j * sign * tables[0], tables[1])]
    )
    mirrored = spectra[..., ::-1].conj()
    return (spectra + mirrored) / 2 + (coarse * fine).reshape(-1)[: half + 1] * (spectra - mirrored)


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
    on_cpu=on_a_cpu,
    shape=lambda rows: shape_of(_plain, [rows]),
    transpose=_transpose,
)
