"""The NumPyro adapter, against NumPyro's own distributions under each of its handlers."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import cond, scan
from numpyro.infer import Predictive, log_likelihood
from numpyro.infer.util import log_density
from oracles import KEY, approx
from scipy import stats

import jsiirv as js
from jsiirv.numpyro import LawDistribution

P = np.array([0.2, 0.5, 0.7])
SEEN = np.array([[0, 1, 1], [1, 0, 1], [0, 0, 1]])  # Square, so that a misplaced axis broadcasts in silence.
KEEP = np.array([True, False, True])


def coin(p):
    return LawDistribution(js.table(jnp.stack([1 - p, p], axis=-1)))


def three_ways(p):
    return jnp.stack([p / 2, 1 - p, p / 2], axis=-1)


def site(made, seen=None):
    return numpyro.sample("x", made, obs=seen)


def plated(make, p, seen=SEEN[0]):
    with numpyro.plate("row", 3):
        return site(make(p), seen)


def nested(make, p, seen=SEEN):
    with numpyro.plate("row", 3, dim=-2), numpyro.plate("column", 3, dim=-1):
        return site(make(p[:, None]), seen)


def subsampled(make, p):
    with numpyro.plate("row", 3, subsample_size=2):
        site(make(numpyro.subsample(p, 0)), numpyro.subsample(jnp.asarray(SEEN[0]), 0))


def scanned(step, p, seen=SEEN):
    return scan(lambda _, row: (None, step(*row)), None, (p, seen))[1]


def plate_in_scan(make, p, seen=SEEN):
    return scanned(lambda p, seen: plated(make, p, seen), p, seen)


def replayed(make, p):
    guide = handlers.trace(handlers.seed(plate_in_scan, 1))
    with handlers.block():
        sites = guide.get_trace(dist.Bernoulli, p, None)
    handlers.replay(plate_in_scan, sites)(make, p, None)


def intervened(make, p):
    numpyro.sample("y", make(p * (1 + site(make(p), SEEN[1])) / 2), obs=SEEN[2])


MODELS = {
    "plate": plated,
    "plate of one law": lambda make, p: plated(make, p[0]),
    "nested plates": nested,
    "subsample": subsampled,
    "scan": lambda make, p: scanned(lambda p, seen: site(make(p), seen), p, SEEN[0]),
    "plate in scan": plate_in_scan,
    "batch in scan": lambda make, p: scanned(lambda q, seen: plated(make, q * p, seen), p),
    "nested plates in scan": lambda make, p: scanned(lambda q, x: nested(make, q * p, x), p, np.stack([SEEN] * 3)),
    "wider values in scan": lambda make, p: scanned(lambda p, seen: site(make(p), seen), p),
    "scan in scan": lambda make, p: scanned(lambda q, row: scanned(lambda p, seen: site(make(p), seen), q * p, row), p),
    "event in scan": lambda make, p: scanned(lambda p, seen: site(make(p).expand([3]).to_event(1), seen), p),
    "mask in scan": lambda make, p: scanned(lambda p, seen: handlers.mask(plated, KEEP)(make, p, seen), p),
    "condition a scan": lambda make, p: handlers.condition(plate_in_scan, {"x": jnp.asarray(SEEN)})(make, p, None),
    "cond": lambda make, p: cond(p[0] < 0.5, lambda p: plated(make, p), lambda p: plated(make, 1 - p), p),
    "mask": lambda make, p: handlers.mask(plated, KEEP)(make, p),
    "mask a gap": lambda make, p: site(make(p).mask(KEEP), np.array([1, np.nan, 0])),
    "mask one value": lambda make, p: site(make(p).mask(KEEP), 1),
    "obs_mask": lambda make, p: handlers.substitute(
        lambda: numpyro.sample("x", make(p), obs=SEEN[0], obs_mask=KEEP), {"x_unobserved": SEEN[2]}
    )(),
    "scale": lambda make, p: handlers.scale(plated, 2.5)(make, p),
    "condition": lambda make, p: handlers.condition(plated, {"x": SEEN[1]})(make, p, None),
    "substitute": lambda make, p: handlers.substitute(plated, {"x": SEEN[1]})(make, p, None),
    "replay": replayed,
    "do": lambda make, p: handlers.do(intervened, {"x": SEEN[0]})(make, p),
    "block": lambda make, p: handlers.block(intervened, hide=["x"])(make, p),
    "scope": lambda make, p: handlers.scope(plated, "inner")(make, p),
    "expand": lambda make, p: site(make(p[:, None]).expand([2, 3, 3]), SEEN),
    "to_event": lambda make, p: site(make(p).to_event(1), SEEN),
    "booleans": lambda make, p: site(make(p), SEEN > 0),
}


def density(model, make, p):
    total, sites = log_density(handlers.seed(model, 0), (make, p), {}, {})
    samples = {name: site for name, site in sites.items() if site["type"] == "sample"}
    return total, {name: (site["fn"].batch_shape, site["fn"].event_shape) for name, site in samples.items()}


def assert_same_density(model, ours, theirs):
    (found, shapes), (wanted, their_shapes) = (density(model, make, jnp.asarray(P)) for make in (ours, theirs))
    assert found == approx(float(wanted), rel=1e-5)
    assert shapes == their_shapes


@pytest.mark.parametrize("name", MODELS)
def test_the_density_is_bernoullis(name):
    assert_same_density(MODELS[name], coin, dist.Bernoulli)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda p: js.poisson_binomial(p[..., None], counts=[4]), lambda p: dist.Binomial(4, p)),
        (lambda p: js.flat([0, 1, 2, 3], three_ways(p)), lambda p: dist.Categorical(three_ways(p))),
        (lambda p: js.mixture(three_ways(p), js.table(np.eye(3))), lambda p: dist.Categorical(three_ways(p))),
    ],
    ids=["sum", "flat", "mixture"],
)
def test_other_laws_in_a_plate_in_a_scan(ours, theirs):
    assert_same_density(plate_in_scan, lambda p: LawDistribution(ours(p)), theirs)


@pytest.mark.parametrize("name", ["plate in scan", "mask a gap"])
def test_the_gradient_is_bernoullis(name):
    def slope(make):
        return jax.jit(jax.grad(lambda p: density(MODELS[name], make, p)[0]))(P)

    np.testing.assert_allclose(slope(coin), slope(dist.Bernoulli), rtol=1e-5)


def test_a_masked_value_of_an_unbounded_law_adds_no_slope():
    def total(mean, keep):
        return LawDistribution(js.discretized_normal(mean, 1.0)).mask(keep).log_prob(np.array([0, 5, 1])).sum()

    def exact(mean):
        return np.log(stats.norm.cdf([0.5, 1.5], mean) - stats.norm.cdf([-0.5, 0.5], mean)).sum()

    assert jax.jit(jax.grad(total))(0.2, KEEP) == approx((exact(0.2001) - exact(0.1999)) / 2e-4, rel=1e-4)


@pytest.mark.parametrize("model", [nested, plate_in_scan])
def test_predictive_draws_and_their_likelihood(model):
    draws = Predictive(model, num_samples=2000)(KEY, coin, jnp.asarray(P), None)["x"]
    assert draws.shape == (2000, 3, 3)
    np.testing.assert_allclose(draws.mean(axis=0), np.broadcast_to(P[:, None], (3, 3)), atol=0.05)
    assert abs(np.corrcoef(draws.reshape(-1, 9).T) - np.eye(9)).max() < 0.1

    def with_prior(make):
        model(make, numpyro.sample("p", dist.Uniform().expand([3]).to_event(1)))

    posterior = {"p": jnp.stack([P, 1 - P])}
    found, wanted = (log_likelihood(with_prior, posterior, make)["x"] for make in (coin, dist.Bernoulli))
    np.testing.assert_allclose(found, wanted, rtol=1e-5, strict=True)


def test_a_distribution_passes_through_vmap():
    made = jax.vmap(coin)(P)
    wanted = dist.Bernoulli(P).log_prob(SEEN[0])
    np.testing.assert_allclose(jax.vmap(lambda one, x: one.log_prob(x))(made, SEEN[0]), wanted, rtol=1e-5)
    np.testing.assert_allclose(made.log_prob(SEEN[0]), wanted, rtol=1e-5)


def test_the_summaries_are_bernoullis():
    ours, theirs = coin(P), dist.Bernoulli(P)
    for ask in (lambda made: made.mean, lambda made: made.variance, lambda made: made.entropy()):
        np.testing.assert_allclose(ask(ours), ask(theirs), rtol=1e-5)
    np.testing.assert_allclose(ours.cdf(0), 1 - P, rtol=1e-5)
    assert ours.icdf(0.6).tolist() == [0, 1, 1]
    assert not ours.has_rsample
    assert not ours.expand([2, 3]).has_rsample


def test_validation_warns_of_a_value_outside_the_support():
    law = coin(P).law
    with pytest.warns(UserWarning, match="Out-of-support"):
        assert (LawDistribution(law, validate_args=True).log_prob(2) == -np.inf).all()
    assert (LawDistribution(law, validate_args=False).log_prob(2) == -np.inf).all()


def test_the_adapter_passes_through_jit():
    distribution = LawDistribution(js.poisson_binomial([[0.2] * 3, [0.6] * 3]))
    x = np.array([[-1], [0], [2], [4]])
    found = jax.jit(lambda distribution: distribution.log_prob(x))(distribution)
    np.testing.assert_allclose(found, stats.binom.logpmf(x, 3, [0.2, 0.6]), rtol=1e-5)
    assert distribution.support.is_discrete
    assert distribution.support(x).tolist() == np.isfinite(found).tolist()
    assert distribution.expand([5, 2]).sample(KEY, (7,)).shape == (7, 5, 2)
    np.testing.assert_allclose(distribution.mean, [0.6, 1.8], rtol=1e-6)
