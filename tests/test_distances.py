"""Distances between every pair of kinds, against dense sums."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import pick
from scipy import stats
from zoo import CASES

import jsiirv as js

PAIRS = [*itertools.combinations_with_replacement(["table", "atoms", "flat", "lattice", "normal"], 2)]


@pytest.mark.parametrize(("first", "second"), [*PAIRS, ("lattice", "siirv"), ("poisson_binomial", "normal")])
def test_tv_and_its_gradient(first, second):
    a, b = CASES[first], CASES[second]

    def dense(s):
        return np.abs(a.masses(s) - b.masses(0.55)).sum() / 2

    value, slope = jax.jit(jax.value_and_grad(lambda s, t: js.tv(a.build(s), b.build(t))))(0.3, 0.55)
    assert value == pytest.approx(dense(0.3), abs=pick(1e-6, 1e-13))
    assert slope == pytest.approx((dense(0.3 + 1e-6) - dense(0.3 - 1e-6)) / 2e-6, abs=pick(1e-4, 1e-7))


def test_lattices_a_billion_wide():
    a = js.lattice(js.flat([0, 6 * 10**8], [1.0]), [1, 0])
    b = js.lattice(js.flat([0, 4 * 10**8], [1.0]), [1, 0, 0])
    # They share the multiples of 6, where a has a third of its mass and b a half.
    assert js.tv(a, b) == pytest.approx(2 / 3, rel=1e-6)
    assert js.tv(a, a) == 0


def test_wide_normals():
    def distance(z):
        return js.tv(js.discretized_normal(0, 1e8), js.discretized_normal(1e4 * z, 1e8))

    assert distance(1.0) == pytest.approx(2 * stats.norm.cdf(0.5) - 1, abs=pick(1e-6, 1e-9))
    assert jax.grad(distance)(1.0) == pytest.approx(stats.norm.pdf(0.5), rel=1e-4)
    with pytest.raises(ValueError, match="coarser unit"):
        js.tv(js.discretized_normal(0, 1e16), js.discretized_normal(1, 1e16))


def test_batches_broadcast():
    a, b = js.poisson_binomial(jnp.array([[[0.1]], [[0.5]]])), js.table([[1, 0], [0.5, 0.5], [0, 1]])
    np.testing.assert_allclose(js.tv(a, b), [[0.1, 0.4, 0.9], [0.5, 0, 0.5]], atol=1e-7)


def test_figure_1_is_far_from_its_normal():
    figure = js.siirv([[0.5, 0, 0.5], [2 / 3, 1 / 3, 0]], counts=[49, 1])
    assert (figure.mean(), figure.var()) == pytest.approx((148 / 3, 443 / 9))
    assert js.tv(figure, js.discretized_normal(148 / 3, 443 / 9)) == pytest.approx(0.16669, abs=1e-5)
