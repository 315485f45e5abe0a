"""What a compiled program knows of a sum, and the concrete arrays that go with that.

A plan's sizes are rounded to buckets, so that one compiled program serves many sums. `planning` makes it.
"""

import math
from typing import NamedTuple

import numpy as np

from jsiirv import _precision
from jsiirv._trees import pytree, static

# A term with more values than this is too costly to pad, or to add in one step.
WIDE_TERM = 64
# Up to this range, a term's characteristic function is cheap to work out at each frequency.
WIDEST_NARROW = 16


class Extent(NamedTuple):
    """Bounds on a partial sum of terms that each start at 0."""

    span: int  # The sum of the terms' ranges.
    squares: int  # The sum of their squares.
    most: int = 2**63  # A bound on the width that their probabilities give.

    @property
    def width(self) -> int:
        """The cells of a window that holds all but a negligible mass."""
        # By Hoeffding's inequality, mass farther than `reach` from the mean is negligible.
        reach = math.sqrt(self.squares * math.log(2 / _precision.NEGLIGIBLE_MASS) / 2)
        return min(self.span + 1, 2 * math.ceil(reach) + 2, self.most)

    def times(self, copies: int, within: Extent) -> Extent:
        return Extent(min(self.span * copies, within.span), min(self.squares * copies, within.squares), within.most)


class Block(NamedTuple):
    """Rows of a like size, which enter the product tree together."""

    rows: int
    extent: Extent  # Of one row, with all its copies.
    powered: bool  # Whether each row is raised to its count, or stands once for each copy.
    squares: int | None = None  # Of all the rows together, if they come in falling order.


class Plan(NamedTuple):
    """All that a compiled program knows of a sum. Only `bulk` depends on the probabilities."""

    blocks: tuple[Block, ...]  # Of the light terms.
    extent: Extent
    widest: int  # A bound on one term's range.
    copies: int  # A bound on the number of terms that can vary.
    bulk: int  # The cells of the sum's table.
    light: Extent  # Without the heavy terms.
    widest_light: int
    heavy_span: int = 0
    repeats: bool = False  # Whether some term has a count other than 1.
    # Where counts differ from member to member, those above this are taken as powers. Otherwise None.
    most_copies: int | None = None
    # The number of terms that can vary, if their outcomes are few enough to list and too spread out for a table.
    listed: int = 0
    is_hasty: bool = False  # Whether the routes that are seldom needed are left out, and give NaN.

    @property
    def holes(self) -> bool:
        """Whether a value between two possible ones may be impossible. If not, the law is log-concave."""
        return self.widest > 1

    @property
    def tilted_bulk(self) -> int:
        """The cells of a table that serves any probabilities."""
        return min(self.extent.width, self.light.width + self.heavy_span)

    @property
    def is_narrow(self) -> bool:
        return self.widest <= WIDEST_NARROW

    @property
    def cells(self) -> int:
        """The size of the tree's lowest level, to which the work is proportional."""
        light = (
            block.rows * min(block.extent.width, self.bulk if block.powered else math.inf) for block in self.blocks
        )
        return int(sum(light)) + self.heavy_span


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
    # [members, bundles]: two-valued rows of one range, which are added up first. If there are any, the blocks that are
    # not powered hold bundles in place of rows.
    bundles: np.ndarray | None = None
    heavy_rows: np.ndarray | None = None


@pytree
class Own:
    """Those arrays of a `Layout` that differ from member to member, with batch axes. The others are None."""

    least: np.ndarray | None
    values: np.ndarray | None
    counts: np.ndarray | None
