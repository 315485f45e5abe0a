"""Pickles that hold what defines an object, and nothing of how the library is laid out or tuned.

Every object of ours pickles as the call `load(version, kind, precision, parts)`. docs/storage.md has the format.
"""

import contextlib
import copyreg
import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jsiirv import _input, _precision, extend, learners, theory
from jsiirv._trees import Concrete
from jsiirv.compounds.building import sized
from jsiirv.compounds.law import Compound, Part
from jsiirv.histogram import Histogram
from jsiirv.laws.combinators.affine import Affine
from jsiirv.laws.combinators.clipped import Clipped
from jsiirv.laws.combinators.lattice import Lattice
from jsiirv.laws.combinators.maximum import Maximum
from jsiirv.laws.combinators.mixture import Mixture
from jsiirv.laws.combinators.pair import Pair
from jsiirv.laws.combinators.quotient import Quotient
from jsiirv.laws.families.atoms import Atoms
from jsiirv.laws.families.binomial import Binomial
from jsiirv.laws.families.combed_curve import CombedCurve
from jsiirv.laws.families.curve import Curve
from jsiirv.laws.families.flat import Flat
from jsiirv.laws.families.floored_poisson import FlooredPoisson
from jsiirv.laws.families.negative_binomial import NegativeBinomial
from jsiirv.laws.families.normal import DiscretizedNormal
from jsiirv.laws.families.poisson import Poisson, TranslatedPoisson
from jsiirv.laws.families.table import Table
from jsiirv.laws.law import Law
from jsiirv.learners.base import Fit
from jsiirv.learners.check import FitCheck
from jsiirv.selection import rules
from jsiirv.selection.scores import ScheffeScores
from jsiirv.selection.select import Selection
from jsiirv.status import Status
from jsiirv.sums.assembling import assembled
from jsiirv.sums.given import GivenSum
from jsiirv.sums.law import Sum
from jsiirv.sums.ragged import Ragged
from jsiirv.trials.complexity import Probe, SampleComplexity
from jsiirv.trials.estimate import Estimate
from jsiirv.trials.grid import Sweep
from jsiirv.trials.results import Trial, Trials

VERSION = 5

# By name: NumPy arrays, plain Python data, and other objects, which pickle by their own kinds.
Parts = dict[str, Any]


def _field_parts(thing: Any) -> Parts:
    """The fields of a dataclass or a named tuple, with their arrays moved to the host."""
    names = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else thing._fields
    return {name: _on_host(getattr(thing, name)) for name in names if name != "_kind"}


def _on_host(part: object) -> object:
    if isinstance(part, dict):
        return {name: _on_host(item) for name, item in part.items()}
    # A tracer is left as it is: `copy` passes it back to `load`, and `pickle` gets JAX's own refusal.
    return np.asarray(part) if isinstance(part, jax.Array) and not _input.is_traced(part) else part


def _on_device(part: object) -> object:
    if isinstance(part, dict):
        return {name: _on_device(item) for name, item in part.items()}
    return jax.device_put(part) if isinstance(part, np.ndarray) else part


def _trial_parts(trial: Trial) -> Parts:
    return _field_parts(dataclasses.replace(trial, key=jax.random.key_data(trial.key)))


def _trial(key: np.ndarray, error: np.ndarray, **others: Any) -> Trial:
    return Trial(
        key=jax.random.wrap_key_data(jax.device_put(key), impl=_input.GENERATOR), error=jax.device_put(error), **others
    )


def _enum_parts(member: enum.Enum) -> Parts:
    return {"value": member.value}


