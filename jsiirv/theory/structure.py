"""Theorem 1.2 for a known law: the sparse law, or the cZ + Y, that it is close to."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jsiirv import _input, _precision
from jsiirv._programs import kernel
from jsiirv._sizes import bucket
from jsiirv.distances import tv
from jsiirv.laws import queries
from jsiirv.laws.batched import of_members
from jsiirv.laws.combinators.lattice import Lattice
from jsiirv.laws.families.normal import DiscretizedNormal
from jsiirv.laws.families.table import Table, table
from jsiirv.laws.law import Law, as_law
from jsiirv.numerics.floats import as_float
from jsiirv.sums.law import Sum
from jsiirv.theory.sizes import proof_constants
from jsiirv.theory.terms import light_and_heavy, terms_of

# A law that is no sum has no k of its own. Strides up to 12 are tried on it.
_K_OF_OTHER_LAWS = 13


@dataclasses.dataclass(frozen=True, repr=False)
class Structure:
    """A sparse law, or a law cZ + Y, that `structure` found close to a given one.

    Attributes:
        kind: "sparse" or "lattice".
        stride: c for a lattice, and 1 for a sparse law.
        law: a table if it is sparse. Otherwise cZ + Y, with Z the discretised normal `law.coarse`, and Y's masses
            `law.residues`, `[stride]`.
        tv: its total variation distance from the given law, a Python float.

    Example:
        >>> import jsiirv as js
        >>> found = js.theory.structure(js.theory.figure_1(), 0.01)
        >>> found.kind, found.stride
        ('lattice', 2)
    """

    kind: str
    stride: int
    law: Law
    tv: float

    def __repr__(self) -> str:
        form = f"sparse on {len(self.law.probs):,} values" if isinstance(self.law, Table) else f"{self.stride}Z + Y"
        return f"Structure({form}, at total variation {self.tv:.3g})"


def structure(
    law: Law,
    eps: float,
    *,
    k: int | None = None,
    width: int | None = None,
    match_variance: bool = False,
    by_proof: bool = False,
    threshold: float | None = None,
) -> Structure:
    """The smallest description of one concrete law that is within `eps` of it, or if none is, the nearest.

    By Theorem 1.2 of the paper below, every sum is close to a sparse law or to cZ + Y, with Z a discretised normal and
    Y on 0..c-1. A sparse law on w consecutive values counts as w numbers, and cZ + Y as c + 1. Y is the law of the
    residue, and Z is centred so that the means agree.

    Args:
        law: any law that has a table.
        eps: the total variation distance to reach.
        k: strides below this are tried. By default a sum's own k, and for another law 13.
        width: the most values of a sparse law. By default there is no limit, so that one is always within `eps`.
        match_variance: make the variances agree too. By default Z has the paper's variance, `law.var() / c**2`.
        by_proof: follow the proof instead: cZ + Y with c the greatest common divisor of the heavy values, if the
            variance passes `proof_constants(k, eps).variance`; else the values within `std / sqrt(eps)` of the mean.
        threshold: the weight above which a value is heavy, in place of the proof's. It implies `by_proof`, and
            drops the condition on the variance.

    Returns:
        A `Structure`, with its exact distance from `law`.

    Raises:
        ValueError: if `law` is traced or batched, a setting is out of range, or `width` is given with `by_proof` or
            `threshold`.
        TypeError: if the proof is to be followed and `law` is not a sum.

    References:
        Daskalakis et al., "Learning Sums of Independent Integer Random Variables".

    Example:
        >>> import jsiirv as js
        >>> js.theory.structure(js.theory.figure_1(), 0.01)
        Structure(2Z + Y, at total variation 0.00176)
    """
    if as_law("law", law).batch_shape or _input.is_traced(law):
        raise ValueError("law is traced or batched, but the result's form depends on it; give one concrete law")
    eps, matched = _input.as_fraction("eps", eps), _input.as_flag("match_variance", match_variance)
    if k is None:
        k = terms_of(law).k if isinstance(law, Sum) else _K_OF_OTHER_LAWS
    k = min(_input.as_size("k", k), _precision.MAX_STRIDE + 1)
    with _input.kept_concrete(law):
        bulk = law.table()
        if _input.as_flag("by_proof", by_proof) or threshold is not None:
            if width is not None:
                raise ValueError("the proof sets the width itself; give width, or by_proof or threshold, but not both")
            return _by_proof(law, bulk, k, eps, threshold, matched)
        start, stop = _best_window(bulk, eps, None if width is None else _input.as_size("width", width))
        best = _sparse(bulk, start, stop)
        # If the sparse law is close enough, only a lattice that takes fewer numbers can replace it.
        for stride in range(1, min(k, stop - start - 1) if best.tv <= eps else k):
            found = _lattice(bulk, stride, matched)
            if found.tv <= eps:
                return found
            best = found if found.tv < best.tv else best
        return best


def _by_proof(law: Law, bulk: Table, k: int, eps: float, threshold: float | None, matched: bool) -> Structure:
    constants = proof_constants(k, eps)
    stride = light_and_heavy(law, constants.threshold if threshold is None else threshold).stride  # type: ignore[arg-type]
    anchor, shift, variance = (part.item() for part in of_members(bulk, queries.moments))
    # With no heavy value there is no stride, which the proof's condition on the variance rules out.
    if stride and (threshold is not None or variance >= constants.variance):
        return _lattice(bulk, stride, matched)
    centre, reach = anchor - int(bulk.offset) + shift, max(math.sqrt(variance / eps), 0.5)
    return _sparse(bulk, max(math.ceil(centre - reach), 0), math.floor(centre + reach) + 1)


def _best_window(bulk: Table, eps: float, width: int | None) -> tuple[int, int]:
    """The shortest run of cells that lacks at most `eps`, or else the heaviest that is allowed."""
    below = np.append(0, np.cumsum(np.asarray(bulk.probs, float)))
    ends = np.searchsorted(below, below + (1 - eps) * below[-1])
    shortest = int((ends - np.arange(len(below)))[ends < len(below)].min())
    length = shortest if width is None else min(shortest, width)
    start = int(np.argmax(below[length:] - below[:-length]))
    return start, start + length


def _sparse(bulk: Table, start: int, stop: int) -> Structure:
    probs = np.asarray(bulk.probs, float)
    kept, lost = probs[start:stop], probs[:start].sum() + probs[stop:].sum()
    return Structure("sparse", 1, table(kept / kept.sum(), int(bulk.offset) + start), float(lost / probs.sum()))


def _lattice(bulk: Table, stride: int, matched: bool) -> Structure:
    probs = np.asarray(bulk.probs, float)
    classes = (np.arange(len(probs)) + int(bulk.offset) % stride) % stride
    residues = np.bincount(classes, probs / probs.sum(), bucket(stride))
    found, distance = _with_normal(bulk, _input.narrowed(residues), stride, matched)
    exact = Lattice.of(found.coarse, _input.on_device(residues[:stride]), found.stride)
    return Structure("lattice", stride, exact, float(distance))


@kernel(3)
def _with_normal(bulk: Table, residues: Array, stride: Array, matched: bool) -> tuple[Lattice, Array]:
    stride = jnp.asarray(stride, bulk.offset.dtype)
    (anchor, shift, variance), fine = bulk.member_moments(), Table(residues, jnp.zeros_like(stride))
    # The paper gives Z the mean mu / c, which would count the mean of Y twice. So that mean is subtracted here.
    rest = (anchor % stride + shift - queries.mean(fine)) / stride
    # Rounding a normal law adds about 1/12 to its variance.
    spread = (variance - matched * queries.variance(fine)) / as_float(stride) ** 2 - matched / 12
    nearest = jnp.floor(rest + 0.5)
    normal = DiscretizedNormal(anchor // stride + nearest.astype(anchor.dtype), rest - nearest, jnp.maximum(spread, 0))
    found = Lattice(normal, fine, stride)
    return found, tv(found, bulk)
