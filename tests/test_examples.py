"""The examples run, and print what they claim."""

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
