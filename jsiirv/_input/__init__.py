"""The one place where users' input is checked and converted.

Input on the host becomes NumPy at full width, before JAX can narrow it. An array on a device stays there. In either, a
fault raises. Traced input cannot raise, so each check also returns a mask, with which the caller marks its result as
NaN.
"""

from jsiirv._input.arrays import ArrayLike, as_array, as_concrete_integers, as_floats, as_integers, as_numbers
from jsiirv._input.checks import broadcast_batches, check, check_axes, check_entries, check_range, place_of
from jsiirv._input.labels import as_groups, check_aligned, check_columns, check_labels, check_same_order, check_samples
from jsiirv._input.probabilities import (
    as_distributions,
    as_exact,
    check_no_underflow,
    check_probabilities,
    row_tolerance,
    split_exact,
    split_logs,
    split_masses,
    underflows,
)
from jsiirv._input.queries import Levels, Points, as_levels, as_points
from jsiirv._input.settings import GENERATOR, as_domain, as_flag, as_fraction, as_key, as_shape, as_size
from jsiirv._input.tracing import (
    Numbers,
    anywhere,
    builder,
    can_show,
    is_concrete_nan,
    is_marked,
    is_off_host,
    is_plain_call,
    is_staging,
    is_traced,
    kept_concrete,
    namespace,
    nan_unless,
    narrowed,
    on_device,
    require_concrete,
)

__all__ = [
    "GENERATOR",
    "ArrayLike",
    "Levels",
    "Numbers",
    "Points",
    "anywhere",
    "as_array",
    "as_concrete_integers",
    "as_distributions",
    "as_domain",
    "as_exact",
    "as_flag",
    "as_floats",
    "as_fraction",
    "as_groups",
    "as_integers",
    "as_key",
    "as_levels",
    "as_numbers",
    "as_points",
    "as_shape",
    "as_size",
    "broadcast_batches",
    "builder",
    "can_show",
    "check",
    "check_aligned",
    "check_axes",
    "check_columns",
    "check_entries",
    "check_labels",
    "check_no_underflow",
    "check_probabilities",
    "check_range",
    "check_same_order",
    "check_samples",
    "is_concrete_nan",
    "is_marked",
    "is_off_host",
    "is_plain_call",
    "is_staging",
    "is_traced",
    "kept_concrete",
    "namespace",
    "nan_unless",
    "narrowed",
    "on_device",
    "place_of",
    "require_concrete",
    "row_tolerance",
    "split_exact",
    "split_logs",
    "split_masses",
    "underflows",
]
