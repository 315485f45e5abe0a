"""Several devices, every way that JAX has to use them, other kinds of key, and strict promotion."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from oracles import KEY
from scipy import stats
from zoo import CASES

import jsiirv as js
from jsiirv import _devices
from jsiirv._xla.thread_pool import waits_in_pool

pytestmark = pytest.mark.only("float32")
EMPIRICAL, SPLIT = js.learners.Empirical(), jax.P("x")
CHANCES = np.linspace(0.2, 0.8, 8, dtype=np.float32)


def mesh_of(kind):
    return Mesh(np.array(jax.devices("cpu")), ("x",), (kind,))


def sharded(array, kind=AxisType.Auto):
    return jax.device_put(array, NamedSharding(mesh_of(kind), SPLIT))


def under_mesh(function, kind, place):
    def call(array):
        with jax.set_mesh(mesh_of(kind)):
            return function(place(array, kind))

    return call


WAYS = {
    "committed": lambda function: lambda array: function(jax.device_put(array, jax.devices("cpu")[2])),
    "sharded": lambda function: lambda array: function(sharded(array)),
    "explicit": lambda function: under_mesh(function, AxisType.Explicit, sharded),
    "explicit, jit": lambda function: under_mesh(jax.jit(function), AxisType.Explicit, sharded),
    "shard_map": lambda function: jax.jit(
        jax.shard_map(function, mesh=mesh_of(AxisType.Auto), in_specs=SPLIT, out_specs=SPLIT)
    ),
}


def of_laws(chance):
    """A tail, the slope of a sum of traced length, and a fit: each has loops that JAX's types would refuse."""
    coins = js.poisson_binomial(chance[:, None] * np.ones(5, np.float32))
    slope = jax.grad(lambda mean: js.tv(js.discretized_normal(mean, 4), js.discretized_normal(0, 4)).sum())(chance)
    fit = js.learn((10 * chance[:, None] * np.arange(3)).astype(int), EMPIRICAL)
    return coins.cdf(2), slope, fit.law.mean()


@pytest.mark.parametrize("way", WAYS)
def test_laws_and_fits_on_any_mesh(way):
    tail, slope, mean = found = WAYS[way](of_laws)(CHANCES)
    np.testing.assert_allclose(tail, stats.binom.cdf(2, 5, CHANCES), rtol=1e-5)
    np.testing.assert_allclose(slope, stats.norm.pdf(0.5, CHANCES, 2), rtol=1e-4)
    np.testing.assert_allclose(mean, (10 * CHANCES[:, None] * np.arange(3)).astype(int).mean(axis=1), rtol=1e-6)
    for result in found:
        assert result.devices() == ({jax.devices("cpu")[2]} if way == "committed" else set(jax.devices("cpu")))
        assert result.sharding.shard_shape(result.shape) == (8 if way == "committed" else 2,)


def of_trials(chance):
    """The user's function reads an array that lies on the devices."""
    coins = js.table(jnp.stack([1 - chance, chance], axis=-1))
    errors = js.run_trials(KEY, coins, EMPIRICAL, samples=100, trials=12, paired=True).errors
    return errors, js.simulate(KEY, lambda key: coins.cdf(0) + jax.random.uniform(key), trials=12).T


