"""The caller's number types, and the size limits that follow from them."""

import jax
import numpy as np

# Values stay this far inside the integer type, so that rounding one to a stride cannot overflow.
_HEADROOM = 2**16
MAX_STRIDE = 2**15
# The most entries in any array that is given or returned, so that a 32-bit index reaches them all.
MOST_ENTRIES = 2**31 - 1
# The mass that a table or a bulk may leave out. It is below a rounding of 1 in float64.
NEGLIGIBLE_MASS = 1e-16
# The log scale of a probability that is 0 and has no derivative, low enough that no tilt makes it count.
SCALE_OF_ZERO = -1e20
# The entries to work on at once on a CPU. With more, a program's scratch memory passes 32 MB, and from that size the C
# library maps fresh pages for every call.
CACHE_CELLS = 2**18
# The same on an accelerator, which needs far more to keep it busy.
ACCELERATOR_CELLS = 2**25


def float_type() -> np.dtype:
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def int_type() -> np.dtype:
    return np.dtype(jax.dtypes.canonicalize_dtype(np.int64))


def word_type() -> np.dtype:
    """The unsigned type as wide as `int_type`."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.uint64))


def is_single() -> bool:
    return float_type().itemsize == 4


def epsilon() -> float:
    return float(np.finfo(float_type()).eps)


def table_error() -> float:
    """A bound on the total variation between a sum's table and its law."""
    return 1e-4 if is_single() else 1e-10


def largest_value() -> int:
    """The largest magnitude of a value that a law or a sample may take."""
    return int(np.iinfo(int_type()).max) - _HEADROOM


def largest_count() -> int:
    return int(np.iinfo(int_type()).max)


def bad_integer() -> int:
    """What an integer result holds where a float would be NaN."""
    return int(np.iinfo(int_type()).min)


def max_cells() -> int:
    """The most entries in one dense table, or in one sample that is drawn value by value."""
    return 2**26


def x64_remedy() -> str:
    """The end of a refusal that double precision would lift."""
    return ', or turn on x64 with jax.config.update("jax_enable_x64", True)' if is_single() else ""


def check_width(width: int) -> int:
    if width > max_cells():
        raise ValueError(
            f"the table would have {width:,} cells, above the limit of {max_cells():,}; use a coarser unit"
        )
    return width


def check_stored(precision: str) -> None:
    """Refuse a pickle from the other precision, whose arrays JAX would narrow in silence."""
    if precision != float_type().name:
        raise ValueError(
            f"this was pickled in {precision}; set jax_enable_x64 to {precision == 'float64'} before loading it"
        )
