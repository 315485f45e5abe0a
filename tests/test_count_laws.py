"""The Poisson, binomial and negative binomial laws, at sizes and depths that the conformance suite does not reach."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from oracles import KEY, approx, assert_logs_close, chi_square_pvalue, pick
from scipy import stats

import jsiirv as js
from jsiirv.extend import Depth

KINDS = ["binomial", "negative_binomial"]
DIGITS, FRACTION_DEPTH = 80, 150


def parameters(kind):
    """Numbers that float32 holds, so that traced and concrete laws are the same."""
    huge, rare = pick(2**31 - 2**17 - 1, 2**63 - 2**17 - 1), pick(2.0**-24, 2.0**-55)
    n, p = zip(
        *{
            "binomial": [(1, 0.5), (17, 0.1), (2000, 0.999), (50, 1e-30), (huge, 1e-9), (huge, 0.3), (huge, 0.9)],
            "negative_binomial": [
                *[(2.0**-30, rare), (2.0**-5, 1e-3), (0.75, rare), (1, 0.3), (3.25, 0.999)],
                *[(2.0**33, 1 - 2.0**-24), (float(np.float32(huge / 7)), 0.3)],
            ],
        }[kind],
        strict=True,
    )
    return np.array(n), np.float32(p).astype(float)


def beta_below(a, b, s):
    """By its continued fraction where that is short, and else by quadrature over a nearly normal density."""
    front = mpmath.exp(a * mpmath.log(s) + b * mpmath.log1p(-s) - mpmath.log(mpmath.beta(a, b)))
    if min(a, b) > 1e4:
        step = 1 / (abs(a / s - b / (1 - s)) + mpmath.sqrt(a / s**2 + b / (1 - s) ** 2))
        with mpmath.workdps(35):
            area = mpmath.quad(
                lambda z: mpmath.exp(
                    (a - 1) * mpmath.log1p(-z * step / s) + (b - 1) * mpmath.log1p(z * step / (1 - s))
                ),
                [0, 10, 70],
                method="gauss-legendre",
                maxdegree=4,
            )
        return front * step * area / (s * (1 - s))
    rest = 1
    for m in range(FRACTION_DEPTH, -1, -1):
        rest = 1 - (a + m) * (a + b + m) * s / ((a + 2 * m) * (a + 2 * m + 1)) / rest
        rest = 1 + m * (b - m) * s / ((a + 2 * m - 1) * (a + 2 * m)) / rest if m else rest
    return front / (a * rest)


def true_logs(kind, n, p, x):
    """Of the mass, both tails and both expected excesses."""
    n, p, x = map(mpmath.mpf, (n, p, x))
    if kind == "binomial":
        mass, mean, dispersion = mpmath.binomial(n, x) * p**x * (1 - p) ** (n - x), n * p, -p
        a, b, s = x + 1, n - x, p
    else:
        mass, mean, dispersion = mpmath.binomial(n + x - 1, x) * p**n * (1 - p) ** x, n / p - n, 1 / p - 1
        a, b, s = x + 1, n, 1 - p
    if s * (a + b + 2) < a + 1 and (b > 1 or s < 0.5 or a * (1 - s) > 50):
        below = 1 - (above := beta_below(a, b, s))
    else:
        above = 1 - (below := beta_below(b, a, 1 - s))
    common = mass * (mean + dispersion * x)
    found = mass, below, above, common - (x - mean) * above, (x > 0) * (common + (x - mean) * below)
    return [float(mpmath.log(value)) for value in found]


@pytest.mark.parametrize("kind", KINDS)
def test_masses_tails_and_excesses_at_any_size_and_depth(kind):
    n, p = parameters(kind)
    law = getattr(js, kind)(n[:, None], p[:, None])
    traced = jax.jit(getattr(js, kind))(n[:, None], p[:, None])
    np.testing.assert_allclose(
        np.asarray(traced.anchor - law.anchor) + traced.shift, law.shift, 0, float(law.std().max()) * pick(1e-6, 1e-15)
    )
    mean, spread = (np.asarray(part, float) for part in (law.mean(), law.std()))
    x = np.c_[mean * [0, 0.01], mean + spread * [-12, -1, 0.1, 12], mean * 0 + 1, mean + 20 / p[:, None]]
    x = np.minimum(np.clip(x, 0, pick(2e9, 9e18)).astype(int), n[:, None] - 1 if kind == "binomial" else 2**63 - 1)
    with mpmath.workdps(DIGITS):
        truth = np.array([[true_logs(kind, n[i].item(), p[i], int(at)) for at in row] for i, row in enumerate(x)])
    for built in law, traced:
        for index, name in enumerate(["logpmf", "logcdf", "logsf"]):
            assert_logs_close(getattr(built, name)(x), truth[..., index], name)
        for index, name in enumerate(["stop_loss", "deficit"], 3):
            expected = np.exp(truth[..., index])
            np.testing.assert_allclose(getattr(built, name)(x), expected, pick(1e-3, 1e-9), pick(1e-37, 1e-300))


@pytest.mark.parametrize("kind", KINDS)
def test_draws_follow_the_law_and_longer_ones_extend_shorter(kind, precision):
    n, p = parameters(kind)
    law = getattr(js, kind)(n[:, None], p[:, None])
    draws = np.asarray(law.sample(KEY, 50_000))[..., 0].T
    if (kind, precision) == ("binomial", "float32"):
        np.testing.assert_array_equal(law.sample(KEY, 3)[..., 0].T, draws[:, :3])
    # The first draws place the bins for the rest. SciPy fails at these sizes, and our tails were checked above.
    ends, draws = np.sort(draws[:, :800])[:, 50::100], draws[:, 800:]
    for row, bounds, below in zip(draws, ends, np.exp(np.asarray(law.logcdf(ends), float)), strict=True):
        observed = np.bincount(np.searchsorted(bounds, row), minlength=len(bounds) + 1)
        assert chi_square_pvalue(observed, np.diff(below, prepend=0, append=1)) > 1e-4
    assert (draws[-1] & 1).mean() == approx(0.5, abs=0.01)


def true_mass(kind, t, x):
    if kind == "binomial":
        return mpmath.binomial(4, x) * t**x * (1 - t) ** max(4 - x, 0)
    return mpmath.binomial(x + 1.5, x) * t**2.5 * (1 - t) ** x


@pytest.mark.only("float64")
@pytest.mark.parametrize(
    ("kind", "n", "places"), [("binomial", 4, [0, 1e-15, 0.3, 1]), ("negative_binomial", 2.5, [0.9, 1])]
)
def test_two_derivatives_are_true_even_at_the_ends(kind, n, places):
    x = np.arange(-1, 6)

    def answers(t):
        law = getattr(js, kind)(n, t)
        return jnp.stack([law.member_pmf(x), law.member_tails(Depth.FLOAT)(x)[1].value(), law.member_excesses(x)[1]])

    def slopes(t):
        return jax.jvp(answers, (t,), (1.0,))[1]

    found = jax.jit(jax.vmap(lambda t: jax.jvp(slopes, (t,), (1.0,))))(jnp.array(places, float))
    beyond = np.arange(40) - x[:, None]
    for order in 1, 2:
        masses = [
            [float(mpmath.diff(lambda t, at=at: true_mass(kind, t, at), t, order)) for at in range(40)] for t in places
        ]
        expected = np.einsum("qxy,ty->tqx", [beyond == 0, beyond > 0, np.maximum(beyond, 0)], masses)
        np.testing.assert_allclose(found[order - 1], expected, 1e-9, 1e-11)


def test_the_entropy_of_a_law_of_any_width():
    p = np.array([0.5, 1e-3, pick(1e-7, 1e-17), 1e-3])
    masses = stats.nbinom.pmf(np.arange(50_000), 0.01, 1e-3)
    geometric = -np.log(p[:3]) - (1 / p[:3] - 1) * np.log1p(-p[:3])
    found = js.negative_binomial([1, 1, 1, 0.01], p).entropy()
    np.testing.assert_allclose(found, [*geometric, -masses @ np.log(masses)], pick(1e-5, 1e-12))


@pytest.mark.only("float32")
def test_concrete_parameters_keep_their_digits():
    near_one = 1 - 1e-9
    assert js.binomial(10, near_one).q == approx(1e-9)
    assert js.negative_binomial(10, near_one).katz() == approx((1e-8, 1e-9))
    assert js.binomial(10**9 + 1, 0.25).katz() == approx((2.5e8, -0.25))
    assert repr(js.binomial(10, near_one)) == "Binomial(n 10, p 1 - 1e-09)"
    law = js.poisson(10**9 + 1.25)
    assert (law.least, law.whole, law.fraction) == (0, 10**9 + 1, 0.25)
    # The mass here underflows in float32, but the excess does not.
    x = 10**9 + 400_000
    with mpmath.workdps(DIGITS):
        expected = true_logs("binomial", 10**30, mpmath.mpf(10**9 + 1.25) / 10**30, x)[3]
    assert_logs_close(np.log([law.stop_loss(x)]), [expected])


@pytest.mark.only("float32")
def test_a_concrete_parameter_keeps_its_digits_beside_a_traced_one():
    def laws(n, p):
        return js.binomial(n, 0.7), js.negative_binomial(n, 0.3), js.negative_binomial(10**8 + 3, p)

    means = [int(law.anchor) + float(law.shift) for law in jax.jit(laws)(2**28, 0.25)]
    assert means == approx([2**28 * 0.7, 2**28 * 7 / 3, 3 * 10**8 + 9], abs=1e-3)


@pytest.mark.only("float32")
def test_poisson_laws_add_to_a_poisson_law():
    total = js.poisson([0.75, 1]) + js.poisson([[1.5], [1]])
    assert type(total) is js.Poisson
    assert total.katz()[0].tolist() == [[2.25, 2.5], [1.75, 2]]
    assert len(total[1, 1].table().probs) <= 40
    slopes = jax.jit(jax.vmap(jax.grad(lambda rate: (js.poisson(rate) + js.poisson(0.5)).logpmf(3))))
    np.testing.assert_allclose(slopes(jnp.array([0, 0.5, -0.25])), [5, 2, np.nan], 1e-5)
    with pytest.raises(ValueError, match="the sum of the rates"):
        js.poisson(2e9) + js.poisson(2e9)


@pytest.mark.only("float32")
def test_a_difference_of_poisson_laws():
    def logs(rate):
        return (js.poisson(rate) - js.poisson(2)).logpmf(np.array([70, 1]))

    found, slopes = jax.jit(lambda rate: jax.jvp(logs, (rate,), (1.0,)))(3.0)
    assert (found[0], slopes[1]) == approx((-158.4517, -0.08360386), rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        ("poisson", [-1.0], "rate is -1.0; it must be 0 or more"),
        ("poisson", [np.nan], "missing"),
        ("poisson", [1e19], "coarser unit"),
        ("binomial", [2.5, 0.5], "n is 2.5; it must be a whole number"),
        ("binomial", [-1, 0.5], "0 or more"),
        ("binomial", [3, 1.5], "p is 1.5; a probability"),
        ("negative_binomial", [0.0, 0.5], "n is 0.0; it must be above 0"),
        ("negative_binomial", [np.inf, 1.0], "n is inf"),
        ("negative_binomial", [2.0, 0.0], "no trial would ever succeed"),
        ("negative_binomial", [2.0, 1e-19], "would reach"),
    ],
)
def test_bad_input_raises_or_if_traced_gives_nan(kind, given, message):
    with pytest.raises(ValueError, match=message):
        getattr(js, kind)(*given)
    assert np.isnan(jax.jit(getattr(js, kind))(*given).katz()).all()


@pytest.mark.only("float32")
def test_a_parameter_that_would_underflow_is_refused():
    for build in js.poisson, lambda p: js.binomial(3, p):
        with pytest.raises(ValueError, match="would underflow"):
            build(1e-60)
