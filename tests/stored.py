"""An object of every stored kind, made from the numbers written here, and what it means for two to be the same.

`python tests/stored.py 3` writes them to tests/pickles as version 3. With the first release on the path, `1` writes
the kinds that it had. A file, once written, is never written again, so add examples here but change none.
"""

import dataclasses
import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jsiirv as js

FOLDER = Path(__file__).parent / "pickles"
ROWS = [[0.25, 0, 0.75], [0.5, 0.25, 0.25], [0.125, 0.375, 0.5]]
VALUES, COUNTS = [[0, 2, 8], [-6, 0, 12], [4, -2, 20]], [9, 0, 1]
CHANCES = [[0.25, 0.5, 1], [0, 0.125, 0.75]]


def subclasses(cls):
    return [found for child in cls.__subclasses__() for found in (child, *subclasses(child))]


def law_class(name):
    """By name, since its path depends on the release."""
    return next(cls for cls in subclasses(js.Law) if cls.__name__ == name)


def laws():
    table, flat = js.table([0.25, 0, 0.75], offset=-2), js.flat([-7, -4, 20], [0.25, 0.75])
    batch, poisson = js.poisson_binomial(CHANCES), js.translated_poisson(1.5, 4.5)
    masses, tilts = jnp.array([[0.25, 0.75]]), jnp.array([[0.5, -1.0]])
    return {
        "sum": js.siirv(ROWS, values=VALUES, counts=COUNTS),
        "batch of sums": batch,
        "weighted sum": js.poisson_binomial(CHANCES[0], weights=[3, -6, 9]),
        "sum of logits": js.poisson_binomial(logits=[-2000.0, 0, -np.inf]),
        "shifted sums": batch + np.array([5, -7]),
        "sum of sure terms": js.siirv([[1], [1]], values=[[3], [4]]),
        "sums, one of them NaN": jax.jit(lambda by: js.poisson_binomial(logits=[-2000.0]) + by)(jnp.array([1, 0.5])),
        "empty sums, one of them NaN": jax.jit(lambda by: js.poisson_binomial([]) + by)(jnp.array([1, 0.5])),
        "table": table,
        "tiny table": js.table([1e-310, 1]),
        "atoms": law_class("Atoms")(jnp.array([-9, 50]), jnp.array([0.25, 0.75])),
        "flat": flat,
        "curve": law_class("Curve")(jnp.array([0, 8]), masses, tilts, jnp.array(2)),
        "lattice": js.lattice(flat, [0.5, 0, 0.5], stride=3),
        "affine": 5 - 2 * table,
        "mixture": js.mixture([0.25, 0.75], [table, js.poisson_binomial(CHANCES[0])]),
        "normals": js.discretized_normal([-1.25, 1000.5], 4),
        "translated poisson": poisson,
    }


