"""The examples run, and print what they claim."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.only("float32")


def output_of(name):
    """Run as a user would, with the compiler's own settings."""
    environment = os.environ | {"XLA_FLAGS": "", "PYTHONPATH": str(ROOT)}
    return subprocess.check_output([sys.executable, ROOT / "examples" / name], env=environment, text=True)


def test_quickstart():
    printed = output_of("quickstart.py")
    assert "= 0.08458" in printed
    assert printed.count("within 0.1 in 100.0%") == 2


def number_after(words, printed):
    return float(re.search(rf"{words}\D*?(-?[\d,]*\.?\d+)", printed)[1].replace(",", ""))


def test_adequacy():
    printed = output_of("adequacy.py")
    # Published by Wuijts (MSc thesis, TU Delft and NTNU).
    assert number_after("at that load", printed) == 128_364
    assert number_after(r"10\*\*", printed) == pytest.approx(math.log10(1.20795955e-48), abs=1e-3)


def test_credit():
    printed = output_of("credit.py")
    assert number_after("add to", printed) == pytest.approx(number_after("shortfall", printed), abs=0.11)


def test_bag_counts():
    printed = output_of("bag_counts.py")
    assert number_after("hidden labels", printed) > number_after("With the true weights", printed) - 0.01
