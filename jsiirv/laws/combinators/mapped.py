"""The law of any function of one draw, made by listing the values and regrouping their masses."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsiirv import _input
from jsiirv._chunks import map_batch_in_chunks
from jsiirv._input import ArrayLike, Numbers, nan_unless
from jsiirv._programs import kernel
from jsiirv._sizes import bucket
from jsiirv.laws import queries
from jsiirv.laws.batched import concrete_ends, of_members
from jsiirv.laws.comparing import repeats
from jsiirv.laws.contract import Contract
from jsiirv.laws.families.atoms import Atoms
from jsiirv.laws.law import Law
from jsiirv.numerics.floats import difference, held_difference
from jsiirv.numerics.runs import total_runs
from jsiirv.numerics.scaled import Depth, Scaled
from jsiirv.numerics.search import rising_search

# A support of up to this many values is listed whole. A wider one is listed until its tails underflow in float64.
_MOST_LISTED_WHOLE = 2**16
_MOST_LISTED = 2**24
_REMEDY = "clip the law first, or divide it with //"


def mapped(law: Law, function: Callable[[Numbers], ArrayLike], size: int | None) -> Atoms:
    """As `Law.map` returns it. The function is called outside every compiled program, so that none remembers it."""
    if not callable(function):
        raise TypeError(f"function must be callable, but is a {type(function).__name__}")
    size = None if size is None else _input.as_size("size", size, most=_MOST_LISTED)
    with _input.kept_concrete(law):
        values, masses = _listed(law, *_listing(law, size))
    if _input.is_traced(masses):
        images, good = _images(function, values.reshape(-1))
        return _regrouped(images.reshape(values.shape), masses, jnp.reshape(good, values.shape))
    if _input.is_concrete_nan(masses) and not _input.is_concrete_nan(law):
        cause = "some of its masses are too costly to find accurately; map law.table(), whose errors are absolute"
        if size is not None:
            cause = f"size={size} may leave out tails that a float64 can hold; give a larger size, or none"
        raise ValueError(f"this law cannot be listed: {cause}")
    # The function sees only possible values, so it need not be defined in a hole. They have 64 bits in both precisions,
    # so that a result too large for 32 is refused and does not wrap round.
    listed, is_possible = np.asarray(values, np.int64), np.asarray(masses.mantissa) > 0
    possible = np.unique(listed[is_possible] if is_possible.any() else listed)
    places = np.minimum(np.searchsorted(possible, listed), len(possible) - 1)
    images, good = _images(function, possible)
    with _input.kept_concrete(images, good):
        found = _regrouped(_input.on_device(images[places]), masses, good[places])
        return found if _input.is_off_host(found) else _without_repeats(found)


def _images(function: Callable[[Numbers], ArrayLike], values: Numbers) -> tuple[Numbers, Numbers]:
    """The function's results as integers, and which of them are good."""
    try:
        results = function(values)
    except jax.errors.TracerArrayConversionError as error:
        raise TypeError("this law is traced, so its function must use jax.numpy and not NumPy") from error
    images, good = _input.as_integers("function(values)", results)
    if images.shape not in ((), values.shape):
        raise ValueError(
            f"function was given {len(values)} values, but its result has shape {images.shape}; "
            "it must return one integer for each"
        )
    xp = _input.namespace(images, good)
    with _input.kept_concrete(images, good):
        return xp.broadcast_to(images, values.shape), xp.broadcast_to(good, values.shape)


def _listing(law: Law, size: int | None) -> tuple[int | None, bool]:
    """How many consecutive values to list, or None if the law lists its own; and whether tails may be left out."""
    if jax.eval_shape(lambda: of_members(law, _own_values)) is not None:
        return None, False
    if size is not None:
        return size, True
    if _input.is_traced(law):
        if (ends := law.listed_range()) is None:
            raise ValueError("the range of this law is traced; give the number of values to list as map(..., size=...)")
        return _checked_width(ends[1] - ends[0] + 1), False
    low, high = concrete_ends(law, queries.support)
    if is_cut := np.max(high - low, initial=0) >= _MOST_LISTED_WHOLE:
        low, high = concrete_ends(law, _far_ends)
    # Rounded up, so that laws of similar widths share their programs.
    return bucket(_checked_width(int(np.max(high - low, initial=0)) + 1)), bool(is_cut)