def results(law):
    floats, codes = jnp.array([0.25, np.nan]), jnp.array([0, 3], jnp.int32)
    fit = js.Fit(js.table([0.5, 0.5]), codes[0], jnp.array(2), jnp.array(1), ("sparse", "heavy"))
    scores = js.ScheffeScores(*jnp.arange(12.0).reshape(3, 2, 2) / 16)
    probe = sys.modules[js.SampleComplexity.__module__].Probe
    draws, flags = jnp.array([4, 7]), jnp.array([True, False])
    learnt = js.learn([[1, 1, 1], [0, 500, 1000]], js.learners.Sparse(width=3, eps=0.01))
    return {
        "given sum": js.poisson_binomial(CHANCES).given_sum(1.5, at_least=True),
        "histogram": js.histogram([3, 3, -1]),
        "fit": fit,
        "fits, one of them failed": js.Fit(learnt.law, learnt.status),
        "fit check": js.FitCheck(fit, *jnp.array([0.5, 0.125, 0.25, 0.75])),
        "selection": js.Selection(codes[0], law, scores, codes[0]),
        "trials": js.Trials(floats, codes),
        "estimate": js.Estimate(*jnp.array([0.5, 0.25, 0.75])),
        "sweep": js.Sweep(("a",), ("b",), (10,), np.array([[[[0.25, np.nan]]]]), np.array([[[[0, 7]]]], np.int32)),
        "sample complexity": js.SampleComplexity(12, 10, np.inf, (probe(9, 40, 2, False), probe(12, 80, 70, None))),
        "status": js.Status.TOO_WIDE,
        "structure": js.theory.Structure("sparse", 1, law, 0.125),
        "named sum": js.theory.NamedSum(law, 3, True),
        "proof constants": js.theory.ProofConstants(1.0, 2.0, 3.0, 4.0),
        "light and heavy": js.theory.LightAndHeavy((1,), (2, 4), 2),
        "light heavy draws": js.theory.LightHeavyDraws(draws, draws - 1, draws // draws, flags),
        "two stage draws": js.theory.TwoStageDraws(draws, draws + 1, flags),
    }


def settings():
    learners, rules = js.learners, js.rules
    return {
        type(setting).__name__: setting
        for setting in [
            *(learners.Auto(3), learners.Birge(0.5, 0, 9, increasing=True), learners.Empirical(), learners.Fourier(3)),
            *(learners.FlatDecomposition(2, 0.5), learners.Heavy(2, 0.25), learners.Monotone(0, high=9)),
            *(learners.PoissonBinomial(40), learners.Sparse(10, 0.125), learners.Unimodal()),
            *(learners.SparseOrHeavy(3, 0.125, rule=rules.Scheffe()), learners.UnimodalBuckets(0.5, -9, 99)),
            *(rules.MinimumDistance(), rules.Scheffe(), rules.Tournament(0.125)),
        ]
    }


def new_in_version_2(found):
    extend, integers, floats = js.extend, jnp.array([0, 1]), jnp.array([0.25, 0.75])
    return {
        "pair": js.discretized_normal(0.5, 1) + found["table"],
        "unlisted pair": law_class("Pair")(found["translated poisson"], found["flat"]),
        "floored poisson": law_class("FlooredPoisson")(found["translated poisson"], jnp.array(0)),
        "depth": extend.Depth.LOG,
        "moments": extend.Moments(integers, floats, floats),
        "consecutive": extend.Consecutive(integers, floats),
        "point masses": extend.PointMasses(integers, floats),
        "flat pieces": found["flat"].member_form(),
        "linear pieces": found["curve"].member_form(),
    }


def new_in_version_3(found):
    recorded, grid = {"z": jnp.array([[1, 2], [3, 4]]), "a": jnp.array([True, False])}, found["sweep"]
    return {
        "tiny atoms": js.atoms([7, -3], [1e-310, 1]),
        "estimate with its error": js.Estimate(*jnp.array([0.5, 0.25, 0.75, 0.125])),
        "recorded trials": dataclasses.replace(found["trials"], recorded=recorded),
        "recorded sweep": dataclasses.replace(grid, recorded={"kl": grid.errors * 2}),
        "trial": js.Trial(found["table"], found["histogram"], found["fit"], jax.random.key(7), jnp.array(0.25)),
        "OnHost": js.learners.OnHost(np.broadcast_arrays),
    }


def new_in_version_4(found):
    claims, depths = js.table([0.25, 0.5, 0.25], -1), np.r_[np.full(1000, 2), 400]
    return {
        "compound": js.compound(js.poisson([1, 2.5]), claims) + js.compound(js.binomial(3, 0.5), found["table"]),
        "compound of a table": js.compound(js.table([0.5, 0.25, 0.25]), claims, size=12),
        "batched counts": js.poisson_binomial(0.25, weights=[1, -3], counts=[[1, 2], [40, 0]]),
        "weighted groups": js.poisson_binomial([0.5, 0.25, 1], weights=[2, 3, 7], groups=["b", "a", "b"]),
        "ragged sums": js.poisson_binomial(0.25, groups=np.repeat(np.arange(len(depths)), depths))[-2:],
        "clipped": found["flat"].clip([-5, 0], 9),
        "maximum": js.maximum(found["table"], found["flat"]),
        "quotient": found["flat"] // 3,
        "poisson": js.poisson([0, 2.5]),
        "binomial": js.binomial([7, 10**9], 1 - 1e-9),
        "negative binomial": js.negative_binomial(2.5, [0.25, 1]),
    }


def new_in_version_5(found):
    pieces, shapes = (jnp.array([-4, 0, 8]), jnp.array([0.25, 0.75]), jnp.array([0.5, -1])), jnp.ones((2, 1))
    parameters, shares = {"mean": jnp.array(0.5), "residues": jnp.array([1.0, 0])}, jnp.array([0.25, 0.75])
    return {
        "combed curve": law_class("CombedCurve")(*pieces, shapes, jnp.array([[0.0], [1.0]]), jnp.array(2)),
        "fit with parameters": dataclasses.replace(found["fit"], parameters=parameters, shares=shares),
        "Auto within bounds": js.learners.Auto(low=-3, high=9),
    }


def examples(version):
    found = laws()
    found |= results(found["sum"]) | settings()
    for newer in (new_in_version_2, new_in_version_3, new_in_version_4, new_in_version_5)[: version - 1]:
        found |= newer(found)
    return found


def assert_same(found, expected, where):
    """The same classes all the way down, and arrays of the same types and entries."""
    if isinstance(expected, jax.Array) and jnp.issubdtype(expected.dtype, jax.dtypes.prng_key):
        found, expected = map(jax.random.key_data, (found, expected))
    if isinstance(expected, jax.Array | np.ndarray | np.generic):
        np.testing.assert_array_equal(np.asarray(found), np.asarray(expected), where, strict=True)
        return
    assert type(found) is type(expected), where
    if dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name), f"{where}.{field.name}")
    elif isinstance(expected, dict):
        assert_same(tuple(found.items()), tuple(expected.items()), where)
    elif isinstance(expected, tuple):
        for index, parts in enumerate(zip(found, expected, strict=True)):
            assert_same(*parts, f"{where}[{index}]")
    else:
        assert found == expected, where


def path_of(version, precision):
    return FOLDER / f"version-{version}-{precision}.pickle"


if __name__ == "__main__":
    for precision in ("float32", "float64"):
        with jax.enable_x64(precision == "float64"):
            content = pickle.dumps(examples(int(sys.argv[1])), protocol=4)
        with path_of(sys.argv[1], precision).open("xb") as file:
            file.write(content)