@pytest.mark.parametrize("way", WAYS)
def test_trials_on_any_mesh(way):
    for found, expected in zip(WAYS[way](of_trials)(CHANCES), of_trials(CHANCES), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
        assert found.devices() == ({jax.devices("cpu")[2]} if way == "committed" else set(jax.devices("cpu")))


def test_under_shard_map_the_derivative_in_a_shared_number_is_added_over_the_devices():
    def total(shift):
        def means(chance, shift):
            return js.discretized_normal(chance + shift, 100).mean()

        return jax.shard_map(means, mesh=mesh_of(AxisType.Auto), in_specs=(SPLIT, jax.P()), out_specs=SPLIT)(
            CHANCES, shift
        ).sum()

    assert jax.jit(jax.grad(total))(0.0) == 8


@pytest.mark.parametrize(
    "work",
    [
        lambda p: js.poisson_binomial(p).table().probs,
        lambda p: js.run_trials(KEY, js.table(p[0] / p[0].sum()), EMPIRICAL, samples=1000, trials=64, chunk=64).errors,
    ],
    ids=["tables", "trials"],
)
def test_a_sharded_batch_divides_its_work(work):
    def cost(p):
        return jax.jit(work).lower(p).compile().cost_analysis()["flops"]

    p = np.random.default_rng(0).random((16, 300), np.float32)
    assert cost(sharded(p)) < 0.35 * cost(jax.device_put(p, jax.devices("cpu")[0]))


def test_arrays_on_devices_are_checked_there(monkeypatch):
    fetched, fetch = [], type(jnp.zeros(1))._value
    monkeypatch.setattr(
        type(jnp.zeros(1)), "_value", property(lambda array: fetched.append(array.size) or fetch.fget(array))
    )
    p = np.full((8, 4), 0.25, np.float32)
    law, points = js.table(sharded(p)), sharded(np.arange(8))
    answers = (
        law.cdf(points),
        js.histogram(sharded(np.arange(32).reshape(8, 4) % 3)).counts,
        js.poisson_binomial(sharded(p)).mean(),
    )
    assert set(fetched) == {1}
    assert [answer.tolist()[1] for answer in answers] == [0.5, [1, 2, 1], 1]
    p[5, 2] = -1
    with pytest.raises(ValueError, match=r"probs\[5, 2\] is -1"):
        js.table(sharded(p))


def test_a_bad_array_on_a_device_is_refused_beside_a_traced_one():
    masses = jax.device_put(np.float32([0.5, 0.7, -0.2]), jax.devices("cpu")[2])
    with pytest.raises(ValueError, match=r"probs\[2\]"):
        jax.jit(lambda offset: js.table(masses, offset))(0)
    assert jax.jit(lambda offset: js.table(masses[:2] / 1.2, offset).cdf(0))(1) == 0


def test_arrays_on_explicit_axes_combine_with_others():
    coins = np.column_stack([1 - CHANCES, CHANCES])
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        law, coin = js.table(sharded(coins, AxisType.Explicit)), js.table([0.5, 0.5])
        tosses = sharded((np.arange(10) < 10 * CHANCES[:, None]).astype(int), AxisType.Explicit)
        np.testing.assert_allclose((law + coin).mean(), CHANCES + 0.5, rtol=1e-6)
        np.testing.assert_allclose(js.mixture([0.5, 0.5], [law, coin]).mean(), CHANCES / 2 + 0.25, rtol=1e-6)
        assert js.select(js.table([[0.9, 0.1], [0.1, 0.9]]), tosses).index.tolist()[::7] == [0, 1]
        assert js.learn(tosses, lambda key, data: js.atoms([0, 1], data.dense(0, 2) + 1)).law.batch_shape == (8,)
        assert js.histogram(sharded(np.arange(32) % 3, AxisType.Explicit)).counts.tolist() == [11, 11, 10]


def test_a_law_of_arrays_on_a_device_is_concrete_under_jit():
    mean = jax.device_put(5.0, jax.devices("cpu")[1])
    assert jax.jit(lambda: js.discretized_normal(mean, 1).table().mean())() == 5


def test_a_committed_key_and_a_default_device_choose_where_trials_run():
    def run(key, **options):
        return js.run_trials(key, js.table([0.5, 0.5]), EMPIRICAL, samples=100, trials=12, **options).errors

    there, expected = jax.devices("cpu")[3], run(KEY)
    with jax.default_device(there):
        by_default = run(jax.random.wrap_key_data(np.asarray(jax.random.key_data(KEY))))
    for found in (by_default, run(committed := jax.device_put(KEY, there))):
        assert found.devices() == {there}
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(run(committed, devices=jax.devices("cpu")[:2]), expected)
    assert js.table([0.5, 0.5]).sample(committed, 7).devices() == {there}


@pytest.mark.parametrize("kind", ["rbg", "unsafe_rbg"])
def test_other_kinds_of_key_draw_alike_in_any_chunks(kind):
    def draws(seed, chunk):
        return js.simulate(jax.random.key(seed, impl=kind), jax.random.uniform, trials=6, chunk=chunk).tolist()

    assert draws(0, 6) == draws(0, 2)
    assert len({*draws(0, 6), *draws(1, 6)}) == 12


def test_strict_promotion():
    """Tracing meets every promotion, so nothing is run."""

    def everything(t, data):
        def built(t):
            # The zoo's own arithmetic is not strict.
            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
                return [
                    CASES[name].build(t) for name in ("siirv", "lattice", "mixture", "translated_poisson", "affine")
                ]

        def answers(t):
            laws = built(t)
            return sum(law.logcdf(3) + law.tail_mean(t) + law.std() + js.tv(law, laws[1]) for law in laws)

        row = jnp.stack([t, 1 - t])
        laws = [
            js.table(row),
            js.flat([0, 2, 9], row),
            js.atoms([5, 1], row),
            js.poisson_binomial(logits=row, weights=[1, 2]),
        ]
        laws += [
            js.lattice(laws[0], row),
            js.mixture(row, laws[:2]),
            js.discretized_normal(row, t),
            js.translated_poisson(t, t),
        ]
        coins = js.siirv(row[None], counts=[3])
        given = coins.given_sum(1)
        result = js.run_trials(
            KEY,
            laws[0],
            lambda key, data: data.law(),
            samples=9,
            trials=2,
            record=lambda trial: {"n": trial.data.dense(0, 2)},
        )
        return (
            jax.grad(answers)(t),
            jax.grad(lambda t: js.expected_error(KEY, js.table([t, 1 - t]), EMPIRICAL, samples=9, trials=2))(t),
            (
                laws,
                2 * coins - laws[0] + data[0],
                coins % 2,
                coins.leave_one_out().table(),
                given.marginals(),
                given.sample(KEY),
            ),
            (js.learn(data), js.select(laws[:3], data), js.check_fit(KEY, js.learners.Monotone(0), data, draws=2)),
            (result.success_rate(t), result.replay(result.errors.argmax()), js.estimate(result.errors)),
        )

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert "func" in jax.jit(lambda *given: jax.tree.leaves(everything(*given))).lower(0.3, np.arange(5)).as_text()
        assert js.table([0.25, 0.75]).ppf([0.1, 0.5]).tolist() == [0, 1]


def test_no_built_in_learner_waits_inside_the_thread_pool():
    for learner in (js.learners.PoissonBinomial(40), js.learners.Fourier(3), js.learners.Auto()):
        with _devices.own_settings(True):
            assert not waits_in_pool(jax.make_jaxpr(lambda data: js.learn(data, learner).status)(np.arange(9)).jaxpr)  # noqa: B023


def test_lapack_on_many_devices_under_jit_does_not_deadlock():
    script = """
import jax, jax.numpy as jnp, jsiirv as js
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)
def trace_of_inverse(key):
    return jnp.trace(jnp.linalg.inv(jnp.eye(32) + jax.random.uniform(key, (32, 32)) / 1e6))
run = jax.jit(lambda key: js.simulate(key, trace_of_inverse, trials=20_480, chunk=256, devices=jax.devices()))
print(round(float(run(jax.random.key(0)).mean())))
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=120, text=True) == "32\n"
