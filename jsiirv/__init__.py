"""Sums of independent integer random variables on JAX: exact laws, learners and batched trials."""

from jsiirv import learners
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
from jsiirv.trials.results import Estimate, Trials
from jsiirv.trials.run import run_trials

__all__ = [
    "Estimate",
    "Fit",
    "FitCheck",
    "GivenSum",
    "Histogram",
    "Law",
    "ScheffeScores",
    "Selection",
    "Status",
    "Trials",
    "check_fit",
    "discretized_normal",
    "draw_histogram",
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
    "scheffe_scores",
    "select",
    "shift_distance",
    "siirv",
    "table",
    "translated_poisson",
    "tv",
]
