"""Raising on a concrete fault, naming its place. A traced fault comes back as a mask."""

import math
from collections.abc import Sequence
from typing import SupportsIndex

import jax
import numpy as np

from jsiirv import _precision
from jsiirv._input.tracing import Numbers, anywhere, checker, is_off_host, is_traced, kept_concrete

MISSING = (
    "nothing may be missing: fill the gaps of a pivot with probability 0 or logit -inf, and drop a missing sample, "
    "which is not a 0"
)


def place_of(name: str, index: Sequence[SupportsIndex]) -> str:
    """How a message names one entry of an argument, such as `probs[2, 0]`."""
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name


def check(good: Numbers, name: str, shown: Numbers, rule: str, *, verb: str = "is", gaps: bool = False) -> Numbers:
    """Raise at the first entry that is not `good`; or, where that is traced, return it as a mask.

    With `gaps`, a NaN is reported as missing data, for which `rule` would give the wrong remedy.
    """
    if is_traced(good):
        return good
    good = good if isinstance(good, jax.Array) else np.asarray(good)
    with kept_concrete():
        has_fault = anywhere(~good)
    if has_fault:
        good, shown = jax.device_get((good, shown))
        index = np.unravel_index(good.argmin(), good.shape)
        entry = np.broadcast_to(shown, good.shape)[index]
        raise ValueError(f"{place_of(name, index)} {verb} {entry}; {MISSING if gaps and entry != entry else rule}")
    return good


@checker
def check_range(name: str, array: Numbers, low: float, high: float, rule: str, *, gaps: bool = False) -> Numbers:
    """`check` that entries lie in low..high, ends included. An array on the host that is in range costs no mask."""
    if not is_off_host(array) and (array.size == 0 or (array.min() >= low and array.max() <= high)):
        return np.broadcast_to(True, array.shape)
    return check((array >= low) & (array <= high), name, array, rule, gaps=gaps)


def check_entries(name: str, *sizes: int) -> None:
    """Refuse an array with axes of these sizes if a 32-bit index could not reach all of it."""
    if (entries := math.prod(sizes)) > _precision.MOST_ENTRIES:
        raise ValueError(
            f"{name} would have {entries:,} entries, over the limit of {_precision.MOST_ENTRIES:,}; work in parts, or "
            "give what repeats once, with counts"
        )


def check_axes(name: str, array: Numbers, least: int, layout: str) -> None:
    if array.ndim < least:
        raise ValueError(f"{name} has shape {array.shape}, but must have shape {layout}")


def broadcast_batches(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The common shape of these batch shapes. The keywords name them in the error."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError as error:
        listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"the batch shapes of {listed} do not broadcast; add or match axes") from error
