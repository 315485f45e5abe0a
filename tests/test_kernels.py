"""Small kernels with batching or derivative rules of their own, against NumPy."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import pick
from scipy import optimize

from jsiirv._chunks import sum_in_blocks
from jsiirv._xla.indexing import occurrences, occurrences_by_sorting, rank, tally
from jsiirv._xla.running import running_max, running_total
from jsiirv._xla.sliding import convolve
from jsiirv.learners import pooling

RNG = np.random.default_rng(0)


def test_sliding_convolution_and_its_derivatives():
    first, second = RNG.random((2, 3, 6))

    def results(function):
        def loss(a, b):
            return jnp.sum(function(a, b) ** 2 * jnp.arange(11))

        return jax.jit(lambda a, b: (jax.vmap(function, (1, None))(a.T, b[0]), jax.hessian(loss, (0, 1))(a[0], b[0])))

    found, expected = (jax.tree.leaves(results(function)(first, second)) for function in (convolve, jnp.convolve))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=pick(1e-5, 1e-13))


@pytest.mark.parametrize("size", [4000, 300_000])
def test_a_long_running_total_does_not_drift(size):
    tenths = jnp.full(size, 0.1)
    total = math.fsum(np.asarray(tenths, float))
    np.testing.assert_allclose(running_total(tenths)[-1], total, rtol=pick(1e-6, 4e-16))
    np.testing.assert_allclose(running_total(tenths, reverse=True)[0], total, rtol=pick(1e-6, 4e-16))


def test_running_maxima_and_ranks_by_row():
    rows, x, row = RNG.integers(0, 50, (5, 21)), RNG.integers(-1, 52, 100), RNG.integers(0, 5, 100)
    np.testing.assert_array_equal(running_max(rows, reverse=True), np.maximum.accumulate(rows[::-1])[::-1])
    found = rank(np.sort(rows), x, inclusive=False, row=row)
    np.testing.assert_array_equal(found, np.sum(rows[row] < x[:, None], axis=1))


def test_tallies_under_every_batching():
    cells, weights = RNG.integers(0, 7, (2, 3, 20)), RNG.integers(0, 9, (4, 20))
    inner = jax.vmap(jax.vmap(lambda cell, weight: tally(cell, weight, 7), (None, 0)), (0, None))
    expected = np.einsum("abnc,wn->abwc", np.eye(7, dtype=int)[cells], weights)
    np.testing.assert_array_equal(jax.vmap(inner, (0, None))(cells, weights), expected)
    outer = jax.vmap(jax.vmap(lambda cell, weight: tally(cell, weight, 7), (0, None)), (None, 0))
    np.testing.assert_array_equal(outer(cells[0], weights), expected[0].swapaxes(0, 1))


def test_a_sum_in_blocks_counts_every_entry_once():
    counts = RNG.integers(0, 9, 40_001)
    found = sum_in_blocks(lambda a, b: jnp.stack([a.sum(), a @ b]), jnp.asarray(counts), jnp.asarray(counts[::-1]))
    assert found.tolist() == [counts.sum(), counts @ counts[::-1]]


@pytest.mark.parametrize("corners", [pooling._by_stack, pooling._by_rounds])
def test_both_ways_to_pool_agree_with_scipy(corners):
    """Only an accelerator would otherwise run the second."""
    for slope in (np.linspace(30, 10, 200), np.linspace(0, 9, 200), np.linspace(4000, 0, 200)):
        widths = RNG.integers(1, 4, 200)
        counts = RNG.poisson(slope * widths)
        x, y = (np.repeat(np.append(0, part.cumsum()), 2)[1:] for part in (widths, counts))
        kept = np.asarray(jax.jit(corners)(x, y))
        heights = np.diff(np.interp(x[::2], x[kept], y[kept])) / widths
        expected = optimize.isotonic_regression(counts / widths, weights=widths, increasing=False).x
        np.testing.assert_allclose(heights, expected, atol=1e-9)


@pytest.mark.parametrize("function", [occurrences, occurrences_by_sorting])
def test_both_ways_to_number_the_occurrences_of_each_cell(function):
    cell = RNG.integers(0, 6, 50)
    earlier, totals = jax.jit(function, static_argnums=1)(cell, 7)
    np.testing.assert_array_equal(earlier, np.tril(cell[:, None] == cell, -1).sum(axis=1))
    np.testing.assert_array_equal(totals, np.bincount(cell, minlength=7))
