"""Adding compound laws, whose logs of transforms just add."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jsiirv import _input, _precision
from jsiirv._input import Numbers
from jsiirv._trees import Shape
from jsiirv.compounds.building import KATZ, padded_cells, sized
from jsiirv.compounds.law import Compound, Part
from jsiirv.laws.combinators.affine import Affine
from jsiirv.laws.families.poisson import Poisson, poisson
from jsiirv.laws.families.table import Table, table
from jsiirv.laws.law import Law

# Claims that would have more cells than this, on the two laws' common lattice, are not added here.
_MOST_CELLS = 2**22


class _Stretched(NamedTuple):
    """`offset + factor` times the total of these parts."""

    parts: tuple[Part, ...]
    size: int | None
    factor: int = 1
    offset: Numbers = 0


def added_compounds(a: Law, b: Law, batch: Shape) -> Law | None:
    """Their sum, if each is a multiple of a count with a formula, or of a compound law of one; else None."""
    first, second = _as_parts(a), _as_parts(b)
    # A sum or a difference of two plain counts is quicker as a `Pair`.
    if first is None or second is None or not (a.holds_sum() or b.holds_sum() or abs(first.factor * second.factor) > 1):
        return None
    common, both = math.gcd(first.factor, second.factor), (first, second)
    moved = [(part, own.factor // common) for own in both for part in own.parts]
    if max(abs(factor) * part.claim.probs.shape[-1] for part, factor in moved) > _MOST_CELLS:
        return None
    with _input.kept_concrete(a, b):
        parts = [_times(part, factor, batch) for part, factor in moved]
        alike = [part for part in parts if _can_merge(part)]
        parts = [part for part in parts if not _can_merge(part)] + ([_merged(alike)] if alike else [])
    is_sized = _input.is_traced(parts) and first.size and second.size
    total: Law = sized(
        tuple(parts), sum(abs(own.factor) // common * (own.size or 0) for own in both) if is_sized else None
    )
    total = total if common == 1 else total * common
    for own in both:
        total = total + own.offset if _input.is_traced(own.offset) or np.any(own.offset) else total
    return total


def _as_parts(law: Law) -> _Stretched | None:
    if isinstance(law, Affine) and (inner := _as_parts(law.law)):
        with _input.kept_concrete(law.offset, inner.offset):
            return inner._replace(factor=law.factor * inner.factor, offset=law.offset + law.factor * inner.offset)
    if isinstance(law, KATZ):
        no_cuts = np.full(3, _precision.SCALE_OF_ZERO)
        return _Stretched((Part.of(law, table([0, 1]), no_cuts, 0, law.batch_shape),), None)
    if isinstance(law, Compound) and isinstance(law.pieces[0].count, KATZ):
        return _Stretched(law.pieces, law.size)
    return None


def _times(part: Part, factor: int, batch: Shape) -> Part:
    """With each claim times this factor."""
    if factor == 1:
        return Part.of(part.count, part.claim, part.log_cuts, part.least, batch)
    cells = part.claim.probs.shape[-1]
    least = min(factor * part.least, factor * (part.least + cells - 1))
    source, rest = np.divmod(least + np.arange(padded_cells(abs(factor) * (cells - 1) + 1)), factor)
    source, xp = source - part.least, _input.namespace(part.claim)
    is_real = (rest == 0) & (source >= 0) & (source < cells)
    probs, scaled = jax.tree.map(
        lambda leaf: _input.on_device(xp.asarray(leaf)[..., source * is_real] * is_real),
        (part.claim.probs, part.claim.scaled),
    )
    claim = Table(probs, _input.on_device(np.full(part.claim.batch_shape, least)), scaled)
    log_cuts = _input.namespace(part.log_cuts).asarray(part.log_cuts)[..., [0, 1, 2] if factor > 0 else [1, 0, 2]]
    return Part.of(part.count, claim, log_cuts, least, batch)


def _can_merge(part: Part) -> bool:
    return isinstance(part.count, Poisson) and not _input.is_off_host(part) and part.claim.scaled is None


def _merged(parts: list[Part]) -> Part:
    """Concrete Poisson parts are one part, whose claim is a mixture of theirs."""
    if len(parts) == 1:
        return parts[0]
    least, end = min(part.least for part in parts), max(part.least + part.claim.probs.shape[-1] for part in parts)
    rates = np.zeros((*parts[0].count.batch_shape, padded_cells(end - least)))
    for part in parts:
        assert isinstance(part.count, Poisson)
        rate, probs = (
            np.asarray(part.count.whole) + np.asarray(part.count.fraction, float),
            np.asarray(part.claim.probs),
        )
        rates[..., part.least - least :][..., : probs.shape[-1]] += rate[..., None] * probs
    total = rates.sum(axis=-1, keepdims=True)
    claim = table((rates + (total == 0)) / (total + (total == 0) * rates.shape[-1]), least)
    log_cuts = np.max([part.log_cuts for part in parts], axis=0)
    return Part.of(poisson(total[..., 0]), claim, log_cuts, least, claim.batch_shape)
