"""Make the CPU take the routes of an accelerator, and err as CUDA's documents say that a GPU may."""

import os

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jsiirv import _devices, _precision
from jsiirv._xla import fourier, running

EXACT_DIVISION = Primitive("exact_division")
EXACT_DIVISION.def_abstract_eval(lambda a, b: a)
mlir.register_lowering(EXACT_DIVISION, lambda _, a, b: [stablehlo.divide(a, b)])


def approximate_division(a, b):
    """In float32, a times the rounded reciprocal of b, so that 41 / 41 is not 1."""
    a, b = jnp.broadcast_arrays(a, b)
    exact = EXACT_DIVISION.bind(a, b)
    if a.dtype != jnp.float32:
        return exact
    rough = a * lax.optimization_barrier(EXACT_DIVISION.bind(jnp.ones_like(b), b))
    return jnp.where((abs(b) > 2.0**-126) & (abs(b) < 2.0**126), rough, exact)


def lower_on_cpu(primitive, function):
    mlir.register_lowering(primitive, mlir.lower_fun(function, multiple_results=False), "cpu")


def imitate_gpu():
    """This must come before anything is compiled, and cannot be undone."""
    # Subnormal numbers are kept.
    os.environ["XLA_FLAGS"] += " --xla_cpu_ftz=false"
    lower_on_cpu(lax.div_p, approximate_division)

    plain = fourier._plain

    def careless_transform(rows):
        """A NaN spreads to every row, and the noise is some twice that of a CPU."""
        result = plain(plain(plain(rows))) if jnp.iscomplexobj(rows) else plain(rows)
        return jnp.where(jnp.isfinite(rows).all(), result, jnp.nan)

    fourier._plain = careless_transform
    lower_on_cpu(fourier._transform_p, fourier.rows_apart)
    lower_on_cpu(running._total_p, _devices.in_own_settings(running.total_in_blocks))
    jax.lax.platform_dependent = lambda *operands, default, **_: default(*operands)
    _devices.on_cpu = _devices.is_on_cpu = lambda *_: False
    # A real accelerator's blocks would take a CPU too long.
    _precision.ACCELERATOR_CELLS = 2**19
