"""Sums of independent integer random variables on JAX: exact laws, learners and batched trials."""

import importlib
from types import ModuleType

from jsiirv import _migration, extend, learners, storage, theory  # noqa: F401
from jsiirv._version import __version__

# Importing `storage` sets how our objects are pickled, and importing `_migration` lets older pickles open.
from jsiirv.compounds.building import compound
from jsiirv.compounds.law import Compound
from jsiirv.distances import hellinger, kl, kolmogorov, shift_distance, tv
from jsiirv.histogram import Histogram, histogram
from jsiirv.laws.combinators.lattice import Lattice, lattice
from jsiirv.laws.combinators.mixture import Mixture, mixture
from jsiirv.laws.families.atoms import Atoms, atoms
from jsiirv.laws.families.binomial import Binomial, binomial
from jsiirv.laws.families.flat import Flat, flat
from jsiirv.laws.families.negative_binomial import NegativeBinomial, negative_binomial
from jsiirv.laws.families.normal import DiscretizedNormal, discretized_normal
from jsiirv.laws.families.poisson import Poisson, TranslatedPoisson, poisson, translated_poisson
from jsiirv.laws.families.table import Table, table
from jsiirv.laws.law import Law
from jsiirv.learners.base import Fit
from jsiirv.learners.check import FitCheck, check_fit
from jsiirv.learners.learn import learn
from jsiirv.operators import maximum, minimum
from jsiirv.sampling import draw_histogram
from jsiirv.selection import rules
from jsiirv.selection.scores import ScheffeScores, scheffe_scores
from jsiirv.selection.select import Selection, select
from jsiirv.simulation.simulate import simulate
from jsiirv.status import Status
from jsiirv.sums.building import poisson_binomial, siirv
from jsiirv.sums.given import GivenSum
from jsiirv.sums.law import Sum
from jsiirv.trials.complexity import SampleComplexity, sample_complexity
from jsiirv.trials.estimate import Estimate, estimate
from jsiirv.trials.expectation import expected_error
from jsiirv.trials.grid import Sweep
from jsiirv.trials.results import Trial, Trials
from jsiirv.trials.run import run_trials
from jsiirv.trials.sweep import sweep

__all__ = [
    "Atoms",
    "Binomial",
    "Compound",
    "DiscretizedNormal",
    "Estimate",
    "Fit",
    "FitCheck",
    "Flat",
    "GivenSum",
    "Histogram",
    "Lattice",
    "Law",
    "Mixture",
    "NegativeBinomial",
    "Poisson",
    "SampleComplexity",
    "ScheffeScores",
    "Selection",
    "Status",
    "Sum",
    "Sweep",
    "Table",
    "TranslatedPoisson",
    "Trial",
    "Trials",
    "__version__",
    "atoms",
    "binomial",
    "check_fit",
    "compound",
    "discretized_normal",
    "draw_histogram",
    "estimate",
    "expected_error",
    "extend",
    "flat",
    "hellinger",
    "histogram",
    "kl",
    "kolmogorov",
    "lattice",
    "learn",
    "learners",
    "maximum",
    "minimum",
    "mixture",
    "negative_binomial",
    "poisson",
    "poisson_binomial",
    "rules",
    "run_trials",
    "sample_complexity",
    "scheffe_scores",
    "select",
    "shift_distance",
    "siirv",
    "simulate",
    "sweep",
    "table",
    "theory",
    "translated_poisson",
    "tv",
]


def __getattr__(name: str) -> ModuleType:
    """The modules that need an extra, and the conformance suite, are loaded on first use."""
    if name in ("numpyro", "plot", "testing"):
        return importlib.import_module(f"jsiirv.{name}")
    raise AttributeError(f"module 'jsiirv' has no attribute {name!r}")
