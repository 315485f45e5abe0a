"""Constructions, bounds and hard instances from the theory of learning sums.

"The paper" is Daskalakis, Diakonikolas, O'Donnell, Servedio and Tan, "Learning Sums of Independent Integer Random
Variables" (April 2013), and numbers such as "Theorem 3.3" are its own. A sum is zero-moded if each of its terms has
mode 0, and the weight of a value is the expected number of terms that take it.

The functions for monotone and unimodal laws follow unsigned lecture notes on learning such laws. `js.learners.Birge` is
their monotone learner.
"""

from jsiirv.theory.bezout import bezout_vector
from jsiirv.theory.bounds import (
    bernoulli_shift_bound,
    flattening_bound,
    heavy_shift_bound,
    moment_gap_bounds,
    normal_shift_bound,
    normal_tv_bound,
    rounding_bound,
    shift_bound,
    third_moment_bound,
    variance_bounds,
    weighted_bernoulli_shift_bound,
    weighted_shift_bound,
)
from jsiirv.theory.hard import hard_moment_sum, hard_monotone_law, hard_two_point_sum
from jsiirv.theory.samplers import LightHeavyDraws, TwoStageDraws, light_heavy_experiment, two_stage_sample
from jsiirv.theory.sizes import (
    ProofConstants,
    heavy_samples_rate,
    histogram_samples,
    monotone_samples,
    monotone_samples_rate,
    normal_error_rate,
    proof_constants,
    sparse_samples,
    structure_error_rate,
    tournament_samples,
    unimodal_samples_rate,
)
from jsiirv.theory.structure import Structure, structure
from jsiirv.theory.targets import NamedSum, figure_1, named_sums
from jsiirv.theory.terms import LightAndHeavy, b_weights, light_and_heavy, zero_moded

__all__ = [
    "LightAndHeavy",
    "LightHeavyDraws",
    "NamedSum",
    "ProofConstants",
    "Structure",
    "TwoStageDraws",
    "b_weights",
    "bernoulli_shift_bound",
    "bezout_vector",
    "figure_1",
    "flattening_bound",
    "hard_moment_sum",
    "hard_monotone_law",
    "hard_two_point_sum",
    "heavy_samples_rate",
    "heavy_shift_bound",
    "histogram_samples",
    "light_and_heavy",
    "light_heavy_experiment",
    "moment_gap_bounds",
    "monotone_samples",
    "monotone_samples_rate",
    "named_sums",
    "normal_error_rate",
    "normal_shift_bound",
    "normal_tv_bound",
    "proof_constants",
    "rounding_bound",
    "shift_bound",
    "sparse_samples",
    "structure",
    "structure_error_rate",
    "third_moment_bound",
    "tournament_samples",
    "two_stage_sample",
    "unimodal_samples_rate",
    "variance_bounds",
    "weighted_bernoulli_shift_bound",
    "weighted_shift_bound",
    "zero_moded",
]
