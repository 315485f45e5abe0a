"""Promises about the package as a whole."""

import ast
import doctest
import graphlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from oracles import KEY
from zoo import CASES

import jsiirv as js
from jsiirv import _devices

ROOT = Path(__file__).parent.parent
LAYERS = [
    *(
        "_version",
        "_words",
        "status",
        "_precision",
        "_devices",
        "_sizes",
        "_jaxprs",
        "_xla",
        "_sharding",
        "_input",
        "_trees",
        "_chunks",
        "_cores",
        "_staging",
    ),
    *(
        "_programs",
        "numerics",
        "random",
        "laws",
        "sums",
        "compounds",
        "operators",
        "histogram",
        "sampling",
        "distances",
        "selection",
        "simulation",
    ),
    *("learners", "trials", "theory", "extend", "testing", "storage", "_migration", "plot", "numpyro"),
]
# The methods of a law that return other laws are wired here, by the one import that points up.
WIRING = ("jsiirv.laws.law", "jsiirv.operators")


def imports_of_each_file():
    """Late imports and those for type checking count too."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in (ROOT / "jsiirv").rglob("*.py")
    }
    found = {module: set() for module in files}
    for module, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jsiirv"):
                names = {f"{node.module}.{alias.name}" for alias in node.names}
                found[module] |= {name if name in files else node.module for name in names}
    found[WIRING[0]].remove(WIRING[1])
    del found["jsiirv"]
    return found


@pytest.mark.only("float32")
def test_imports_point_down_and_make_no_ring():
    imports = imports_of_each_file()
    for module, others in imports.items():
        for other in others:
            assert LAYERS.index(other.split(".")[1]) <= LAYERS.index(module.split(".")[1]), f"{module} imports {other}"
    graphlib.TopologicalSorter(imports).prepare()


@pytest.mark.only("float32")
def test_importing_changes_no_setting_and_starts_no_back_end():
    script = (
        "import jax; before = dict(jax.config.values); import jsiirv; from jax._src import xla_bridge;"
        "assert jax.config.values == before; assert not xla_bridge.backends_are_initialized()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


@pytest.mark.only("float32")
@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_the_code_in_the_manual_runs(page):
    code = "\n".join(re.findall(r"```pycon\n(.*?)```", page.read_text(), re.DOTALL))
    examples = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), 0)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples).failed


def every_kernel(t):
    laws = [case.build(t) for case in CASES.values()]
    laws += [js.poisson_binomial(jnp.full(5000, t)), js.poisson_binomial([t], counts=[10**5])]
    results = [
        (law.pmf(3), law.sf(3), law.ppf(t), law.var(), law.entropy(), law.sample(KEY), law.table(64)) for law in laws
    ]
    results += [js.select(laws[2:7], laws[4].sample(KEY, 100), js.rules.Tournament(0.1))]
    results += [jax.grad(lambda t: js.tv(CASES["siirv"].build(t), laws[0]))(t)]
    for learner, samples in [(js.learners.Empirical(), 10**4), (js.learners.SparseOrHeavy(3, 0.1), 10**8)]:
        results += [js.run_trials(KEY, laws[0], learner, samples=samples, trials=8).success_rate(0.1)]
    data, learners = laws[2].sample(KEY, 100), js.learners
    for learner in [learners.Auto(), learners.Fourier(3), learners.PoissonBinomial(40), learners.Unimodal()]:
        results += [js.learn(data, learner)]
    return [*results, js.check_fit(KEY, learners.UnimodalBuckets(0.5, -9, 99), data, draws=9)]


def test_every_kernel_lowers_for_cuda_with_no_callback_and_no_rounded_product():
    with _devices.own_settings(False):
        program = jax.export.export(jax.jit(lambda t: jax.tree.leaves(every_kernel(t))), platforms=["cuda"])(0.3)
    text = program.mlir_module()
    assert "stablehlo.fft" in text
    assert not re.findall(r"custom_call @\w*callback", text)
    products = re.findall(r"stablehlo\.(?:dot_general|dot|convolution)\b.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)


@pytest.mark.only("float32")
def test_the_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs" / "write_reference.py"))["page"]()
    assert (ROOT / "docs" / "reference.md").read_text() == written, "run docs/write_reference.py"


@pytest.mark.only("float32")
def test_batched_queries_keep_no_tracer():
    with jax.checking_leaks():
        cdf, mean = jax.jit(lambda probs: (js.table(probs).cdf(0), js.table(probs).mean()))(jnp.full((3, 2), 0.5))
    assert cdf.tolist() == mean.tolist() == [0.5] * 3
