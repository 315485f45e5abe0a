"""One conformance suite, run on every kind of law."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import KEY, approx
from scipy import special
from zoo import CASES, GRID

import jsiirv as js

CHECKS = [name for name in vars(js.testing.Conformance) if name.startswith("check_")]


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_conformance(case, check):
    getattr(js.testing.Conformance(case.build, case.masses, GRID, invalid=case.invalid), check)()


def test_an_index_out_of_range_is_refused():
    with pytest.raises(IndexError):
        js.table([[1.0], [1.0]])[2]


def test_a_bad_traced_law_gives_the_least_integer():
    def integers(p):
        law = js.table(p)
        return jnp.stack([law.ppf(0.5), law.sample(KEY), *law.support(), js.draw_histogram(KEY, law, 1000).total])

    found = jax.jit(integers)(jnp.array([0.2, 0.3]))
    assert (found == np.iinfo(found.dtype).min).all()


def test_a_table_of_traced_width_is_whole_or_nan():
    tables = jax.jit(jax.vmap(lambda variance: js.discretized_normal(0, variance).table(size=64)))(
        jnp.array([4.0, 400])
    )
    assert tables.probs[0].sum() == approx(1)
    assert np.isnan(tables.probs[1]).all()
    with pytest.raises(ValueError, match="size="):
        jax.jit(lambda variance: js.discretized_normal(0, variance).table())(1.0)


def test_a_normal_of_no_variance_is_an_atom():
    law = js.discretized_normal(2.5, 0)
    assert law.pmf([2, 3]).tolist() == law.cdf([2, 3]).tolist() == [0, 1]
    assert (law.mean(), law.var(), law.sample(KEY)) == (3, 0, 3)


def test_far_from_zero_no_digit_is_lost():
    far = 2**30 + 1
    law = js.discretized_normal(far + 0.25, 1)
    assert law.pmf(float(far)) == approx(special.ndtr(0.25) - special.ndtr(-0.75), rel=1e-6)
    assert js.table([0.5, 0.5], offset=far).var() == 0.25
    wide = js.flat([-2 * 10**9, 2 * 10**9], [1.0])
    assert wide.cdf(10**9) == approx(0.75)
    assert wide.sf(2 * 10**9 - 2) == approx(2.5e-10, rel=1e-6)


def test_a_law_keeps_its_own_copy_of_the_input():
    p = np.array([0.25, 0.75])
    laws = js.table(p), js.poisson_binomial(p)
    p[:] = 0
    assert [law.mean() for law in laws] == [0.75, 1]


def test_many_quantiles_of_a_short_table():
    levels = np.r_[0, np.linspace(0.01, 0.99, 30), 0.25, 0.5, 1]
    law = js.table([0, 0.25, 0, 0.25, 0.5, 0], offset=3)
    assert law.ppf(levels).tolist() == np.select([levels <= 0.25, levels <= 0.5], [4, 6], 7).tolist()
    assert law.isf(levels).tolist() == np.select([levels >= 0.75, levels >= 0.5], [4, 6], 7).tolist()
