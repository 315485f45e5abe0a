"""Distances between every pair of kinds, against dense sums."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import approx, pick
from scipy import special, stats
from zoo import CASES

import jsiirv as js

# Between them these take every route: over either law's points, over flat or linear pieces, and value by value.
PAIRS = [
    ("curve", "lattice"),
    ("atoms", "table"),
    ("flat", "lattice"),
    ("affine", "lattice"),
    ("lattice", "siirv"),
    ("mixture", "normal"),
]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_distances_and_their_gradients(first, second):
    a, b = CASES[first], CASES[second]

    def dense(s):
        p, q = a.masses(s), b.masses(0.55)
        hellinger = np.sqrt(np.sum((np.sqrt(p) - np.sqrt(q)) ** 2) / 2)
        return np.array([np.abs(p - q).sum() / 2, np.abs((p - q).cumsum()).max(), hellinger])

    def distances(s, t):
        found = jnp.stack([distance(a.build(s), b.build(t)) for distance in (js.tv, js.kolmogorov, js.hellinger)])
        return found, found

    slope, value = jax.jit(jax.jacrev(distances, has_aux=True))(0.3, 0.55)
    assert value == approx(dense(0.3), abs=pick(1e-6, 1e-13))
    assert slope == approx((dense(0.3 + 1e-6) - dense(0.3 - 1e-6)) / 2e-6, abs=pick(1e-4, 1e-7))


def test_lattices_a_billion_wide():
    a = js.lattice(js.flat([0, 6 * 10**8], [1.0]), [1, 0])
    b = js.lattice(js.flat([0, 4 * 10**8], [1.0]), [1, 0, 0])
    # They share the multiples of 6, where a has a third of its mass and b a half.
    assert js.tv(a, b) == approx(2 / 3, rel=1e-6)
    assert js.tv(a, a) == 0


def test_wide_normals():
    def distance(z):
        return js.tv(js.discretized_normal(0, 1e8), js.discretized_normal(1e4 * z, 1e8))

    assert distance(1.0) == approx(2 * stats.norm.cdf(0.5) - 1, abs=pick(1e-6, 1e-9))
    assert jax.grad(distance)(1.0) == approx(stats.norm.pdf(0.5), rel=1e-4)
    with pytest.raises(ValueError, match="coarser unit"):
        js.tv(js.discretized_normal(0, 1e16), js.discretized_normal(1, 1e16))


def test_batches_broadcast():
    a, b = js.poisson_binomial(jnp.array([[[0.1]], [[0.5]]])), js.table([[1, 0], [0.5, 0.5], [0, 1]])
    np.testing.assert_allclose(js.tv(a, b), [[0.1, 0.4, 0.9], [0.5, 0, 0.5]], atol=1e-7)


def test_figure_1_is_far_from_its_normal():
    figure = js.siirv([[0.5, 0, 0.5], [2 / 3, 1 / 3, 0]], counts=[49, 1])
    assert (figure.mean(), figure.var()) == approx((148 / 3, 443 / 9))
    assert js.tv(figure, js.discretized_normal(148 / 3, 443 / 9)) == approx(0.16669, abs=1e-5)


@pytest.mark.parametrize("kind", ["poisson_binomial", "atoms", "lattice", "normal"])
def test_kl_and_its_gradient(kind):
    case = CASES[kind]

    def dense(s):
        return special.rel_entr(case.masses(s), case.masses(0.55)).sum()

    value, slope = jax.jit(jax.value_and_grad(lambda s: js.kl(case.build(s), case.build(0.55))))(0.3)
    assert value == approx(dense(0.3), rel=pick(1e-5, 1e-12))
    assert slope == approx((dense(0.3 + 1e-6) - dense(0.3 - 1e-6)) / 2e-6, rel=pick(1e-4, 1e-7))


def test_kl_far_in_a_tail_and_where_it_is_infinite():
    a, b = js.poisson_binomial([0.9] * 2000), js.poisson_binomial([0.1] * 2000)
    assert js.kl(a, b) == approx(2000 * 0.8 * np.log(9), rel=pick(1e-5, 1e-11))
    assert js.kl(a, js.poisson_binomial([0.9] * 1999 + [1])) == np.inf
    assert js.kl(js.table([0.25, 0.5, 0.25]), js.table([0.5, 0, 0.5])) == np.inf


def test_kl_of_flat_laws_whose_heights_underflow():
    for edges, small in (([0, 1, 10**9], 1e-30), ([-5, 1, 2], 1e-320)):
        found = js.kl(js.flat(edges, [0.5, 0.5]), js.flat(edges, [1, small]))
        assert found == approx(np.log(0.5) - np.log(small) / 2, rel=pick(1e-5, 1e-12))


def test_shift_distances():
    figure = js.siirv([[0.5, 0, 0.5], [2 / 3, 1 / 3, 0]], counts=[49, 1])
    assert js.shift_distance(figure) == approx(0.33375, abs=1e-5)
    assert js.shift_distance(js.flat([0, 10**9], [1.0])) == approx(1e-9, rel=1e-6)
    assert js.shift_distance(js.discretized_normal(0, 100)) == approx(2 * stats.norm.cdf(0.05) - 1, rel=1e-5)


def test_the_gradient_of_tv_where_both_masses_are_zero():
    slopes = jax.grad(lambda p: js.tv(js.poisson_binomial(p), js.table([0.5, 0.5])))(jnp.array([0, 0.4]))
    np.testing.assert_allclose(slopes, [-0.2, -1], rtol=1e-6)


def test_kl_sees_masses_below_a_tables_noise():
    assert js.kl(js.poisson_binomial([0.5] * 200), js.table((np.arange(201) != 1) / 200)) == np.inf
    rare, rarer = js.poisson_binomial([1e-9], counts=[10_000]), js.poisson_binomial([1e-12], counts=[10_000])
    assert js.kl(rare, rarer) == approx(1e-5 * (np.log(1000) - 0.999), rel=pick(1e-2, 1e-6))


@pytest.mark.only("float32")
def test_the_gradient_of_a_batch_of_kolmogorov_distances():
    def total(chances):
        return js.kolmogorov(js.table(jnp.stack([1 - chances, chances], axis=-1)), js.table([0.5, 0.5])).sum()

    assert jax.grad(total)(jnp.array([0.25, 0.75])).tolist() == [-1, 1]


def test_batches_of_tables_on_the_same_cells():
    a, b = np.split(np.random.default_rng(0).dirichlet(np.ones(5000), 5), [3])
    a[2, 17] = np.nan
    first, second = jax.jit(js.table)(a[:, None], -7), js.table(b, -7)
    gaps, roots = a[:, None] - b, np.sqrt(a[:, None]) - np.sqrt(b)
    expected = abs(gaps).sum(axis=-1) / 2, abs(gaps.cumsum(axis=-1)).max(axis=-1), np.sqrt((roots**2).sum(axis=-1) / 2)
    for distance, right in zip((js.tv, js.kolmogorov, js.hellinger), expected, strict=True):
        np.testing.assert_allclose(distance(first, second), right, atol=pick(1e-6, 1e-14))
        assert (distance(second, second) == 0).all()
    assert js.tv(js.table([0.5, 0.5]), js.table([0.5, 0.5], [0, 1])).tolist() == [0, 0.5]