def _sum_parts(law: Sum) -> Parts:
    law = jax.tree.map(np.asarray, law)
    # The offset fits 32 bits, but its difference from the terms' least values may not.
    mantissas, scales, values, counts, shift = dataclasses.replace(law, offset=law.offset.astype(np.int64)).as_given()
    return {
        "mantissas": mantissas,
        "scales": scales,
        "values": None if (values == np.arange(values.shape[-1])).all() else values,
        "counts": None if (counts == 1).all() else counts,
        "shift": np.asarray(shift),
        # A sum of no terms has no probability in which to show that it is NaN.
        "is_nan": np.asarray(np.isnan(law.mantissas).all(axis=(-2, -1))),
    }


def _sum(
    mantissas: np.ndarray,
    scales: np.ndarray | None,
    values: np.ndarray | None,
    counts: np.ndarray | None,
    shift: np.ndarray,
    is_nan: np.ndarray,
) -> Sum:
    law: Any = assembled(mantissas, scales, values, counts)
    law.mantissas[is_nan] = np.nan
    if scales is not None:
        law.scales[is_nan] = np.nan
    return dataclasses.replace(law, offset=np.asarray(law.offset + shift).astype(_precision.int_type()))


def _part_parts(part: Part) -> Parts:
    return {"count": part.count, "claim": part.claim, "log_cuts": np.asarray(part.log_cuts), "least": part.least}


def _part(count: Law, claim: Table, log_cuts: np.ndarray, least: int) -> Part:
    return Part.of(count, claim, log_cuts, least, count.batch_shape)


def _compound_parts(law: Compound) -> Parts:
    return {"parts": law.pieces, "size": law.size}


def _ragged_parts(law: Ragged) -> Parts:
    return {"batches": law.batches, "places": law.places.content}


def _ragged(batches: tuple[Sum, ...], places: np.ndarray) -> Ragged:
    return Ragged(batches, Concrete(places))


def _pair_parts(law: Pair) -> Parts:
    return {"first": law.first, "second": law.second, "is_listed": law.listed is not None}


def _pair(first: Law, second: Law, is_listed: bool) -> Pair:
    """Adding the operands lists them afresh. If that cannot be done, they give the same answers, only slower."""
    with contextlib.suppress(ValueError):
        if is_listed and isinstance(total := first + second, Pair):
            return Pair(first, second, total.listed, total.log_cut)
    return Pair(first, second)


class Kind(NamedTuple):
    """How the objects of one class are stored. By default, as their fields, which go back to the constructor."""

    cls: type
    parts: Callable[[Any], Parts] = _field_parts
    build: Callable[..., object] | None = None  # In place of the constructor. It gets NumPy arrays, not JAX's.


