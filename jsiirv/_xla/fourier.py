"""Real Fourier transforms along the last axis that do not spread a NaN.

cuFFT may mix the rows of a batch, so on an accelerator a row that is not finite is replaced by zeros, and marked
afterwards. The transform is a primitive, so that this holds under `vmap` and in a gradient too.
"""

import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive

from jsiirv._xla.primitives import define_linear, shape_of


def rfft(rows: Array, size: int) -> Array:
    """For an even `size`, which is at least the length of a row."""
    return _transform_p.bind(jnp.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, size - rows.shape[-1])]))


def irfft(spectra: Array) -> Array:
    """The inverse of `rfft`."""
    return _transform_p.bind(spectra)


def _plain(rows: Array) -> Array:
    return jnp.fft.irfft(rows) if jnp.iscomplexobj(rows) else jnp.fft.rfft(rows)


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
    on_cpu=_plain,
    shape=lambda rows: shape_of(_plain, [rows]),
    transpose=_transpose,
)
