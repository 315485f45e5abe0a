"""The constructions and the hard instances, against enumeration; and the errata that change a number."""

import itertools
import math

import numpy as np
import pytest
from oracles import KEY, approx, chi_square_pvalue, convolved, pick
from scipy import special, stats

import jsiirv as js
from jsiirv import theory

PROBS = [[0.2, 0.5, 0.3], [0.3, 0.3, 0.4], [0.1, 0.1, 0.8], [0, 1, 0]]
VALUES, COUNTS = [[-1, 3, 5], [2, 2, 7], [0, 1, 2], [9, 4, 9]], [9, 2, 1, 3]


def example():
    return js.siirv(PROBS, values=VALUES, counts=COUNTS) + 11


def test_zero_moding_and_the_light_and_heavy_values():
    centred, shift = theory.zero_moded(example())
    assert shift == 11 + 9 * 3 + 2 * 2 + 2 + 3 * 4
    assert js.tv(centred + shift, example()) < 1e-6
    assert theory.b_weights(centred) == approx({-4: 1.8, -2: 0.1, -1: 0.1, 0: 6.5, 2: 2.7, 5: 0.8})
    assert theory.light_and_heavy(example(), 1) == ((-2, -1, 5), (-4, 2), 2)
    assert theory.light_and_heavy(example(), 3).stride == 0


def test_both_samplers_have_the_law_of_the_sum():
    least, masses = convolved(PROBS, VALUES, COUNTS)
    split, staged = (
        theory.light_heavy_experiment(KEY, example(), 1, 200_000),
        theory.two_stage_sample(KEY, example(), 200_000),
    )
    for totals in (split.total, staged.total):
        observed = np.bincount(totals - 11 - least, minlength=len(masses))
        assert not observed[masses == 0].any()
        assert chi_square_pvalue(observed, masses) > 1e-4
    assert not (split.heavy_sum % 2).any()
    assert split.is_light.sum(axis=1).mean() == approx(1, abs=0.01)
    assert staged.values[:, :12].all()


@pytest.mark.only("float32")
def test_bezout_vectors_are_the_smallest():
    # Euclid's algorithm gives (36, -9, 1) for the first, whose size is over the 41 that Theorem 3.5 needs.
    for weights in [
        (4, 18, 19),
        (6, 10, 15),
        (-12, 8, 8),
        *np.random.default_rng(0).integers(-9, 10, (20, 3)).tolist(),
    ]:
        vector, every = theory.bezout_vector(weights), np.array(list(itertools.product(range(-9, 10), repeat=3)))
        assert vector @ weights == math.gcd(*weights)
        assert (
            abs(vector).sum()
            == abs(every[every @ weights == vector @ weights]).sum(axis=1).min()
            <= np.abs(weights).max()
        )


def printed_form(law, stride, mean, variance):
    return js.tv(js.lattice(js.discretized_normal(mean, variance), (law % stride).probs), law)


def test_the_structure_is_centred_where_the_printed_one_is_not():
    law = theory.figure_1()
    found = theory.structure(law, 0.01)
    assert (found.kind, found.stride, found.tv) == ("lattice", 2, approx(0.00176, abs=1e-5))
    assert js.tv(found.law, law) == approx(found.tv, abs=1e-6)
    assert printed_form(law, 2, 148 / 6, 443 / 36) == approx(0.0190, abs=1e-4)
    assert printed_form(law, 2, 148 / 3, 443 / 9) == approx(0.983, abs=1e-3)
    assert theory.structure(law, 0.01, match_variance=True).tv == approx(0.0024, abs=1e-4)
    assert theory.structure(5 * js.poisson_binomial([0.5] * 100) + 4, 0.01).tv == approx(0.00077, abs=1e-5)


def test_the_normal_is_rounded_and_not_floored():
    coins = js.poisson_binomial([0.5] * 100)
    assert theory.structure(coins, 0.01).tv == approx(0.00077, abs=1e-5)
    assert js.tv(js.discretized_normal(49.5, 25), coins) == approx(0.0398, abs=1e-4)


def test_the_smallest_description_is_taken_or_else_the_nearest():
    law, (_, masses) = theory.figure_1(), convolved([[0.5, 0, 0.5], [2 / 3, 1 / 3, 0]], counts=[49, 1])
    assert theory.structure(law, 0.2).stride == 1
    sparse = theory.structure(law, 0.001)
    width = len(sparse.law.probs)
    heaviest = [np.convolve(masses, np.ones(size)).max() for size in (width - 1, width)]
    assert heaviest[0] < 0.999 <= heaviest[1] == approx(1 - sparse.tv, abs=1e-6)
    assert (sparse.kind, theory.structure(law, 0.001, width=20).kind) == ("sparse", "lattice")
    assert theory.structure(js.poisson_binomial([1.0]), 0.1).tv == 0


