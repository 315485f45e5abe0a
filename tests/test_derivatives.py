"""Derivatives of point queries on sums. A mass is linear in each row, so exact ones come from convolution."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import approx, bernoulli_rows, convolved, log_convolved, log_of, masses_at, pick
from scipy import stats

import jsiirv as js

CLOSE = {"float32": {"rtol": 2e-3, "atol": 2e-4}, "float64": {"rtol": 1e-8, "atol": 1e-10}}


def test_cases_that_give_nan_elsewhere():
    gradient = jax.jit(jax.grad(lambda p: js.poisson_binomial(p).logpmf(1)))
    np.testing.assert_allclose(gradient(jnp.array([0.5, 0.2, 0.7])), [-0.883721, -0.813953, -0.232558], atol=1e-6)
    np.testing.assert_allclose(gradient(jnp.array([0, 0.5, 1])), [-1, -2, 0], atol=1e-6)
    slopes = jax.grad(lambda w: js.mixture(w, js.table([[0.5, 0.5], [0.25, 0.75]])).logpmf(1))(jnp.array([1.0, 0]))
    np.testing.assert_allclose(slopes, [0, 0.5], atol=1e-6)


def logs_with(p, x, fixed, weights):
    """log P(S = x) with some of the terms held at 0 or 1."""
    p = p.copy()
    p[list(fixed)] = list(fixed.values())
    return log_convolved(log_of(bernoulli_rows(p)), weights[:, None] * [0, 1])[1][x]


@pytest.mark.parametrize(
    ("terms", "widest", "x"),
    [(20, 3, [9]), (300, 1, [260]), (300, 1, [3, 150, 160, 280]), (400, 40, [300, 4000, 8000])],
    ids=["convolution", "one tilt", "bands", "bands and holes"],
)
def test_first_and_second_derivatives_of_logpmf(terms, widest, x, precision):
    rng = np.random.default_rng(terms)
    p, weights, x = (np.r_[0, 1, rng.uniform(0.2, 0.8, terms - 2)], rng.integers(1, widest + 1, terms), np.array(x))
    gradient = jax.grad(lambda p: js.poisson_binomial(p, weights=weights).logpmf(x).sum())
    first, second = jax.jit(lambda p: jax.jvp(gradient, (p,), (jnp.zeros(terms).at[2].set(1),)))(p)
    whole = logs_with(p, x, {}, weights)

    def slope(*rows):
        corners = np.ndindex(*[2] * len(rows))
        return sum(
            (-1) ** (len(rows) - sum(corner))
            * np.exp(logs_with(p, x, dict(zip(rows, corner, strict=True)), weights) - whole)
            for corner in corners
        ).astype(float)

    slopes = [slope(row) for row in range(3)]
    np.testing.assert_allclose(first[:3], np.sum(slopes, axis=1), **CLOSE[precision])
    expected = [slope(0, 2) - slopes[0] * slopes[2], slope(1, 2) - slopes[1] * slopes[2], -(slopes[2] ** 2)]
    np.testing.assert_allclose(second[:3], np.sum(expected, axis=1), **CLOSE[precision])


@pytest.mark.parametrize("terms", [12, 300])
def test_an_impossible_value_has_a_true_derivative(terms):
    p, x = np.r_[np.zeros(terms - 3), 1, 0.5, 0.25], np.arange(5)
    slopes = jax.jit(jax.jacrev(lambda p: js.poisson_binomial(p).pmf(x)))(p)
    for row in (0, terms - 3):
        rest = convolved(bernoulli_rows(np.delete(p, row)))
        np.testing.assert_allclose(
            slopes[:, row], masses_at(x - 1, *rest) - masses_at(x, *rest), atol=pick(1e-5, 1e-12)
        )


def test_tails_and_risk_measures_of_a_batch(precision):
    p = np.random.default_rng(0).uniform(0.2, 0.8, (2, 200))

    def answers(p):
        law = js.poisson_binomial(p)
        return jnp.stack([law.logsf(150), law.stop_loss(110.5), law.tail_mean(0.99)])

    slopes = jax.jit(jax.vmap(jax.jacrev(answers)))(p)[1, :, 0]
    rest, whole = convolved(bernoulli_rows(p[1, 1:]))[1], convolved(bernoulli_rows(p[1]))[1]
    threshold = np.searchsorted(whole.cumsum(), 0.99)
    expected = [rest[150] / whole[151:].sum(), rest[110] / 2 + rest[111:].sum(), rest[threshold:].sum() / 0.01]
    np.testing.assert_allclose(slopes, expected, **CLOSE[precision])


def test_padding_with_infinite_logits_has_no_gradient():
    logits = jnp.array([0.3, -1.0, -jnp.inf, jnp.inf])
    slopes = jax.grad(lambda logits: js.poisson_binomial(logits=logits).logpmf(3))(logits)
    np.testing.assert_allclose(slopes, [*jax.nn.sigmoid(-logits[:2]), 0, 0], atol=1e-6)


@pytest.mark.only("float32")
def test_a_gradient_needs_memory_near_linear_in_the_terms():
    terms = 2**16
    gradient = jax.jit(jax.grad(lambda p: js.poisson_binomial(p).logpmf(jnp.arange(0, terms, 4)).sum()))
    assert gradient.lower(jnp.full(terms, 0.5)).compile().memory_analysis().temp_size_in_bytes < 2000 * terms


def test_a_heavy_term_that_is_nearly_impossible(precision):
    def answers(p):
        law = js.poisson_binomial(p, weights=[3000, 1], counts=[1, 1000])
        return jnp.stack([law.sf(35), law.pmf(3030), jnp.exp(law.logsf(35))])

    slopes = jax.jit(jax.jacfwd(lambda heavy: answers(jnp.stack([heavy, 0.03]))))
    below, at = stats.binom.cdf(35, 1000, 0.03), stats.binom.pmf(30, 1000, 0.03)
    for heavy in (0.0, 1e-20, 1e-12, 1e-9, 1.0):
        np.testing.assert_allclose(slopes(heavy), [below, at, below], **CLOSE[precision])


def test_a_poisson_law_at_rate_zero():
    def answers(mean):
        law = js.translated_poisson(mean, mean)
        return jnp.append(law.pmf(jnp.arange(3)), law.sf(0))

    np.testing.assert_allclose(jax.jacrev(answers)(0.0), [-1, 1, 0, 1])


def test_the_table_of_a_traced_mixture_of_sums():
    def top(p):
        return js.mixture([0.5, 0.5], js.poisson_binomial(p)).table().pmf(2)

    np.testing.assert_allclose(
        jax.grad(top)(jnp.array([[0.5, 0.25], [1, 0.5]])), [[0.125, 0.25], [0.25, 0.5]], atol=1e-6
    )


def test_a_heavy_term_at_zero_beside_a_far_tail():
    weights, p = np.r_[150, 1, 10, np.ones(200, int)], np.r_[0, 0, 0, np.full(200, 0.05)]

    def logs(p):
        law = js.poisson_binomial(p, weights=weights)
        return jnp.stack([law.logpmf(150), law.logsf(149)])

    rest, moves = stats.binom(200, 0.05), weights[:3]
    expected = np.array([rest.pmf(150 - moves) / rest.pmf(150), rest.sf(149 - moves) / rest.sf(149)]) - 1
    assert expected[0, 0] == approx(1.4e144, rel=0.03)
    expected[expected > pick(3e38, np.inf)] = np.inf
    for jacobian in (jax.jacrev, jax.jacfwd):
        slopes = jax.jit(jacobian(logs))(p)
        np.testing.assert_allclose(slopes[:, :3], expected, rtol=pick(1e-4, 1e-10))
        assert slopes[0, 3] == approx(150 / 200 / 0.05 - 50 / 200 / 0.95, rel=pick(1e-4, 1e-10))


@pytest.mark.parametrize("end", [0.0, 1.0])
def test_distances_from_an_atom_that_is_about_to_spread(end):
    def distances(p):
        law, atom = js.poisson_binomial(jnp.full(10, p)), js.table([1.0], 10 * end)
        return jnp.stack([js.tv(law, atom), js.tv(atom, law), js.kolmogorov(law, atom), js.kl(atom, law)])

    np.testing.assert_allclose(jax.jit(jax.jacrev(distances))(end), 10 - 20 * end, rtol=1e-5)


def test_tv_between_equal_laws_of_which_one_is_about_to_spread():
    def distance(p):
        return js.tv(js.poisson_binomial(p), js.table([0.5, 0.5]))

    np.testing.assert_allclose(jax.grad(distance)(jnp.array([0, 0.5])), [0.5, 0], atol=1e-6)
