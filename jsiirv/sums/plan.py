"""The host's plan for a sum: which terms go together, and how wide each window must be.

A plan depends on the terms' values and counts, never on their probabilities, and its sizes are rounded
to buckets, so that one compiled program serves many sums.
"""

import math
from typing import NamedTuple

import numpy as np

from jsiirv import _precision
from jsiirv._sizes import bucket, next_power_of_two
from jsiirv._trees import pytree, static

# Small sums are padded to this many rows, so that they share one program.
_FEWEST_ROWS = 16
# Padding a group of rows to this many cells costs less than giving the group a block of its own.
_CHEAP_PADDING = 2**14
# A row with a count of up to `_MOST_COPIES` is written out once for each copy, and one with more is raised to a power.
# If that would write out over `_MANY_COPIES` rows in all, the lower limit holds.
_MOST_COPIES, _MOST_COPIES_OF_MANY_ROWS, _MANY_COPIES = 1024, 16, 2**22
# Each power brings one transform's noise, of which float32 can bear only so many.
_MOST_POWERS_IN_SINGLE = 128
# A term with more values than this is too costly to pad, or to add in one step.
WIDE_TERM = 64


class Extent(NamedTuple):
    """Bounds on a partial sum of terms that each start at 0."""

    span: int  # The sum of the terms' ranges.
    squares: int  # The sum of their squares.

    @property
    def width(self) -> int:
        """The cells of a window that holds all but a negligible mass."""
        # By Hoeffding's inequality, mass farther than `reach` from the mean is negligible.
        reach = math.sqrt(self.squares * math.log(2 / _precision.NEGLIGIBLE_MASS) / 2)
        return min(self.span + 1, 2 * math.ceil(reach) + 2)

    def times(self, copies: int, within: "Extent") -> "Extent":
        return Extent(min(self.span * copies, within.span), min(self.squares * copies, within.squares))


class Block(NamedTuple):
    """Rows of a like size, which enter the product tree together."""

    rows: int
    extent: Extent  # Of one row, with all its copies.
    powered: bool  # Whether each row is raised to its count, or stands once for each copy.


class Plan(NamedTuple):
    """All that a compiled program knows of a sum."""

    blocks: tuple[Block, ...]
    extent: Extent
    widest: int  # A bound on one term's range.
    copies: int  # A bound on the number of terms that can vary.

    @property
    def holes(self) -> bool:
        """Whether a value between two possible ones may be impossible. If not, the law is log-concave."""
        return self.widest > 1

    @property
    def cells(self) -> int:
        """The size of the tree's lowest level, to which the work is proportional."""
        return sum(block.rows * block.extent.width for block in self.blocks)


@pytree
class Layout:
    """The concrete half of a sum. Term i is `least[i] + step * values[j, i]` for some j."""

    plan: Plan = static()
    rows: int = static()  # The terms, then rows that are surely 0.
    dense: bool = static()  # Whether `step` is 1.
    terms: np.ndarray
    columns: np.ndarray  # The user's k. The arrays have at least two values a term, so k = 1 needs no code of its own.
    span: np.ndarray  # The exact sum of the terms' ranges, in steps. The plan only bounds it.
    step: np.ndarray  # The greatest common divisor of the differences within terms.
    least: np.ndarray | None = None  # [rows]. None stands for zeros.
    values: np.ndarray | None = None  # [k, rows]. None stands for 0..k-1.
    counts: np.ndarray | None = None  # [rows]. None stands for ones.
    rows_by_block: np.ndarray | None = None  # The rows of each block in turn. None stands for all, in one block.


def _integers(array: np.ndarray | int) -> np.ndarray:
    return np.asarray(array, _precision.int_type())


def plain_layout(terms: int, k: int) -> Layout:
    """For `terms` terms on 0..k-1."""
    rows = max(bucket(terms), _FEWEST_ROWS)
    extent = Extent(k - 1, (k - 1) ** 2)
    plan = Plan((Block(rows, extent, False),), Extent(rows * extent.span, rows * extent.squares), k - 1, rows)
    return Layout(plan, rows, True, _integers(terms), _integers(k), _integers(terms * (k - 1)), _integers(1))


