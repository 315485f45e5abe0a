"""A piece of work to time (our call, the peer's, and the check that they agree), and the way to time it."""

import resource
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy import stats

RNG = np.random.default_rng(1)
SECONDS_PER_SIDE = 0.6
ROUNDS = 3


class Case(NamedTuple):
    ours: Callable
    peer: Callable
    peer_name: str
    check: Callable


def seconds(call):
    """The time that one call takes, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def best_of(call, budget):
    """The least time of repeated calls, in about `budget` seconds. A call of over a second is not repeated."""
    # The first call may wait while the other side's memory is freed, so the clock starts after it.
    best = seconds(call)[0]
    deadline = time.perf_counter() + budget * (best < 1)
    while time.perf_counter() < deadline:
        best = min(best, seconds(call)[0])
    return best


def best_times(case, seconds_per_side=SECONDS_PER_SIDE):
    """Our best time and the peer's. They take turns, so that a busy spell on the machine slows both."""
    rounds = [[best_of(call, seconds_per_side / ROUNDS) for call in (case.ours, case.peer)] for _ in range(ROUNDS)]
    return np.min(rounds, axis=0).tolist()


def milliseconds(duration):
    return f"{1e3 * duration:,.0f}" if duration > 0.1 else f"{1e3 * duration:.3g}"


def peak_megabytes():
    """The accelerator's, where there is one; else the whole process's."""
    on_device = jax.devices()[0].memory_stats()
    if on_device:
        return on_device["peak_bytes_in_use"] / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def promised(single, double):
    return double if jax.config.jax_enable_x64 else single


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=promised(1e-3, 1e-8), atol=promised(1e-5, 1e-11))


def same_mean(ours, theirs):
    """For independent draws along the first axis."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    noise = np.sqrt(ours.var(axis=0) / len(ours) + theirs.var(axis=0) / len(theirs))
    assert np.all(abs(ours.mean(axis=0) - theirs.mean(axis=0)) <= 5 * noise + 1e-3), (ours.mean(), theirs.mean())


def bell(cells):
    """The middle of a binomial law, four standard deviations each way."""
    probs = stats.binom.pmf(np.arange(cells) + cells**2 // 32 - cells // 2, cells**2 // 16, 0.5)
    return probs / probs.sum()