def _checked_width(width: int) -> int:
    if width > _MOST_LISTED:
        raise ValueError(f"map would list {width:,} values, over the limit of {_MOST_LISTED:,}; {_REMEDY}")
    return width


def _own_values(law: Contract) -> Array | None:
    return law.member_values()


def _far_ends(law: Contract) -> tuple[Array, Array]:
    """The narrowest range beyond which both tails underflow in float64."""
    law = lax.stop_gradient(law)
    tails, (low, high), floor = law.member_tails(Depth.LEVEL), law.member_ends(), Depth.LEVEL.floor()

    def margin(x: Array) -> Array:
        below, above = (side.log() for side in tails(x[0]))
        return jnp.stack([below[0] - floor, floor - above[1]])[None]

    ends, known = rising_search(margin, jnp.full(2, low), jnp.full(2, high))
    return jnp.where(known[0], ends[0], low), jnp.where(known[1], ends[1], high)


@kernel(1, 2)
def _listed(law: Law, size: int | None, is_cut: bool) -> tuple[Array, Scaled]:
    """`[..., values]`: each member's values and their masses, which are NaN if too much is left out."""

    def of_member(member: Law) -> tuple[Array, Scaled]:
        values, good = member.member_values(), member.member_is_valid()
        if size is not None:
            # A mass of 0 may have a derivative, so the values that could gain mass are listed too if there is room.
            low, high = lax.stop_gradient(member).member_opened().member_ends()
            first, last = _far_ends(member) if is_cut else member.member_ends()
            spare = size - 1 - jnp.clip(held_difference(last, first), 0, size)
            good &= spare >= 0
            start = jnp.maximum(held_difference(first, spare // 2), low)
            start = jnp.maximum(jnp.minimum(start, held_difference(high, jnp.asarray(size - 1))), low)
            steps = jnp.arange(size)
            values = jnp.where(steps < difference(high, start), start + steps, high)
        assert values is not None
        masses = member.member_mass(values, Depth.LOG).only(~repeats(values))
        return values, masses._replace(mantissa=nan_unless(good, masses.mantissa))

    _input.check_entries("the listed values", *law.batch_shape, size or 1)
    return map_batch_in_chunks(of_member, (law,), law.batch_shape)


@kernel()
def _regrouped(images: Array, masses: Scaled, good: Array) -> Atoms:
    def of_member(images: Array, masses: Scaled, good: Array) -> Atoms:
        order = jnp.argsort(images)
        totals = total_runs(images[order], masses.take(order))
        is_valid = (good | (masses.mantissa == 0)).all() & ~jnp.isnan(masses.mantissa).any()
        totals = totals._replace(mantissa=nan_unless(is_valid, totals.mantissa))
        return Atoms(images[order], totals.value(), totals)

    return map_batch_in_chunks(of_member, (images, masses, good), images.shape[:-1])


def _without_repeats(law: Atoms) -> Atoms:
    """Concrete atoms on no more cells than the member with the most possible values needs."""
    masses = law.cell_masses()
    is_possible = np.asarray(masses.mantissa) > 0
    counts = np.maximum(is_possible.sum(axis=-1, keepdims=True), 1)
    cells = np.arange(counts.max(initial=1))
    # A member with fewer values repeats its last, with no mass.
    kept = np.take_along_axis(np.argsort(~is_possible, kind="stable"), np.minimum(cells, counts - 1), -1)
    values, probs, mantissas, scales = (
        np.take_along_axis(np.asarray(part), kept, -1) for part in (law.values, law.probs, *masses)
    )
    scaled = Scaled(_input.on_device(mantissas * (cells < counts)), _input.on_device(scales))
    return Atoms(_input.on_device(values), _input.on_device(probs * (cells < counts)), scaled)