def general_layout(listed: np.ndarray, counts: np.ndarray) -> Layout:
    """For terms on the values `listed[terms, k]`, with `counts[terms]` copies."""
    terms, k = listed.shape
    # NumPy's reductions are fast only where the longer axis runs along memory.
    values = np.tile(listed.T, (2 if k == 1 else 1, 1)).copy(order="C" if terms > k else "F")
    least = values.min(axis=0)
    values -= least
    step = max(int(np.gcd.reduce(values, axis=None)), 1)
    values //= step
    ranges = values.max(axis=0)
    fewest = _FEWEST_ROWS if k <= WIDE_TERM else 1
    rows = max(bucket(terms + 1), fewest)
    blocks, members = _blocks(ranges, counts)
    # Each block is padded with row number `terms`, the first of those that are surely 0.
    rows_by_block = [
        np.pad(chosen, (0, block.rows - len(chosen)), constant_values=terms)
        for block, chosen in zip(blocks, members, strict=True)
    ]
    span, widest = int(counts @ ranges), int(ranges.max(initial=1))
    extent = _rounded(span, counts @ ranges.astype(float) ** 2)
    copies = max(bucket(int(counts[ranges > 0].sum()), coarse_below=64), fewest)

    def padded(array: np.ndarray) -> np.ndarray:
        return _integers(np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, rows - terms)]))

    return Layout(
        plan=Plan(tuple(blocks), extent, max(bucket(widest, coarse_below=64), 1), copies),
        rows=rows,
        dense=step == 1,
        terms=_integers(terms),
        columns=_integers(k),
        span=_integers(span),
        step=_integers(step),
        least=padded(least),
        values=None if terms and (np.arange(len(values)) == values.T).all() else padded(values),
        counts=padded(counts),
        rows_by_block=_integers(np.concatenate(rows_by_block)),
    )


def _rounded(span: int, squares: float) -> Extent:
    return Extent(bucket(span, coarse_below=256), bucket(math.ceil(squares)))


def _blocks(ranges: np.ndarray, counts: np.ndarray) -> tuple[list[Block], list[np.ndarray]]:
    """The blocks, and the rows in each."""
    varies = (ranges > 0) & (counts > 0)
    powered = varies & (counts > _most_copies(counts[varies]))
    copied = np.flatnonzero(varies & ~powered)
    blocks, members = [], []
    for is_power, rows in ((False, np.repeat(copied, counts[copied])), (True, np.flatnonzero(powered))):
        copies = counts[rows] if is_power else 1
        spans, squares = copies * ranges[rows], copies * ranges[rows].astype(float) ** 2
        for chosen in _like_sizes(np.sqrt(squares)):
            span = int(spans[chosen].max())
            extent = _rounded(span, squares[chosen].max()) if span > 16 else Extent(span, span**2)
            blocks.append(Block(bucket(len(chosen), coarse_below=64), extent, is_power))
            members.append(rows[chosen])
    if not blocks:
        return [Block(1, Extent(1, 1), False)], [copied]
    return blocks, members


def _most_copies(counts: np.ndarray) -> int:
    """Up to this count, writing a row out again and again is cheaper or truer than taking its power."""
    many = counts[counts <= _MOST_COPIES].sum() > _MANY_COPIES
    most = _MOST_COPIES_OF_MANY_ROWS if many else _MOST_COPIES
    return max(most, int(counts.sum()) // _MOST_POWERS_IN_SINGLE) if _precision.is_single() else most


def _like_sizes(sizes: np.ndarray) -> list[np.ndarray]:
    """Indices grouped by octave of size. An octave joins the next above when padding it costs little."""
    octaves = np.ceil(np.log2(sizes)).astype(np.int8)
    cheap = max(_CHEAP_PADDING, sizes.sum() / 4)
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