# Stored files hold these names and those of the parts, so changing one takes a new version.
KINDS = {
    "affine": Kind(Affine),
    "atoms": Kind(Atoms),
    "binomial": Kind(Binomial),
    "clipped": Kind(Clipped),
    "combed curve": Kind(CombedCurve),
    "compound": Kind(Compound, _compound_parts, sized),
    "compound part": Kind(Part, _part_parts, _part),
    "curve": Kind(Curve),
    "discretized normal": Kind(DiscretizedNormal),
    "flat": Kind(Flat),
    "floored poisson": Kind(FlooredPoisson),
    "lattice": Kind(Lattice),
    "maximum": Kind(Maximum),
    "mixture": Kind(Mixture),
    "negative binomial": Kind(NegativeBinomial),
    "pair": Kind(Pair, _pair_parts, _pair),
    "poisson": Kind(Poisson),
    "quotient": Kind(Quotient),
    "ragged sums": Kind(Ragged, _ragged_parts, _ragged),
    "sum": Kind(Sum, _sum_parts, _sum),
    "table": Kind(Table),
    "translated poisson": Kind(TranslatedPoisson),
    # Data and results.
    "estimate": Kind(Estimate),
    "fit": Kind(Fit),
    "fit check": Kind(FitCheck),
    "given sum": Kind(GivenSum),
    "histogram": Kind(Histogram),
    "points": Kind(_input.Points),
    "probe": Kind(Probe),
    "sample complexity": Kind(SampleComplexity),
    "scheffe scores": Kind(ScheffeScores),
    "selection": Kind(Selection),
    "status": Kind(Status, _enum_parts),
    "sweep": Kind(Sweep),
    "trial": Kind(Trial, _trial_parts, _trial),
    "trials": Kind(Trials),
    # Learners and rules.
    "auto learner": Kind(learners.Auto),
    "birge learner": Kind(learners.Birge),
    "empirical learner": Kind(learners.Empirical),
    "flat decomposition learner": Kind(learners.FlatDecomposition),
    "fourier learner": Kind(learners.Fourier),
    "heavy learner": Kind(learners.Heavy),
    "monotone learner": Kind(learners.Monotone),
    "on host learner": Kind(learners.OnHost),
    "poisson binomial learner": Kind(learners.PoissonBinomial),
    "sparse learner": Kind(learners.Sparse),
    "sparse or heavy learner": Kind(learners.SparseOrHeavy),
    "unimodal learner": Kind(learners.Unimodal),
    "unimodal buckets learner": Kind(learners.UnimodalBuckets),
    "minimum distance rule": Kind(rules.MinimumDistance),
    "scheffe rule": Kind(rules.Scheffe),
    "tournament rule": Kind(rules.Tournament),
    # The results of `js.theory`.
    "light and heavy": Kind(theory.LightAndHeavy),
    "light heavy draws": Kind(theory.LightHeavyDraws),
    "named sum": Kind(theory.NamedSum),
    "proof constants": Kind(theory.ProofConstants),
    "structure": Kind(theory.Structure),
    "two stage draws": Kind(theory.TwoStageDraws),
    # What a law that a user wrote may hold.
    "consecutive": Kind(extend.Consecutive),
    "depth": Kind(extend.Depth, _enum_parts),
    "flat pieces": Kind(extend.FlatPieces),
    "linear pieces": Kind(extend.LinearPieces),
    "moments": Kind(extend.Moments),
    "point masses": Kind(extend.PointMasses),
    "scaled": Kind(extend.Scaled),
}


def load(version: int, kind: str, precision: str | None, parts: Parts) -> object:
    """Rebuild a pickled object. Every stored pickle names this function, so it can never move or change its arguments.

    Raises:
        ValueError: if the version or the kind is unknown, or the precision is not the one that is set.
    """
    # Versions 2 to 4 only lacked some kinds, and some parts for which the constructors have defaults.
    if version > VERSION:
        raise ValueError(f"this pickle has format version {version}, but this release reads {VERSION}; upgrade jsiirv")
    if kind not in KINDS:
        raise ValueError(f"this pickle holds a {kind!r}, which this release does not know; upgrade jsiirv")
    if precision is not None:
        _precision.check_stored(precision)
    cls, _, build = KINDS[kind]
    with _input.kept_concrete(parts):
        if build is not None:
            return build(**parts)
        if precision is not None:
            parts = {name: _on_device(part) for name, part in parts.items()}
        return cls(**parts)


def _precision_of(thing: object) -> str | None:
    """That of its own arrays, whatever is set by now. None if JAX sees no array in it: then it opens in both."""
    types = [leaf.dtype for leaf in jax.tree.leaves(thing) if isinstance(leaf, jax.Array | np.ndarray)]
    # Floats come first, since a status or an index has 32 bits in both precisions.
    telling = [dtype for dtype in types if jax.dtypes.issubdtype(dtype, np.floating)] or types
    if not telling:
        return None
    return "float64" if any(dtype.itemsize == 8 for dtype in telling) else "float32"


def _reduced(kind: str, thing: object) -> tuple[Callable[..., object], tuple[int, str, str | None, Parts]]:
    return load, (VERSION, kind, _precision_of(thing), KINDS[kind].parts(thing))


for _name, _kind in KINDS.items():
    copyreg.pickle(_kind.cls, functools.partial(_reduced, _name))
