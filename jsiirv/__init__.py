"""Sums of independent integer random variables on JAX: exact laws, learners and batched trials."""

import importlib
from types import ModuleType

from jsiirv import learners, theory
from jsiirv._version import __version__
from jsiirv.distances import hellinger, kl, kolmogorov, shift_distance, tv
from jsiirv.histogram import Histogram, histogram
from jsiirv.laws.base import Law
from jsiirv.laws.flat import flat
from jsiirv.laws.given import GivenSum
from jsiirv.laws.lattice import lattice
from jsiirv.laws.mixture import mixture
from jsiirv.laws.normal import discretized_normal
from jsiirv.laws.poisson import translated_poisson
from jsiirv.laws.table import table
from jsiirv.laws.terms import poisson_binomial, siirv
from jsiirv.learners.base import Fit
from jsiirv.learners.check import FitCheck, check_fit
from jsiirv.learners.learn import learn
from jsiirv.sampling import draw_histogram
from jsiirv.selection import rules
from jsiirv.selection.scores import ScheffeScores, scheffe_scores
from jsiirv.selection.select import Selection, select
from jsiirv.status import Status
from jsiirv.trials.complexity import SampleComplexity, sample_complexity
from jsiirv.trials.expectation import expected_error
from jsiirv.trials.grid import Sweep
from jsiirv.trials.results import Estimate, Trials
from jsiirv.trials.run import run_trials
from jsiirv.trials.sweep import sweep

__all__ = [
    "Estimate",
    "Fit",
    "FitCheck",
    "GivenSum",
    "Histogram",
    "Law",
    "SampleComplexity",
    "ScheffeScores",
    "Selection",
    "Status",
    "Sweep",
    "Trials",
    "__version__",
    "check_fit",
    "discretized_normal",
    "draw_histogram",
    "expected_error",
    "flat",
    "hellinger",
    "histogram",
    "kl",
    "kolmogorov",
    "lattice",
    "learn",
    "learners",
    "mixture",
    "poisson_binomial",
    "rules",
    "run_trials",
    "sample_complexity",
    "scheffe_scores",
    "select",
    "shift_distance",
    "siirv",
    "sweep",
    "table",
    "theory",
    "translated_poisson",
    "tv",
]


def __getattr__(name: str) -> ModuleType:
    """The modules that need an extra are loaded on first use."""
    if name in ("numpyro", "plot"):
        return importlib.import_module(f"jsiirv.{name}")
    raise AttributeError(f"module 'jsiirv' has no attribute {name!r}")
