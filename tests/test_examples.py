"""The examples run, and print what they claim."""

import math
import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
pytestmark = [pytest.mark.example, pytest.mark.only("float32")]


def output_of(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out


def test_quickstart(capsys):
    printed = output_of("quickstart.py", capsys)
    assert "= 0.08458" in printed
    assert printed.count("within 0.1 in 100.0%") == 2


def number_after(words, printed):
    return float(re.search(rf"{words}\D*?(-?[\d,]*\.?\d+)", printed)[1].replace(",", ""))


def test_adequacy(capsys, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    printed = output_of("adequacy.py", capsys)
    # Published by Wuijts (MSc thesis, TU Delft and NTNU).
    assert number_after("at that load", printed) == 128_364
    assert number_after(r"10\*\*", printed) == pytest.approx(math.log10(1.20795955e-48), abs=1e-3)


def test_credit(capsys):
    printed = output_of("credit.py", capsys)
    assert number_after("add to", printed) == pytest.approx(number_after("shortfall", printed), abs=0.11)


def test_bag_counts(capsys):
    printed = output_of("bag_counts.py", capsys)
    assert number_after("hidden labels", printed) > number_after("With the true weights", printed) - 0.01
