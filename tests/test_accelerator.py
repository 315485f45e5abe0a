"""What a GPU does differently. These run as they are, and again on a CPU that imitates one."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx, bernoulli_rows, chi_square_pvalue, convolved, masses_at, tv_from
from scipy import stats

import jsiirv as js

pytestmark = pytest.mark.only("float32")
RNG = np.random.default_rng(0)


def test_a_sure_value_has_the_mass_1():
    counts = np.arange(1, 200)[:, None]
    assert (js.histogram(0 * counts, counts).law().probs == 1).all()
    assert (jax.jit(js.atoms)(0 * counts, counts / 7).probs == 1).all()
    assert (jax.jit(js.table)(1 + (counts - 100) / 2e5).probs == 1).all()
    assert js.estimate(np.ones(41, bool)).estimate == 1


def test_subnormal_masses_spoil_no_gradient():
    def measures(t):
        # The last masses pass through the subnormal numbers, down to 0.
        law = js.table(jax.nn.softmax(t * jnp.arange(0.0, -110, -2)))
        logs = law.logpmf(jnp.arange(55))
        error = js.expected_error(KEY, law, js.learners.Empirical(), samples=50, trials=4)
        return jnp.stack(
            [jnp.sum(logs, where=jnp.arange(55) < 3), js.kl(law, js.flat([0, 55], [1])), law.entropy(), error]
        )

    slopes, masses = jax.jit(jax.jacrev(measures))(1.0), stats.geom(1 - np.exp(-2), loc=-1)
    assert slopes[:3] == approx([6 * masses.mean() - 6, 4 * masses.var(), -4 * masses.var()], rel=1e-4)
    assert np.isfinite(slopes[3])


def test_a_nan_member_spoils_neither_its_neighbours_table_nor_its_gradient():
    def spread(p):
        table = js.poisson_binomial(p).table()
        return table.var().sum(), table

    p = RNG.random((2, 400))
    p[0, 7] = 2
    slopes, tables = jax.jit(jax.grad(spread, has_aux=True))(p)
    assert np.isnan(tables.probs[0]).all()
    assert tv_from(tables[1], lambda x: masses_at(x, *convolved(bernoulli_rows(p[1])))) < 1e-5
    np.testing.assert_allclose(slopes[1], 1 - 2 * p[1], atol=2e-3)


def test_a_lattice_keeps_its_holes_under_the_noise_of_a_transform():
    table = js.poisson_binomial([0.5, 0.3], weights=[3, 1], counts=[3000, 1]).table()
    x = int(table.offset) + np.arange(len(table.probs))
    assert not np.any(table.probs[x % 3 == 2])
    assert tv_from(table, lambda x: stats.binom.pmf(x // 3, 3000, 0.5) * np.array([0.7, 0.3, 0])[x % 3]) < 1e-4


def test_draws_and_fits_are_right():
    target = js.table(probs := np.outer(stats.binom.pmf(np.arange(60), 59, 0.4), [0.7, 0.3]).ravel())
    result = js.run_trials(
        KEY,
        target,
        js.learners.Auto(),
        samples=10**6,
        trials=8,
        record=lambda trial: {"counts": trial.data.dense(0, 120)},
    )
    assert chi_square_pvalue(np.sum(result.recorded["counts"], axis=0), probs) > 1e-4
    # Half of the histogram's mean error.
    assert result.errors.mean() < np.sqrt(probs / (2e6 * np.pi)).sum() / 2


def test_under_imitation(request):
    if not request.config.getoption("--as-gpu"):
        command = [sys.executable, "-m", "pytest", "--as-gpu", "-p", "no:cacheprovider", __file__]
        found = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
        assert found.returncode == 0, found.stdout
    else:
        assert jax.jit(jnp.divide)(jnp.array([41.0, 2]), jnp.array([41.0, 2]))[0] != 1
