"""A piece of work to time: our call, the peer's, and the check that they agree."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy import stats

RNG = np.random.default_rng(1)


class Case(NamedTuple):
    ours: Callable
    peer: Callable
    peer_name: str
    check: Callable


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
