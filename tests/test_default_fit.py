"""What inference needs of `Auto`: bounds, count laws with real tails, finite logs, long strides and parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx, pick
from scipy import stats
from test_sum_learners import X, drawn, error, learnt, over_the_histogram

import jsiirv as js
from jsiirv import learners
from jsiirv.laws.families.combed_curve import CombedCurve
from jsiirv.learners import Auto

BOUNDED = Auto(low=20, high=300)


def on_lattice(stride, turns, offsets=(1,)):
    return np.convolve(np.where(X % stride == 0, turns.pmf(X // stride), 0), offsets)[: len(X)]


COUNTS = {
    "Poisson": (stats.poisson.pmf(X, 6), "a Poisson law"),
    "binomial": (stats.binom.pmf(X, 30, 0.2), "a binomial law"),
    "negative binomial": (stats.nbinom.pmf(X, 2, 0.1), "a negative binomial law"),
    "on a lattice": (on_lattice(4, stats.nbinom(3, 0.3), [0.7, 0.3]), "a negative binomial law"),
}


@pytest.mark.parametrize(("weights", "family"), COUNTS.values(), ids=COUNTS)
def test_count_laws_get_a_parametric_error(weights, family):
    probs, counts = drawn(weights, 10_000)
    fit, masses = learnt(counts, Auto())
    assert np.mean(fit.family == family) > 0.7
    assert error(masses, probs) < 0.5 * error(counts / 10_000, probs)


def test_a_rare_event_has_a_real_tail():
    law = learnt(drawn(stats.binom.pmf(X, 1000, 0.003), 1000)[1], Auto())[0].law
    assert np.median(law.sf(10)) == approx(stats.binom.sf(10, 1000, 0.003), rel=0.3)


def test_the_parameters_are_those_of_the_count_law():
    fit = learnt(drawn(on_lattice(3, stats.nbinom(4, 0.2), [0.75, 0, 0.25]), 10**5)[1], Auto())[0]
    found = {name: np.median(value, axis=0) for name, value in fit.parameters.items()}
    expected = {"stride": 3, "origin": 0, "mean": 16, "variance": 80, "n": 4, "p": 0.2}
    assert {name: found[name] for name in expected} == approx(expected, rel=0.01)
    np.testing.assert_allclose(found["residues"], np.pad([0.75, 0, 0.25], (0, 61)), atol=0.002)
    assert fit[3].parameters["p"] == fit.parameters["p"][3]


def test_the_repr_names_every_part():
    fit = learnt(drawn(stats.poisson.pmf(X, 40) + 0.5 * (X == 0), 10_000)[1], Auto())[0]
    assert np.median(fit.shares[:, fit.families.index("the histogram")]) == approx(1 / 3, abs=0.01)
    fit = fit[0]
    shown = [part.rsplit(" ", 1) for part in repr(fit).removeprefix("Fit(").split(", ")[0].split(" + ")]
    assert shown[0][0] == fit.family
    for name, percent in shown:
        assert int(percent[:-1]) == round(100 * float(fit.shares[fit.families.index(name)]))
    assert sum(int(percent[:-1]) for _, percent in shown) == approx(100, abs=2)


@pytest.mark.parametrize("stride", [13, 30, 47, 64])
def test_long_strides_are_found(stride):
    probs, counts = drawn(on_lattice(stride, stats.binom(500 // stride, 0.5), [0.5, 0.3, 0.2]), 2000)
    fit, masses = learnt(counts, Auto())
    assert np.mean(fit.stride == stride) > 0.9
    assert error(masses, probs) < 0.75 * error(counts / 2000, probs)


def test_two_humps_are_no_lattice_and_beat_a_kernel_estimate():
    probs, counts = drawn(2 * stats.norm.pdf(X, 40, 6) + stats.norm.pdf(X, 90, 8), 5000)
    fit, masses = learnt(counts, Auto())
    kernels = (stats.norm.pdf(X[:, None], X, width) for width in np.geomspace(0.7, 4, 10))
    assert (fit.stride == 1).all()
    assert error(masses, probs) < min(error(counts / 5000 @ kernel, probs) for kernel in kernels)


def test_heaped_data_lose_nothing_to_the_histogram():
    weights = 0.1 * stats.nbinom.pmf(X, 2, 0.1) + 0.6 * (X == 0)
    weights[[10, 15, 20, 30, 40]] += [0.04, 0.03, 0.13, 0.05, 0.05]
    assert over_the_histogram(weights, 200, Auto()) < 1.02
    assert over_the_histogram(weights, 2000, Auto()) < 1.02


@pytest.mark.parametrize(
    "weights",
    [stats.norm.pdf(X, 20, 60), stats.norm.pdf(X, 280, 90), 0.98**X, 1 + 0 * X, X * (X % 7 == 5)],
    ids=["half normal", "cut normal", "geometric", "uniform", "lattice"],
)
def test_a_fit_is_accurate_up_to_its_bounds(weights):
    probs, counts = drawn(weights * (X >= 20) * (X <= 300), 10_000)
    fit, masses = learnt(counts, BOUNDED)
    np.testing.assert_array_equal(fit.law.support(), np.tile([[20], [300]], 48))
    np.testing.assert_allclose(masses[:, 20:301].sum(axis=1), 1, rtol=pick(1e-5, 1e-12))
    assert error(masses, probs) < 0.45 * error(counts / 10_000, probs)
    for end in np.s_[20:30, 291:301]:
        assert masses[:, end].sum(axis=1).mean() == approx(probs[end].sum(), rel=0.06, abs=1e-4)


def test_a_known_number_of_trials_is_used():
    probs, counts = drawn(stats.binom.pmf(X - 20, 280, 0.9), 10_000)
    fit, masses = learnt(counts, BOUNDED)
    assert np.median(fit.parameters["n"]) == approx(280, rel=1e-3)
    assert error(masses, probs) < 0.25 * error(counts / 10_000, probs)


def test_a_bound_at_the_top_of_a_lattice_keeps_that_value():
    probs, counts = drawn(np.where(X % 7 == 6, stats.binom.pmf((X - 20) // 7, 40, 0.9), 0), 1000)
    fit, masses = learnt(counts, BOUNDED)
    assert np.median(fit.parameters["n"]) == approx(40, rel=1e-3)
    assert masses[:, 300].std() < 0.7 * (counts[:, 300] / 1000).std()
    assert masses[:, 300].mean() == approx(probs[300], rel=0.05)


def test_a_heavy_tail_is_not_inflated():
    samples = np.random.default_rng(0).zipf(2, 100_000)
    law = js.learn(samples).law
    np.testing.assert_allclose(law.sf([30, 300, 1000]), stats.zipf.sf([30, 300, 1000], 2), rtol=0.3)
    assert law.mean() == approx(samples.mean(), rel=0.15)


def test_a_lattice_is_found_under_many_zeros_and_in_few_samples():
    weights = on_lattice(7, stats.poisson(30)) + 9 * (X == 0)
    assert (learnt(drawn(weights, 5000)[1], Auto())[0].stride == 7).all()
    assert np.mean(learnt(drawn(on_lattice(60, stats.binom(8, 0.5)), 20)[1], Auto())[0].stride == 60) > 0.8


def test_outliers_leave_room_between_them():
    law = js.learn(np.r_[np.random.default_rng(0).poisson(5, 1000), 1000, 5000]).law
    assert law.logpmf([100, 3000, 6000]).min() > -25


def test_bounds_are_checked():
    with pytest.raises(ValueError, match="hold 19"):
        js.learn([19, 25], BOUNDED)
    with pytest.raises(ValueError, match="low"):
        Auto(low=3, high=2)


@pytest.mark.parametrize("samples", [1, 3, 100, 10**9])
def test_no_value_within_the_bounds_is_impossible(samples):
    largest = pick(2**31, 2**63) - 2**16 - 1
    x = np.r_[X, 10**4, 10**8, largest][:, None]
    for weights in (on_lattice(5, stats.nbinom(2, 0.2)), X == 7, stats.norm.pdf(X, 250, 3)):
        counts = drawn(weights, samples)[1]
        law, ranges = learnt(counts, Auto())[0].law, np.array([np.ptp(X[row > 0]) for row in counts])
        assert np.min(law.logpmf(x)) > -200
        assert (law.cdf(-1) == 0).all()
        assert law.weights[:, 2].max() <= 0.1 / samples * 1.001
        # The far mass must not show in the moments.
        assert (law.var() < 2 * (ranges + 2) ** 2).all()


def test_the_divergence_from_a_target_is_small_in_every_trial():
    result = js.run_trials(KEY, js.theory.figure_1(), Auto(), samples=300, trials=64, metric=lambda a, b: js.kl(b, a))
    assert result.errors.max() < 0.1
    assert result.errors.mean() < 0.02


def test_two_fits_are_compared_exactly():
    fits = learnt(drawn(on_lattice(20, stats.poisson(9), [0.5, 0.5]), 500)[1], Auto())[0].law
    first, second = (np.asarray(fits[i].pmf(np.arange(4096)), float) for i in range(2))
    assert js.tv(fits[0], fits[1]) == approx(abs(first - second).sum() / 2, abs=pick(1e-6, 1e-12))


def test_a_combed_curve_has_the_masses_of_its_definition():
    rng, edges, x = np.random.default_rng(0), np.array([-6, 3, 3, 6, 21]), np.arange(-9, 25)
    heights, slopes, shapes = rng.random(4) * [1, 0, 1, 1], rng.uniform(-1, 1, 4), rng.normal(size=(4, 2))
    teeth = rng.normal(size=(5, 2)) * (np.arange(5) < 3)[:, None]
    heights /= np.sum(heights[:, None] * (shapes @ teeth.T) ** 2)
    law, masses = CombedCurve(*map(jnp.asarray, (edges, heights, slopes, shapes, teeth, 3))), np.zeros(len(x))
    for piece, residue in np.ndindex(4, 3):
        values = np.arange(edges[piece] + residue, edges[piece + 1], 3)
        line = 1 + slopes[piece] * (2 * np.arange(len(values)) + 1 - len(values)) / max(len(values), 1)
        masses[values + 9] = heights[piece] * (shapes[piece] @ teeth[residue]) ** 2 * line / max(len(values), 1)
    for found, expected in [
        (law.pmf(x), masses),
        (law.cdf(x), masses.cumsum()),
        (law.sf(x), np.triu(np.ones((len(x),) * 2), 1) @ masses),
        (law.stop_loss(x), np.maximum(x - x[:, None], 0) @ masses),
        ([law.mean(), law.var()], [masses @ x, masses @ x**2 - (masses @ x) ** 2]),
    ]:
        np.testing.assert_allclose(found, expected, rtol=pick(1e-5, 1e-12), atol=pick(1e-12, 0))
    assert abs(np.bincount(law.sample(KEY, 10**5) + 9, minlength=len(x)) / 10**5 - masses).max() < 0.005


@pytest.mark.only("float32")
@pytest.mark.parametrize(
    ("learner", "expected"),
    [
        (learners.PoissonBinomial(), {"mean": 3, "rate": 2, "shift": 1}),
        (learners.Fourier(3), {"stride": 1, "mean": 3, "variance": 1.5}),
        (learners.Heavy(2, 0.1), {"residues": [0.5, 0.5]}),
        (learners.SparseOrHeavy(2, 0.1), {"stride": 1, "residues": [1]}),
        (learners.Sparse(60, 0.01), {"low": 1, "high": 5}),
        (learners.Unimodal(), {"mode": 3}),
        (learners.Empirical(), {}),
    ],
    ids=repr,
)
def test_other_learners_name_their_parameters(learner, expected):
    found = js.learn(js.histogram(range(7), [1000, 6000, 15000, 20000, 15000, 6000, 1000]), learner).parameters
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-3)


def test_the_parameters_of_a_proper_fit_rebuild_it_and_fail_with_it():
    counts = np.array([[10, 30, 40, 20], [0, 0, 0, 0]])
    fit = jax.jit(lambda counts: js.learn(js.histogram(range(4), counts), learners.PoissonBinomial(3)))(counts)
    rebuilt = js.poisson_binomial(fit.parameters["p"][0], counts=fit.parameters["counts"][0])
    np.testing.assert_allclose(rebuilt.pmf(X[:4]), fit.law[0].pmf(X[:4]), rtol=1e-5)
    assert np.isnan(fit.parameters["p"][1]).all()
