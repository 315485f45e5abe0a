"""Planning a sum on the host: which terms go together, and how wide each window must be."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from jsiirv import _precision
from jsiirv._input import Numbers
from jsiirv._sizes import bucket, next_power_of_two
from jsiirv.sums.plan import WIDE_TERM, WIDEST_NARROW, Block, Extent, Layout, Own, Plan

# Small sums are padded to this many rows, so that they share one program.
_FEWEST_ROWS = 16
# Padding a group of rows to this many cells costs less than giving the group a block of its own.
_CHEAP_PADDING = 2**14
# So does padding it by this share of all the rows' sizes. Few rows are merged at once, in groups that are balanced and
# so barely widened by it.
_PADDING_OF_MANY, _PADDING_OF_FEW, _FEW_ROWS = 0.25, 2.0, 256
# A row with a count of up to `_MOST_COPIES` is written out once for each copy, and one with more is raised to a power.
# If that would write out over `_MANY_COPIES` rows in all, the lower limit holds.
_MOST_COPIES, _MOST_COPIES_OF_MANY_ROWS, _MANY_COPIES = 1024, 16, 2**22
# Each power brings one transform's noise, of which float32 can bear only so many.
_MOST_POWERS_IN_SINGLE = 128
# At most this many terms are heavy. Each has this many times the range of the rest, and at most this many values.
_MOST_HEAVY, _HEAVY_RATIO, _MOST_VALUES_OF_HEAVY = 32, 8, 8
# Bundles of fewer terms save nothing, and those of more take too long to convolve directly.
_SMALLEST_BUNDLE, _LARGEST_BUNDLE = 4, 256
# The outcomes of a sum are listed if there are at most so many, and if its range is above the second number.
_MOST_OUTCOMES, _WIDEST_UNLISTED = 2**26, 2**16
# A table is narrowed to its mass only if that takes it from above this width to half or less.
_NARROW_ENOUGH = 256
# A sum of so few terms fills most of its range, and finding its mass would take longer than its table.
_FEW_TERMS = 3
# Terms are rare events if they leave their modes with less than the first probability. So many are looked at to tell.
RARE, _SAMPLED_TERMS = 0.1, 128


def _integers(array: np.ndarray | int) -> np.ndarray:
    return np.asarray(array, _precision.int_type())


def plain_layout(terms: int, k: int, rows: int | None = None) -> Layout:
    """For `terms` terms on 0..k-1."""
    return _plain_layout(terms, k, rows or max(bucket(terms), _FEWEST_ROWS), _precision.is_single())


@functools.lru_cache(maxsize=256)
def _plain_layout(terms: int, k: int, rows: int, _is_single: bool) -> Layout:
    """The last argument only keys the cache, since a layout depends on the precision."""
    one, whole = Extent(k - 1, (k - 1) ** 2), Extent(rows * (k - 1), rows * (k - 1) ** 2)
    plan = Plan((Block(rows, one, False),), whole, k - 1, rows, whole.width, whole, k - 1)
    return Layout(plan, rows, True, _integers(terms), _integers(k), _integers(terms * (k - 1)), _integers(1))


def general_layout(listed: np.ndarray, counts: np.ndarray) -> tuple[Layout, Own | None]:
    """For terms on the values `listed[..., terms, k]`, with `counts[..., terms]` copies.

    Where either has batch axes, it goes into the second result, and the plan is for the worst member.
    """
    *_, terms, k = listed.shape
    # NumPy's reductions are fast only where the longer axis runs along memory.
    values = np.repeat(listed.swapaxes(-1, -2), 2 if k == 1 else 1, axis=-2).copy(order="C" if terms > k else "F")
    least = values.min(axis=-2)
    values -= least[..., None, :]
    step = max(int(np.gcd.reduce(values, axis=None)), 1)
    values //= step
    ranges = values.max(axis=-2)
    fewest = _FEWEST_ROWS if k <= WIDE_TERM else 1
    rows = max(bucket(terms + 1, coarse_below=4096 if counts.ndim == 1 else 32), fewest)

    def worst(of_terms: np.ndarray) -> Any:
        return np.einsum("...i,...i->...", counts, of_terms).max(initial=0)

    def padded(array: np.ndarray) -> np.ndarray:
        longer = np.zeros((*array.shape[:-1], rows), _precision.int_type())
        longer[..., :terms] = array
        return longer

    span, widest, varying = int(worst(ranges)), _rounded_range(ranges), int(worst((ranges > 0).astype(np.int64)))
    extent = _rounded(span, worst(ranges.astype(float) ** 2))
    copies = max(bucket(varying, coarse_below=64), fewest)
    plan = Plan((), extent, widest, copies, extent.width, extent, widest, repeats=bool((counts != 1).any()))
    if span > max(_WIDEST_UNLISTED, WIDE_TERM * k * varying) and varying * math.log2(k) <= math.log2(_MOST_OUTCOMES):
        plan = plan._replace(listed=varying)
    is_plain = values.ndim == 2 and terms and (np.arange(len(values)) == values.T).all()
    layout = Layout(
        plan=plan,
        rows=rows,
        dense=step == 1,
        terms=_integers(terms),
        columns=_integers(k),
        span=_integers(span),
        step=_integers(step),
        least=padded(least) if values.ndim == 2 else None,
        values=None if is_plain or values.ndim > 2 else padded(values),
        counts=padded(counts) if counts.ndim == 1 else None,
    )
    widest_of_rows = ranges.max(axis=tuple(range(ranges.ndim - 1)), initial=0)
    if counts.ndim > 1:
        layout = _with_own_counts(layout, widest_of_rows, counts * (ranges > 0))
    else:
        layout = _with_blocks(layout, widest_of_rows, counts, k if values.ndim == 2 else WIDE_TERM)
    own = Own(padded(least), padded(values), None) if values.ndim > 2 else Own(None, None, None)
    own = dataclasses.replace(own, counts=padded(counts)) if counts.ndim > 1 else own
    return layout, own if values.ndim > 2 or counts.ndim > 1 else None


def _rounded(span: int, squares: float) -> Extent:
    return Extent(bucket(span, coarse_below=256), bucket(math.ceil(squares)))


def _rounded_range(ranges: np.ndarray) -> int:
    widest = int(ranges.max(initial=1))
    return widest if widest <= WIDEST_NARROW else bucket(widest, coarse_below=64)


def _block(rows: int, spans: np.ndarray, squares: np.ndarray, powered: bool) -> Block:
    span = int(spans.max(initial=1))
    extent = _rounded(span, squares.max()) if span > WIDEST_NARROW else Extent(span, span**2)
    return Block(bucket(rows, coarse_below=64 if extent.width <= _NARROW_ENOUGH else 8), extent, powered)


def _with_own_counts(layout: Layout, ranges: np.ndarray, counts: np.ndarray) -> Layout:
    """One block of copies and one of powers. Each member finds its own rows for them."""
    most = _MOST_COPIES_OF_MANY_ROWS
    if _precision.is_single() and (counts > most).sum(axis=-1).max(initial=0) > _MOST_POWERS_IN_SINGLE:
        most = next_power_of_two(int(counts.sum(axis=-1).max()) // _MOST_POWERS_IN_SINGLE)
    powered, largest = counts > most, counts.max(axis=tuple(range(counts.ndim - 1)), initial=0)
    blocks = [_block(int((counts * ~powered).sum(axis=-1).max(initial=1)), ranges, ranges.astype(float) ** 2, False)]
    if powered.any():
        blocks.append(
            _block(int(powered.sum(axis=-1).max()), largest * ranges, largest * ranges.astype(float) ** 2, True)
        )
    return dataclasses.replace(layout, plan=layout.plan._replace(blocks=tuple(blocks), most_copies=most))


def _with_blocks(layout: Layout, ranges: np.ndarray, counts: np.ndarray, k: int) -> Layout:
    """With the heavy terms set apart, and the others in blocks of a like size."""
    # Row number `blank` is the first of those that are surely 0, and pads every list of rows.
    plan, blank, varies = layout.plan, len(ranges), (ranges > 0) & (counts > 0)
    is_powered = varies & (counts > _most_copies(counts[varies]))
    copied, powered = np.flatnonzero(varies & ~is_powered), np.flatnonzero(is_powered)
    copied, heavy_rows = np.repeat(copied, counts[copied]), None
    is_heavy = _is_heavy(np.append(ranges[copied], np.repeat(ranges[powered], _MOST_HEAVY + 1)))[: len(copied)]
    if k <= _MOST_VALUES_OF_HEAVY and is_heavy.any():
        heavy, copied = copied[is_heavy], copied[~is_heavy]
        heavy_rows = _integers(
            np.pad(heavy, (0, bucket(len(heavy), coarse_below=4) - len(heavy)), constant_values=blank)
        )
        weights, light = np.append(np.ones(len(copied)), counts[powered]), ranges[np.append(copied, powered)]
        plan = plan._replace(
            light=_rounded(int(weights @ light), weights @ light.astype(float) ** 2),
            widest_light=_rounded_range(light),
            heavy_span=bucket(int(ranges[heavy].sum()), coarse_below=256),
        )
    bundles = _bundles(copied, ranges, blank) if k == 2 and plan.widest_light > 1 else None
    if bundles is None:
        kinds = [(False, copied, np.ones(len(copied), np.int64), ranges[copied], blank)]
    else:
        count = bundles.shape[1]
        kinds = [(False, np.arange(count), (bundles != blank).sum(axis=0), ranges[bundles[0]], count)]
        bundles = _integers(
            np.pad(bundles, ((0, 0), (0, bucket(count + 1, coarse_below=16) - count)), constant_values=blank)
        )
    blocks, members = [], []
    for is_power, rows, copies, own, padding in [*kinds, (True, powered, counts[powered], ranges[powered], blank)]:
        squares = copies * own.astype(float) ** 2
        for chosen in _like_sizes(np.sqrt(squares)):
            chosen = chosen[np.argsort(-squares[chosen], kind="stable")]
            # All bundles are cut to one window, that of a full one.
            windows = squares if is_power or bundles is None else len(bundles) * own.astype(float) ** 2
            block = _block(len(chosen), (copies * own)[chosen], windows[chosen], is_power)
            blocks.append(block._replace(squares=bucket(math.ceil(squares[chosen].sum()))))
            members.append(np.pad(rows[chosen], (0, blocks[-1].rows - len(chosen)), constant_values=padding))
    if not blocks:
        blocks, members = [Block(1, Extent(1, 1), False)], [np.array([blank])]
    return dataclasses.replace(
        layout,
        plan=plan._replace(blocks=tuple(blocks), bulk=plan.tilted_bulk),
        rows_by_block=_integers(np.concatenate(members)),
        bundles=bundles,
        heavy_rows=heavy_rows,
    )


def _is_heavy(ranges: np.ndarray) -> np.ndarray:
    """Whether each term is one of a few that are far wider than the rest."""
    if len(ranges) < 2:
        return np.zeros(len(ranges), bool)
    place = max(len(ranges) - 1 - _MOST_HEAVY, (len(ranges) - 1) // 2)
    return ranges > max(_HEAVY_RATIO * int(np.partition(ranges, place)[place]), WIDEST_NARROW)


def _bundles(rows: np.ndarray, ranges: np.ndarray, blank: int) -> np.ndarray | None:
    """`[members, bundles]`: the rows, with each column of one range. None if too few share a range."""
    rows = rows[np.argsort(ranges[rows], kind="stable")]
    _, first, sizes = np.unique(ranges[rows], return_index=True, return_counts=True)
    members = min(next_power_of_two(int(np.quantile(sizes, 0.75)) if len(sizes) else 0), _LARGEST_BUNDLE)
    if members < _SMALLEST_BUNDLE:
        return None
    needed = -(-sizes // members)
    table = np.full(needed.sum() * members, blank)
    table[np.arange(len(rows)) + np.repeat((needed.cumsum() - needed) * members - first, sizes)] = rows
    return table.reshape(-1, members).T


def _most_copies(counts: np.ndarray) -> int:
    """Up to this count, writing a row out again and again is cheaper or truer than taking its power."""
    many = counts[counts <= _MOST_COPIES].sum() > _MANY_COPIES
    most = _MOST_COPIES_OF_MANY_ROWS if many else _MOST_COPIES
    return max(most, int(counts.sum()) // _MOST_POWERS_IN_SINGLE) if _precision.is_single() else most


def _like_sizes(sizes: np.ndarray) -> list[np.ndarray]:
    """Indices grouped by octave of size. An octave joins the next above when padding it costs little."""
    octaves = np.ceil(np.log2(sizes)).astype(np.int8)
    cheap = max(_CHEAP_PADDING, sizes.sum() * (_PADDING_OF_FEW if len(sizes) <= _FEW_ROWS else _PADDING_OF_MANY))
    groups: list[np.ndarray] = []
    ceiling = 0
    for octave in np.flatnonzero(np.bincount(octaves))[::-1]:
        chosen = np.flatnonzero(octaves == octave)
        # Padding also widens the windows above, as if every row had the group's largest range.
        if groups and len(chosen) * ceiling <= cheap:
            groups[-1] = np.concatenate([groups[-1], chosen])
        else:
            groups.append(chosen)
            ceiling = next_power_of_two(math.ceil(sizes[chosen].max()))
    return groups


def share_off_mode(layout: Layout, mantissas: Numbers, scales: Numbers | None) -> float:
    """The mean probability that a concrete term is not at its mode, to judge by some terms of one member."""
    terms = int(layout.terms)
    sampled = (slice(1),) * (mantissas.ndim - 2) + np.s_[:, : terms : max(terms // _SAMPLED_TERMS, 1)]
    probs = np.asarray(mantissas)[sampled] * (1 if scales is None else np.exp(np.asarray(scales)[sampled]))
    likeliest = probs.max(axis=-2)
    return 1 - float(likeliest.sum()) / max(likeliest.size, 1)


def narrowed_to_mass(layout: Layout, mantissas: np.ndarray, scales: np.ndarray | None) -> Layout:
    """With a table no wider than these concrete probabilities `[..., k, rows]` need, if they are of rare events."""
    terms, width = int(layout.terms), layout.plan.bulk
    is_few = terms <= _FEW_TERMS and not layout.plan.repeats
    if width <= _NARROW_ENOUGH or not mantissas.size or not terms or layout.plan.listed or is_few:
        return layout

    is_plain = layout.counts is None and mantissas.shape[-2] <= WIDEST_NARROW
    if is_plain and not share_off_mode(layout, mantissas, scales) < RARE:
        return layout
    probs = (mantissas if scales is None else mantissas * np.exp(scales)).reshape(-1, *mantissas.shape[-2:])
    values = np.arange(probs.shape[1])[:, None] if layout.values is None else layout.values
    if not (found := _width_by_mass(probs, values, 1 if layout.counts is None else layout.counts)) <= width / 2:
        return layout
    return dataclasses.replace(layout, plan=layout.plan._replace(bulk=bucket(math.ceil(found), coarse_below=1024)))


def _width_by_mass(probs: np.ndarray, values: np.ndarray, counts: np.ndarray | float) -> float:
    """Of a window round the mean, for `probs[members, k, rows]`, or for any of its rows. NaN if a member is.

    A term strays from its mode less than a Poisson number of jumps would, at rates equal to its other probabilities.
    This is Chernoff's bound for those jumps, with each distance's rate taken from the worst member.
    """
    is_plain, values = values.shape == (2, 1) and np.ndim(counts) == 0, np.broadcast_to(values, probs.shape)
    if is_plain:
        # The rarer outcome's probability is at most twice the product of both.
        weights = 2 * counts * np.einsum("mi,mi->m", probs[:, 0], probs[:, 1], dtype=float)[:, None]
        distances = np.ones(weights.shape, int)
    elif probs.shape[1] == 2:
        distances, weights = abs(values[:, 1] - values[:, 0]), probs.min(axis=1) * counts
    else:
        distances, weights = abs(values - np.take_along_axis(values, probs.argmax(axis=1)[:, None], 1)), probs * counts
    # Long distances are rounded up to one of 64 in each octave.
    sizes = np.append(np.arange(128), 2 ** (np.arange(7 * 64, 64 * 64) / 64))
    cells = distances if distances.max(initial=0) < 128 else np.searchsorted(sizes, distances)
    count = int(cells.max(initial=0)) + 1
    cells = cells + count * np.arange(len(probs)).reshape(-1, *[1] * (cells.ndim - 1))
    rates = np.bincount(cells.ravel(), weights.ravel(), count * len(probs)).reshape(-1, count).max(axis=0)
    sizes, rates = sizes[:count][rates != 0], rates[rates != 0]
    nats = math.log(2 / _precision.NEGLIGIBLE_MASS)
    tilts = math.sqrt(2 * nats / (rates @ sizes**2 + 1)) * 2.0 ** np.arange(-16, 1, 0.5)
    exponents = np.minimum(tilts[:, None] * sizes, 700)
    with np.errstate(over="ignore"):
        logs = np.where(exponents < 700, np.expm1(exponents) - exponents, np.inf) @ rates
    return float(2 * np.min((logs + nats) / tilts) + 2)
