"""The examples run, and print what they claim. `.ci/run` runs the quickstart, from the wheel."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from oracles import approx

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.only("float32")


def output_of(name, *arguments, optimised=True):
    """The optimiser is on, unless an example spends more time on compiling than on its work."""
    environment = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": str(int(not optimised)), "PYTHONPATH": str(ROOT)}
    return subprocess.check_output([sys.executable, ROOT / "examples" / name, *arguments], env=environment, text=True)


def number_after(words, printed):
    return float(re.search(rf"{words}\D*?(-?[\d,]*\.?\d+)", printed)[1].replace(",", ""))


def test_adequacy():
    printed = output_of("adequacy.py")
    # Published by Wuijts (MSc thesis, TU Delft and NTNU).
    assert number_after("at that load", printed) == 128_364
    assert number_after(r"10\*\*", printed) == approx(math.log10(1.20795955e-48), abs=1e-3)


def test_credit():
    printed = output_of("credit.py", optimised=False)
    # The shares are of the whole atom at the value at risk, of which the shortfall takes only a part.
    assert number_after("add to", printed) == approx(number_after("shortfall", printed), rel=5e-4)


def test_reinsurance():
    printed = output_of("reinsurance.py", optimised=False)
    assert number_after("expected loss is", printed) == approx(number_after("stop losses", printed), rel=1e-3)


def test_rasch():
    # A difficulty's standard error is about 0.01.
    assert number_after("difficulty is", output_of("rasch.py", optimised=False)) < 0.04


def test_football():
    printed = output_of("football.py")
    assert number_after("posterior mean", printed) == approx(0.25, abs=0.15)
    assert number_after("truth is", printed) > 0.85


def test_bag_counts():
    printed = output_of("bag_counts.py")
    assert number_after("hidden labels", printed) > number_after("With the true weights", printed) - 0.01


def test_study(tmp_path):
    printed = output_of("study.py", tmp_path / "study.png", optimised=False)
    rows = re.findall(r"(Auto|histogram|kernel|normal fit) +(\S+) \(\S+\) +\S+ \S+ +(\S+) \((\S+)\)", printed)
    assert len(rows) == 12
    largest = {name: tuple(map(float, numbers)) for name, *numbers in rows[-4:]}
    assert largest["Auto"][0] < largest["histogram"][0] < largest["normal fit"][0]
    # The histogram's mean is the sample mean, which has no bias.
    assert abs(largest["histogram"][1]) < 4 * largest["histogram"][2]
    assert (tmp_path / "study.png").stat().st_size > 10_000


def test_inference():
    printed = output_of("inference.py")
    assert 0.03 < number_after("two-sample test has size", printed) < 0.07
    assert 0.7 < number_after("has power", printed) < 0.9
    assert number_after("coverage", printed) >= 0.95
    assert 0.02 < number_after("fit has size", printed) < 0.08
    assert number_after("runs from", printed) <= number_after("truly", printed) <= number_after(r"from \d+ to", printed)
    # Four standard errors.
    assert number_after("histogram:", printed) == approx(0.833, abs=0.015)
    assert number_after("Grenander:", printed) == approx(0.242, abs=0.01)


def test_hardest_sum():
    printed = output_of("hardest_sum.py")
    assert 1.4 * number_after("start", printed) < number_after("end", printed) < number_after("about", printed)


def test_tune_bandwidth():
    printed = output_of("tune_bandwidth.py")
    assert number_after("tuned bandwidth", printed) == approx(number_after("gives", printed), rel=0.15)


def test_bayesian_totals():
    rows = re.findall(r"true (\S+), posterior mean (\S+), standard deviation (\S+)", output_of("bayesian_totals.py"))
    assert len(rows) == 2
    for truth, mean, spread in (map(float, row) for row in rows):
        assert abs(mean - truth) < 2.5 * spread < 0.5


def test_reproduce_draws_a_picture(tmp_path):
    output_of("reproduce.py", "figure_1", "--out", tmp_path)
    assert (tmp_path / "figure_1.png").stat().st_size > 10_000