def test_only_strides_below_k_are_tried():
    assert [theory.structure(theory.figure_1(), 0.01, k=k).kind for k in (2, 3)] == ["sparse", "lattice"]


def test_the_proofs_route():
    law = theory.figure_1()
    assert [theory.structure(law, 0.05, threshold=weight).stride for weight in (0.1, 5)] == [1, 2]
    # With no heavy value the printed stride would be 0.
    for found in (theory.structure(law, 0.05, threshold=99), theory.structure(law, 0.05, by_proof=True)):
        assert found.kind == "sparse"
        assert found.tv <= 0.05


def test_observation_1_3():
    size, terms = 20, 400
    law = theory.hard_moment_sum(KEY, size, 2)
    assert repr(law) == "Sum(400 terms)"
    pairs = np.sort(np.asarray(law.pmf(np.arange(size // 2, size) + 1)).reshape(-1, 2))
    np.testing.assert_allclose(pairs, [[0, (1 - 1 / terms) ** (terms / 4 - 1) / size]] * 5, rtol=pick(1e-4, 1e-10))
    with pytest.raises(ValueError, match="multiple of 4"):
        theory.hard_moment_sum(KEY, 6, 3)


@pytest.mark.only("float32")
def test_the_other_hard_instances():
    weights = theory.b_weights(theory.hard_two_point_sum(KEY, 200))
    assert weights.pop(0) == approx(199)
    assert 100 < min(weights) < max(weights) <= 200
    assert 30 < len(weights) < 70
    masses = np.asarray(theory.hard_monotone_law(KEY, 5000, 0.02).pmf(np.arange(1, 5001)))
    assert (np.diff(masses) <= 0).all()
    assert masses.sum() == approx(1)
    assert 25 < len(np.unique(masses)) < 40


@pytest.mark.only("float32")
def test_the_proofs_sizes():
    assert [theory.proof_constants(k, 0.1).variance for k in (2, 3)] == approx([2.1e13, 3.1e16], rel=0.02)
    assert theory.proof_constants(2, 0.1).samples == approx(5.12e8)
    # The printed count has a factor log(1), which is 0.
    assert theory.tournament_samples(1, 0.1) == math.ceil(200 * math.log(20))
    assert theory.monotone_samples(10**6, 0.1) == js.learners.Birge(0.1, 1, 10**6).samples_needed()
    samples = theory.histogram_samples(50, 0.1, 0.05)
    errors = abs(np.random.default_rng(0).multinomial(samples, [0.02] * 50, 2000) / samples - 0.02).sum(axis=1) / 2
    assert 0.05 < np.quantile(errors, 0.95) < 0.1


@pytest.mark.only("float32")
def test_sample_sizes_worked_by_hand():
    # 2048 log(80) = 8974.4 find the window, and 64 for each of its 100 values learn it.
    assert theory.sparse_samples(99, 1 / 8) == 8975 + 6400
    # 2048 log(800) = 13690.1, and for so narrow a window the confidence sets the rest: 128 log(400) = 766.9.
    assert theory.sparse_samples(1, 1 / 8, 0.01) == 13_691 + 767
    # 128 log(1000) = 884.2.
    assert theory.tournament_samples(5, 1 / 8, 0.01) == 885
    # Nine buckets, learnt to 1/4: 16 (3/2 + 2)**2 = 196, less a little for a delta just over exp(-8).
    assert theory.monotone_samples(41, 0.5, 1.001 * math.exp(-8)) == 196


@pytest.mark.only("float32")
def test_sparse_samples_suffice_for_the_widest_law():
    eps, width, learner = 0.02, 999, js.learners.Sparse(999, 0.02)
    target = js.table(np.full(width + 1, 1 / (width + 1)))
    errors = js.run_trials(KEY, target, learner, samples=theory.sparse_samples(width, eps), trials=20).errors
    assert errors.max() < 6 * eps


@pytest.mark.only("float32")
def test_rates_worked_by_hand():
    assert theory.heavy_samples_rate(3, 0.1, math.exp(-2)) == approx(10_000 + 100 * (3 + 2))
    assert theory.monotone_samples_rate(70, 0.1) == approx(1000 * math.log(8))
    assert theory.unimodal_samples_rate(1024, 0.5) == approx(16 * 10 * math.log(2))
    assert theory.normal_error_rate(4, 64) == approx(128 / 8)
    terms = [math.exp(-3), 8 * math.exp(-2), 128 / 4, 16 * 3 * 16 / 96]
    assert theory.structure_error_rate(4, 16, math.exp(-3), 96) == approx(sum(terms))


@pytest.mark.only("float32")
def test_rates_keep_in_step_with_what_they_are_rates_of():
    for points, eps in itertools.product([10**4, 10**9], [0.2, 0.01]):
        assert 1 < theory.monotone_samples(points, eps) / theory.monotone_samples_rate(points, eps) < 3
    # A term that is 1 with chance 0.2 has mode 0, and n of them give the value 1 a weight of 0.2 n.
    ratios = []
    for n in (500, 50_000):
        x = np.arange(n + 1)
        normal = np.diff(special.ndtr((np.arange(n + 2) - 0.5 - 0.2 * n) / math.sqrt(0.16 * n)))
        ratios.append(np.abs(stats.binom.pmf(x, n, 0.2) - normal).sum() / 2 / theory.normal_error_rate(2, 0.2 * n))
    assert ratios[0] == approx(ratios[1], rel=0.02)


def test_bounds_worked_by_hand():
    """A bound that is too large still holds, so only its value shows the fault."""
    assert theory.bernoulli_shift_bound(3.75) == approx(1 / math.sqrt(2 * math.pi))
    assert theory.weighted_bernoulli_shift_bound([2, -3], [3.75, 99]) == approx(5 / math.sqrt(2 * math.pi))
    # The smallest way to make 1 is -1 * 5 + 2 * 3.
    assert theory.weighted_shift_bound([5, 3], [0.01, 0.1], sharp=True) == approx(0.01 + 2 * 0.1)
    assert theory.heavy_shift_bound(3, 96) == approx(3 / math.sqrt(math.pi) + 6 * math.exp(-2))
    assert theory.variance_bounds(4, 0.5) == (1 / 16, 8)
    assert theory.variance_bounds(4, 0.5, sharp=True) == (1 / 4, 4.5)
    assert theory.third_moment_bound(4, 2) == 12
    assert theory.normal_tv_bound(-1, 5, 4) == approx((1 / 4 + (25 - 16) / 16) / 2)
    assert theory.rounding_bound(4) == theory.normal_shift_bound(4) == 1 / 8
    assert theory.normal_shift_bound(64, 3, stride=2) == 3 / 64


@pytest.mark.only("float32")
def test_the_named_sums_are_what_they_say():
    named = theory.named_sums()
    assert len(named) == 24
    for name, (law, k, has_lattice) in named.items():
        values = theory.b_weights(law)
        assert (min(values), max(values)) == (0, k - 1), name
        assert has_lattice == name.startswith(("stride", "Figure")), name
        assert has_lattice or "k = " not in name or name.endswith(f"k = {k}")
    for name, terms in [("Figure 1", 50), ("Figure 1 with 1e4 terms", 10**4)]:
        weights = {0: (terms - 1) / 2 + 2 / 3, 1: 1 / 3, 2: (terms - 1) / 2}
        assert theory.b_weights(named[name].law) == approx(weights)
        assert theory.b_weights(theory.figure_1(terms)) == approx(weights)


def shift_distance(masses):
    return np.abs(np.diff(masses, prepend=0, append=0)).sum() / 2


def random_sums(number):
    rng = np.random.default_rng(1)
    for _ in range(number):
        yield rng.dirichlet(np.full(4, 0.6), 3), rng.integers(-3, 4, (3, 4)), rng.integers(1, 60, 3)


def test_theorem_3_3():
    for probs, values, counts in random_sums(60):
        overlap = sum(
            n * (1 - shift_distance(convolved([p], [v])[1])) for p, v, n in zip(probs, values, counts, strict=True)
        )
        bound = theory.shift_bound(js.siirv(probs, values=values, counts=counts))
        assert bound == approx(np.sqrt(2 / np.pi / (0.25 + overlap)), rel=1e-5)
        assert shift_distance(convolved(probs, values, counts)[1]) <= bound


def test_theorems_3_5_and_3_7_and_their_corollaries():
    rng = np.random.default_rng(2)
    for weights in [(2, 3), (1, -4), (6, 10, 15), (4, 5), (-3, 7)]:
        p, counts = rng.uniform(0.1, 0.5, len(weights)), rng.integers(300, 900, len(weights))
        parts = [shift_distance(stats.binom.pmf(np.arange(n + 1), n, q)) for q, n in zip(p, counts, strict=True)]
        truth = shift_distance(convolved(np.c_[1 - p, p], np.outer(weights, [0, 1]), counts)[1])
        assert (np.array(parts) <= theory.bernoulli_shift_bound(counts * p * (1 - p))).all()
        sharp, printed = (theory.weighted_shift_bound(weights, parts, sharp=sharp) for sharp in (True, False))
        assert truth <= sharp <= printed <= theory.weighted_bernoulli_shift_bound(weights, counts * p * (1 - p))
        assert printed == approx(np.abs(weights).sum() * max(parts))
        assert truth <= theory.heavy_shift_bound(np.abs(weights).max() + 1, min(counts * p))
    assert js.shift_distance(js.poisson_binomial([0.4], counts=[10**5])) < theory.heavy_shift_bound(2, 4e4) < 0.03


def test_proposition_4_7_and_the_third_moment():
    x, probs = np.arange(-3, 4), np.random.default_rng(3).dirichlet(np.full(7, 0.3), 20_000)
    centred = x - probs @ x[:, None]
    variance, third = (np.sum(probs * abs(centred) ** power, axis=1) for power in (2, 3))
    assert (third <= theory.third_moment_bound(4, variance)).all()
    assert (third > 4 * variance).any(), "the printed factor k fails"
    moded = probs.argmax(axis=1) == 3
    for sharp in (False, True):
        low, high = theory.variance_bounds(4, 1 - probs[moded, 3], sharp=sharp)
        assert ((low <= variance[moded]) & (variance[moded] <= high)).all()


def test_claim_4_4():
    probs, x, copies = np.array([0.005, 0.6, 0.005, 0.39]), np.array([-1, 0, 1, 2]), 2000
    law, heavy = js.siirv([probs], values=x, counts=[copies]), probs * [0, 1, 0, 1] / 0.99
    kept = copies - theory.light_heavy_experiment(KEY, law, 10.5, 200).is_light.sum(axis=1)
    mean_gap, variance_gap = theory.moment_gap_bounds(3, 10.5, 0.05)
    assert (abs(kept * (heavy @ x) - law.mean()) <= mean_gap).all()
    assert (abs(kept * (heavy @ x**2 - (heavy @ x) ** 2) - law.var()) <= variance_gap).all()
    assert (mean_gap, variance_gap) == approx((378 * (1 + np.log(20)), 11_907 * np.log(20)))


def normal_tv(first, second, steps=0):
    a, b = (np.diff(special.ndtr((np.arange(-400, 400) - 0.5 - mean) / std)) for mean, std in (first, second))
    return np.abs(a - np.roll(b, steps)).sum() / 2


def test_propositions_b_4_to_b_6():
    for gap, std, ratio in np.random.default_rng(4).uniform([-3, 0.3, 0.8], [3, 30, 1.3], (40, 3)):
        assert normal_tv((0, std), (gap, std * ratio)) <= theory.normal_tv_bound(gap, std, std * ratio)
        assert normal_tv((gap, std), (0, std), round(gap)) <= theory.rounding_bound(std)
        assert normal_tv((gap, std), (gap, std), 1) <= theory.normal_shift_bound(std)
    assert normal_tv((0, 20), (1, 20)) / theory.normal_tv_bound(1, 20, 20) == approx(0.798, abs=1e-3)


def test_claim_4_6_needs_the_factor_of_the_stride():
    assert 5 / 400 < normal_tv((0, 20), (0, 20), 5) <= theory.normal_shift_bound(200, 5, stride=10)
    assert 1 / 120 < normal_tv((0.5, 20), (0, 20)) <= theory.normal_shift_bound(120, stride=6)


@pytest.mark.only("float32")
def test_the_flattening_bound_is_attained():
    ends, x = np.array([0, 1, 2, 3, 5, 8, 12, 18, 27, 41, 62, 93, 100]), np.arange(100)
    prefixes = (x < x[:, None] + 1) / (x[:, None] + 1)
    flattened = np.repeat(np.add.reduceat(prefixes, ends[:-1], axis=1) / np.diff(ends), np.diff(ends), axis=1)
    worst = np.abs(prefixes - flattened).sum(axis=1).max() / 2
    assert theory.flattening_bound(0.5, 100) == approx(worst)
    assert worst <= theory.flattening_bound(0.5) == 0.25
