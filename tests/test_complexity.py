"""The search for the fewest samples."""

import math

import jax
import numpy as np
import pytest
from oracles import KEY, approx
from scipy import stats

import jsiirv as js
from jsiirv.trials import complexity


def largest_sample(key, data):
    return js.table([1.0], (data.values * (data.counts > 0)).max())


def shortfall(law, target):
    return 1 - law.mean()


def test_the_wait_for_a_rare_value():
    found = js.sample_complexity(KEY, js.table([0.999, 0.001]), largest_sample, eps=0.5, delta=0.1, metric=shortfall)
    truth = math.ceil(math.log(0.1) / math.log(0.999))
    assert 0.8 * truth < found.low <= truth <= found.high < 1.25 * truth
    assert found.estimate == approx(truth, rel=0.06)
    far, near = (max(found.probes, key=lambda probe: sign * abs(math.log(probe.samples / truth))) for sign in (1, -1))
    assert far.trials < near.trials / 50


@pytest.mark.only("float32")
def test_less_confidence_takes_fewer_trials_and_the_chunk_changes_nothing():
    def first_probe(**options):
        options |= {"eps": 0.5, "delta": 0.1, "metric": shortfall, "most_samples": 4000}
        return js.sample_complexity(KEY, js.table([0, 1]), largest_sample, **options).probes[0]

    sure = first_probe()
    assert first_probe(confidence=0.5).trials < sure.trials
    assert first_probe(chunk=7, devices=jax.devices()[:1]) == sure


@pytest.mark.only("float32")
def test_a_learner_that_always_or_never_succeeds():
    options = {"eps": 0.5, "delta": 0.1, "metric": shortfall, "most_samples": 4000}
    always, never = (js.sample_complexity(KEY, js.table(p), largest_sample, **options) for p in ([0, 1], [1, 0]))
    assert (always.estimate, always.low, always.high) == (1, 1, 1)
    assert (never.estimate, never.low, never.high) == (math.inf, 4001, math.inf)


@pytest.mark.only("float32")
@pytest.mark.parametrize("steepness", [0.2, 5])
def test_the_interval_covers(steepness):
    rng = np.random.default_rng(0)

    def probe(number, samples):
        rate = stats.norm.cdf(stats.norm.ppf(0.8) + steepness * np.log(samples / 776.5))
        parts = (rng.random(500) for _ in range(4))
        return complexity.Probe(samples, *complexity._sequential_test(parts, rate, 0.8, 0.2 / complexity._MOST_PROBES))

    found = [complexity.search(probe, 0.8, 10**9) for _ in range(200)]
    assert np.mean([one.low <= 777 <= one.high for one in found]) >= 0.8
    assert np.median([one.high / one.low for one in found]) < np.exp(0.6 / steepness)
