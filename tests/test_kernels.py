"""Small kernels with batching or derivative rules of their own, against NumPy."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import pick
from scipy import optimize, special

from jsiirv import _devices, _precision
from jsiirv._chunks import fold, sum_in_blocks
from jsiirv._xla.fourier import irfft, rfft
from jsiirv._xla.indexing import add_up_by_sorting, occurrences, occurrences_by_sorting, rank, rank_along, tally
from jsiirv._xla.running import rising_total, running_max, running_total, total_in_blocks
from jsiirv._xla.sliding import convolve
from jsiirv._xla.solving import solve_definite
from jsiirv.learners import pooling
from jsiirv.learners.smoothing import paths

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


@pytest.mark.parametrize("corners", [pooling._by_links, pooling._by_rounds])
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


def test_a_batch_is_pooled_member_by_member():
    counts = RNG.poisson(np.linspace(30, 10, 100) * RNG.random((2, 3, 1)))
    x, y = np.arange(101), np.pad(counts.cumsum(axis=-1), ((0, 0), (0, 0), (1, 0)))
    found = jax.jit(jax.vmap(jax.vmap(pooling.last_corners, (None, 0)), (None, 0)))(x, y)
    for corners, below, own in zip(*(np.reshape(part, (6, -1)) for part in (found, y, counts)), strict=True):
        expected = optimize.isotonic_regression(own, increasing=False).x
        np.testing.assert_allclose(np.diff(np.interp(x, corners, below[corners])), expected, atol=1e-9)


def test_ranks_along_consecutive_integers():
    far = _precision.largest_value()
    edges, cells = np.sort(np.r_[-far, RNG.integers(-30, 60, 40), far]), np.arange(-5, 45)
    np.testing.assert_array_equal(jax.jit(rank_along)(edges, cells), np.searchsorted(edges, cells, "right"))


@pytest.mark.parametrize("size", [4000, 9000])
def test_a_rising_total_never_falls_and_is_flat_over_zeros(size):
    masses = jnp.asarray(10 ** RNG.uniform(-20, 0, (size, 8)) * (RNG.random((size, 8)) < 0.7))
    sums = np.asarray(jax.jit(rising_total)(masses))
    assert (np.diff(sums, axis=0) >= 0).all() and (np.diff(sums, axis=0)[masses[1:] == 0] == 0).all()
    np.testing.assert_allclose(sums, np.cumsum(np.asarray(masses, float), axis=0), rtol=pick(1e-6, 1e-13))


@pytest.mark.parametrize("function", [occurrences, occurrences_by_sorting])
def test_both_ways_to_number_the_occurrences_of_each_cell(function):
    cell = RNG.integers(0, 6, 50)
    earlier, totals = jax.jit(function, static_argnums=1)(cell, 7)
    np.testing.assert_array_equal(earlier, np.tril(cell[:, None] == cell, -1).sum(axis=1))
    np.testing.assert_array_equal(totals, np.bincount(cell, minlength=7))


@pytest.mark.parametrize("size", [1, 96, 97, 5000])
@pytest.mark.parametrize("reverse", [False, True])
def test_an_accelerators_running_total(size, reverse):
    rows, order = RNG.random((2, size)), slice(None, None, -1 if reverse else 1)
    found = jax.jit(functools.partial(total_in_blocks, reverse=reverse))(rows)
    np.testing.assert_allclose(found, rows[:, order].cumsum(axis=1)[:, order], rtol=pick(1e-6, 1e-14))


@pytest.mark.only("float32")
def test_an_accelerators_search_at_sizes_on_both_sides_of_each_number_of_rounds():
    rows = [np.sort(RNG.integers(0, 300, size)) for size in (9, 23, 24, 25, 575, 576, 577, 14_000)]
    x = np.arange(-1, 302)
    with _devices.own_settings(False):
        found = jax.jit(lambda rows: [rank(row, x, inclusive=True) for row in rows])(rows)
    np.testing.assert_array_equal(found, [np.searchsorted(row, x, "right") for row in rows])


def test_an_accelerators_totals_of_floats():
    cell, weights = RNG.integers(0, 7, 100) * 2, RNG.random(100)
    found = jax.jit(add_up_by_sorting, static_argnums=(2, 3))(cell, weights, 15, np.bincount(cell).max().item())
    np.testing.assert_allclose(found, np.bincount(cell, weights, 15), rtol=pick(1e-6, 1e-14))


@pytest.mark.parametrize("logs", [False, True])
def test_an_accelerator_folds_its_terms_in_blocks(logs, monkeypatch):
    monkeypatch.setattr(_precision, "ACCELERATOR_CELLS", 12)
    terms, start = jnp.asarray(RNG.random((10, 3))), jnp.ones(3)
    with _devices.own_settings(False):
        found = fold(lambda number: terms[number], 10, start, logs=logs)
    expected = (special.logsumexp if logs else np.sum)(np.vstack([start, terms]), axis=0)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("chances", [paths.knot_by_knot, paths.by_halves])
def test_both_ways_to_weigh_paths_agree_with_listing_them(chances):
    scores, expected = np.where(np.tri(9), paths.RULED_OUT, 3 * RNG.normal(size=(9, 9))), np.zeros((9, 9))
    for visited in itertools.product([False, True], repeat=7):
        knots = np.flatnonzero([True, *visited, True])
        expected[knots[:-1], knots[1:]] += np.exp(scores[knots[:-1], knots[1:]].sum())
    np.testing.assert_allclose(jax.jit(chances)(scores), expected / expected[0].sum(), rtol=pick(1e-4, 1e-12))


def test_transforms_and_their_gradients_are_numpys():
    def results(forward, backward):
        def loss(row):
            return jnp.sum(backward(forward(row, 12) ** 2 * np.exp(1j * np.arange(7))) ** 2 * jnp.arange(12))

        return jax.jit(jax.vmap(jax.value_and_grad(loss), 1))(rows)

    rows = RNG.random((5, 3))
    for ours, theirs in zip(results(rfft, irfft), results(jnp.fft.rfft, jnp.fft.irfft), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=pick(1e-5, 1e-13))


@pytest.mark.parametrize("shape", [(2**14,), (3, 75 * 2**8), (2, 2, 2 * 3**9)])
def test_transforms_of_a_few_long_rows_are_numpys(shape):
    rows = RNG.normal(size=shape)
    spectra = np.fft.rfft(rows) + 1j
    np.testing.assert_allclose(jax.jit(rfft, static_argnums=1)(rows, shape[-1]) + 1j, spectra, atol=pick(3e-4, 1e-12))
    np.testing.assert_allclose(jax.jit(irfft)(spectra), np.fft.irfft(spectra), atol=pick(3e-6, 5e-15))


def test_a_definite_system_is_solved_without_lapack():
    root, right = RNG.normal(size=(16, 20)), RNG.normal(size=(16, 2))
    found = jax.jit(solve_definite)(root @ root.T, right)
    np.testing.assert_allclose(found, np.linalg.solve(root @ root.T, right), atol=pick(1e-4, 1e-12))
