"""Pictures."""

import io
import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest

import jsiirv as js

LABEL = r"_$\no such command$"


@pytest.fixture
def ax():
    figure, axes = plt.subplots()
    yield axes
    figure.savefig(io.BytesIO())
    plt.close(figure)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_narrow_law_shows_each_mass(ax):
    assert js.plot.law(js.table([0.25, 0, 0.75], 7), ax, label=LABEL) is ax
    assert ax.lines[0].get_xydata().tolist() == [[7, 0.25], [8, 0], [9, 0.75]]
    assert legend(ax) == [LABEL]


def test_a_law_billions_wide_shows_mean_masses(ax):
    heights = js.plot.law(js.lattice(js.flat([-(10**8), 10**8], [1]), np.eye(7)[0]), ax).lines[0].get_ydata()
    assert len(heights) < 200
    np.testing.assert_allclose(heights[:-1], 1 / 14e8, rtol=1e-3)


def test_a_stray_sample_does_not_hide_the_rest(ax):
    data = [0, 1, 1, 2] * 50 + [10**9]
    js.plot.fit(js.learn(data, js.learners.Empirical()), data, ax)
    np.testing.assert_allclose(ax.patches[0].get_data().values[:3], np.array([50, 100, 50]) / 201, rtol=1e-5)


def test_failed_trials_are_shown(ax):
    js.plot.errors(js.Trials(np.array([0.2, np.nan, 0.1, 0.3]), np.array([0, 3, 0, 0])), ax, eps=0.25)
    assert ax.lines[0].get_ydata().tolist() == [0, 0.25, 0.5, 0.75]
    assert legend(ax) == ["4 trials, 1 failed"]


def test_a_sweep(ax):
    errors = np.array([[[[0.1, 0.3], [0.4, 0.6]]]])
    js.plot.sweep(js.Sweep(("t",), (LABEL,), (100, 10), errors, np.zeros(errors.shape, int)), ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[10, 0.5], [100, 0.2]])
    assert legend(ax) == [LABEL]


def test_scores(ax):
    js.plot.scores(js.select(js.table([[0.9, 0.1], [0.5, 0.5]]), [0, 1]), ax, labels=["a", LABEL])
    np.testing.assert_allclose(ax.images[0].get_array().compressed(), [0.4, 0], atol=1e-6)
    assert [text.get_text() for text in ax.get_yticklabels()] == ["a", f"★ {LABEL}"]


def test_what_lies_off_the_picture_is_stated(ax):
    js.plot.law(js.flat([0, 10, 10**9, 10**9 + 1], [0.99, 0, 0.01]), ax, ls="-")
    assert "1% of the mass" in ax.get_xlabel()
    assert ax.get_ylim()[1] > 0.1


@pytest.mark.only("float64")
def test_laws_far_from_zero_share_an_origin(ax):
    for shift in (0, 50):
        js.plot.law(js.table([1.0], 2**60 + shift), ax)
    assert [line.get_xdata()[0] for line in ax.lines] == [0, 50]


def assert_tick_labels_apart(ax):
    """At least one label of the x axis is drawn, and none touches the next."""
    ax.figure.draw_without_rendering()
    low, high = ax.get_xlim()
    boxes = [text.get_window_extent() for text in ax.get_xticklabels() if low <= text.get_position()[0] <= high]
    assert boxes
    assert all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


@pytest.mark.only("float32")
@pytest.mark.parametrize("ends", [(0.007, 0.025), (1.1e-4, 1.9e-4), (1e-9, 0.9), (0.2001, 0.2009), (3e4, 9e5), (0, 0)])
def test_the_labels_of_errors_never_overlap(ax, ends):
    js.plot.errors(js.Trials(np.geomspace(*ends, 20) if ends[0] else np.zeros(20), np.zeros(20, int)), ax)
    for inches, font in itertools.product([0.7, 1.5, 2.5, 8], [10, 18]):
        ax.figure.set_figwidth(inches)
        ax.tick_params(labelsize=font)
        assert_tick_labels_apart(ax)
    assert len(ax.get_xticks()) > 3


def test_the_labels_of_large_values_never_overlap(ax):
    ax.figure.set_figwidth(2)
    js.plot.law(js.flat([100_000, 900_000], [1]), ax)
    assert_tick_labels_apart(ax)


def test_curves_of_errors_take_labels(ax):
    js.plot.errors(js.Trials(np.array([0.2, 0.1]), np.array([0, 0])), ax, label=LABEL)
    js.plot.errors(js.Trials(np.array([0.2, np.nan]), np.array([0, 3])), ax, label=0)
    assert legend(ax) == [LABEL, "0, 1 failed"]
