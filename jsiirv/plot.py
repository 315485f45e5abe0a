"""Pictures. Each function draws on matplotlib axes, or on new ones, and returns them. It needs `jsiirv[plot]`."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import XAxis
from matplotlib.cbook import normalize_kwargs, strip_math
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from jsiirv import _input
from jsiirv._input import ArrayLike
from jsiirv.histogram import Histogram, as_histogram
from jsiirv.laws.law import Law, as_law, tabulated
from jsiirv.learners.base import Fit
from jsiirv.selection.scores import ScheffeScores
from jsiirv.selection.select import Selection
from jsiirv.status import Status
from jsiirv.trials.grid import Sweep
from jsiirv.trials.results import Trials

__all__ = ["differences", "errors", "fit", "law", "scores", "sweep"]

# The mass that may lie beyond each end of a picture.
_LEFT_OUT = 5e-4
# A law on more values than the first number is drawn as at most the second number of bins.
_MOST_SINGLE_VALUES, _BINS = 400, 100
# A bin that holds no whole number of a lattice's periods shows a false ripple. These widths, and the multiples of the
# last, are divisible by most small strides.
_WIDTHS = (6, 12, 24, 60, 120, 360, 840, 2520)
# A picture is drawn about its first value once that is this many times its width, so that floats can tell values apart.
_FAR_FROM_ZERO = 1e9
_ORIGINS: WeakKeyDictionary[Axes, int] = WeakKeyDictionary()
_MOST_CURVE_POINTS = 1000
_MOST_TICK_GAPS = 6
_POINTS_PER_INCH = 72
# Half the width of a 95% normal interval, in standard errors.
_HALF_BAND = 1.96


class _SpacedTicks(MaxNLocator):
    """As many ticks of an x axis as their labels leave room for. Matplotlib assumes that every label is short."""

    axis: XAxis

    def __call__(self) -> Sequence[float]:
        low, high = sorted(self.axis.get_view_interval())
        length = self.axis.axes.bbox.width / self.axis.axes.figure.dpi * _POINTS_PER_INCH
        font = self.axis.get_major_ticks(1)[0].label1.get_fontproperties()
        for gaps in range(_MOST_TICK_GAPS, 0, -1):
            self.set_params(nbins=gaps, steps=[1, 2, 4, 5, 10], min_n_ticks=1)
            ticks = self.tick_values(low, high)
            labels = map(strip_math, self.axis.get_major_formatter().format_ticks(list(ticks)))
            widest = max(text_to_path.get_text_width_height_descent(label, font, False)[0] for label in labels)
            if np.all(np.diff(ticks) * length >= (widest + font.get_size_in_points()) * (high - low)):
                return ticks
        return [tick for tick in ticks if low <= tick <= high][:1]


class _Bins(NamedTuple):
    """`number` bins of `width` values, from the value `first`. Python integers, since the range may overflow int32."""

    first: int
    width: int
    number: int
    origin: int  # Subtracted from every value before it is drawn.
    hidden: float  # The largest mass that any of the laws has outside the bins.

    def edges(self) -> np.ndarray:
        return (self.first - self.origin) + self.width * np.arange(self.number + 1.0) - 0.5

    def middles(self) -> np.ndarray:
        return self.edges()[:-1] + self.width / 2

    def heights(self, law: Law) -> np.ndarray:
        """The mean mass of a value in each bin."""
        last = np.iinfo(np.int64).max
        ends = np.array([min(self.first - 1 + self.width * index, last) for index in range(self.number + 1)])
        return np.diff(np.asarray(law.cdf(ends), float)) / self.width

    def label(self, ax: Axes) -> Axes:
        note = f" ({100 * self.hidden:.2g}% of the mass lies beyond these)" if self.hidden > 3 * _LEFT_OUT else ""
        ax.set_xlabel((f"value less {self.origin:,}" if self.origin else "value") + note)
        ax.set_ylabel("mass" if self.width == 1 else f"mean mass, over {self.width:,} values")
        ax.xaxis.set_major_locator(_SpacedTicks(integer=True))
        ax.update_datalim([(self.middles()[0], 0)])
        ax.autoscale(axis="y")
        ax.set_ylim(bottom=0, auto=None)
        return ax


def _bins(ax: Axes, *laws: Law) -> _Bins:
    levels = [_LEFT_OUT, 0.02, 0.98, 1 - _LEFT_OUT]
    low, near_low, near_high, high = zip(*(law.ppf(levels).tolist() for law in laws), strict=True)
    # A stray sample must not squeeze all the others into one bin.
    room = 10 * (max(near_high) - min(near_low) + 10)
    first, last = max(min(low), min(near_low) - room), min(max(high), max(near_high) + room)
    least = -(-(last - first + 1) // _BINS)
    width = next((width for width in _WIDTHS if width >= least), -(-least // _WIDTHS[-1]) * _WIDTHS[-1])
    width = 1 if last - first < _MOST_SINGLE_VALUES else width
    # Laws on the same axes must share an origin.
    if ax not in _ORIGINS or not ax.lines:
        _ORIGINS[ax] = first if abs(first) > _FAR_FROM_ZERO * (last - first + 1) else 0
    hidden = max(float(law.cdf(first - 1) + law.sf(last)) for law in laws)
    return _Bins(first, width, (last - first) // width + 1, _ORIGINS[ax], hidden)


def _bulk_of(name: str, given: Law) -> Law:
    if as_law(name, given).batch_shape:
        raise ValueError(f"{name} has batch shape {given.batch_shape}; index it, and draw one member at a time")
    if _input.is_traced(given) or not given.member_is_valid():
        raise ValueError(f"{name} is traced or NaN; draw a valid one, outside jit")
    return tabulated(given)


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _legend(ax: Axes) -> None:
    """With the labels as plain text: matplotlib would hide one that starts with _, and typeset one with $."""
    handles = [
        artist
        for artist in (*ax.patches, *ax.lines)
        if artist.get_label()
        if artist.get_gid() == "labelled" or not str(artist.get_label()).startswith("_")
    ]
    for text, handle in zip(ax.legend(handles, ["label"] * len(handles)).get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), parse_math=False)


def _draw(ax: Axes, bins: _Bins, law: Law, label: object, **style: Any) -> None:
    look: dict[str, Any] = {"marker": "o", "markersize": 3, "linestyle": ""} if bins.width == 1 else {}
    named: dict[str, Any] = {} if label in (None, "") else {"label": str(label), "gid": "labelled"}
    (line,) = ax.plot(bins.middles(), heights := bins.heights(law), **look | named | normalize_kwargs(style, Line2D))
    if bins.width == 1:
        ax.vlines(bins.middles(), 0, heights, color=line.get_color(), linewidth=0.7, alpha=0.5)
    if named:
        _legend(ax)


def law(law: Law, ax: Axes | None = None, *, label: object = None, **style: Any) -> Axes:
    """Draw the middle 99.9% of a law, less far outliers: each mass, or for a wide law their means over bins.

    Bins are used past 400 values, and they hide a lattice. If outliers are left out, the label of the axis states their
    mass.

    Args:
        law: one concrete law.
        ax: the axes to draw on; by default those of a new figure.
        label: its name in the legend, shown as plain text; by default it has none.
        **style: passed to `ax.plot`.

    Returns:
        The axes.

    Raises:
        ValueError: if the law is batched, traced or NaN.

    Example:
        >>> import jsiirv as js, matplotlib.pyplot as plt
        >>> ax = js.plot.law(js.table([0.25, 0.75]), color="black")
        >>> print(ax.lines[0].get_ydata())
        [0.25 0.75]
        >>> plt.close(ax.figure)
    """
    bulk = _bulk_of("law", law)
    bins = _bins(ax := _axes(ax), bulk)
    _draw(ax, bins, bulk, label, **style)
    return bins.label(ax)


def fit(fit: Fit | Law, data: Histogram | ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw a fit over its data, with the range and the bins of `plot.law`.

    Args:
        fit: one concrete `Fit` or law.
        data: samples, `[m]`, or one `Histogram`.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: if the fit or the data are batched, traced or invalid.

    Example:
        >>> import jsiirv as js, matplotlib.pyplot as plt
        >>> ax = js.plot.fit(js.table([0.25, 0.75]), [0, 1, 1, 1])
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['data', 'fit']
        >>> plt.close(ax.figure)
    """
    bulk = _bulk_of("fit", fit.law if isinstance(fit, Fit) else fit)
    empirical = _bulk_of("data", as_histogram("data", data).law())
    bins = _bins(ax := _axes(ax), bulk, empirical)
    ax.stairs(bins.heights(empirical), bins.edges(), fill=True, color="0.8", label="data", gid="labelled")
    _draw(ax, bins, bulk, "fit")
    return bins.label(ax)


def errors(result: Trials, ax: Axes | None = None, *, eps: float | None = None, label: object = None) -> Axes:
    """Draw the share of trials within each error. Failed trials keep the curve below 1.

    Args:
        result: the concrete trials of one target, from `run_trials` or from one cell of a sweep.
        ax: the axes to draw on; by default those of a new figure.
        eps: an error at which to mark the success rate and its 95% interval; by default none.
        label: the curve's name in the legend, shown as plain text; by default the number of trials. The number that
            failed, if any, is added to it.

    Returns:
        The axes.

    Raises:
        TypeError: if `result` is not the trials of one target.

    Example:
        >>> import jax, jsiirv as js, matplotlib.pyplot as plt
        >>> result = js.Trials(errors=jax.numpy.array([0.1, 0.2, 0.3, 0.4]), status=jax.numpy.zeros(4, int))
        >>> ax = js.plot.errors(result, eps=0.25)
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['4 trials']
        >>> plt.close(ax.figure)
    """
    if not isinstance(result, Trials) or result.errors.ndim != 1:
        raise TypeError("result must be the trials of one target, from js.run_trials or from one cell of a sweep")
    trials, ax = len(result.errors), _axes(ax)
    ordered = np.sort(np.asarray(result.errors)[np.asarray(result.status) == Status.OK])
    shown = np.unique(np.linspace(0, len(ordered) - 1, min(len(ordered), _MOST_CURVE_POINTS)).astype(int))
    name = f"{trials:,} trials" if label is None else str(label)
    name += f", {trials - len(ordered):,} failed" * (len(ordered) < trials)
    x, y = np.append(ordered[:1], ordered[shown]), np.append(0 * shown[:1], shown + 1) / trials
    (line,) = ax.step(x, y, where="post", label=name, gid="labelled")
    if eps is not None:
        rate = result.success_rate(eps)
        spread = np.array([[rate.estimate - rate.low], [rate.high - rate.estimate]])
        ax.errorbar(eps, float(rate.estimate), spread, fmt="o", color=line.get_color(), capsize=3)
    if ax.get_xscale() == "linear":
        ax.xaxis.set_major_locator(_SpacedTicks())
    ax.set(xlabel="error", ylabel="share of trials within it", ylim=(0, 1.02))
    _legend(ax)
    return ax


def sweep(result: Sweep, ax: Axes | None = None) -> Axes:
    """Draw mean error against sample size, with 95% confidence bands: a colour a learner, and a marker a target.

    Failed trials are left out of the means, and counted in the legend. Both axes are logarithmic, unless a mean is not
    positive.

    Args:
        result: from `js.sweep` or `js.Sweep.load`.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        TypeError: if `result` is not a `Sweep`.

    Example:
        >>> import jax, jsiirv as js, matplotlib.pyplot as plt
        >>> key, targets = jax.random.key(0), {"coin": js.table([0.5, 0.5])}
        >>> learners = {"histogram": js.learners.Empirical()}
        >>> result = js.sweep(key, targets, learners, samples=[1, 10_000], trials=100)
        >>> ax = js.plot.sweep(result)
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['histogram']
        >>> plt.close(ax.figure)
    """
    if not isinstance(result, Sweep):
        raise TypeError(f"result must come from js.sweep, but is a {type(result).__name__}")
    records, ax = result.records(), _axes(ax)
    for row, target in enumerate(result.targets):
        for column, learner in enumerate(result.learners):
            cells = [record for record in records if (record["target"], record["learner"]) == (target, learner)]
            columns = [(cell["samples"], cell["mean"], cell["standard_error"], cell["failed"]) for cell in cells]
            samples, mean, error, failed = np.array(sorted(columns), float).T
            name = learner if len(result.targets) == 1 else f"{learner}, {target}"
            name += f" ({int(failed.sum()):,} failed)" * bool(failed.any())
            style = {"color": f"C{column}", "marker": "os^vD"[row % 5], "linestyle": ("-", "--", ":", "-.")[row % 4]}
            ax.plot(samples, mean, markersize=4, label=name, gid="labelled", **style)  # type: ignore[arg-type]
            band = _HALF_BAND * error
            ax.fill_between(samples, mean - band, mean + band, color=f"C{column}", alpha=0.2, linewidth=0)
    means = [record["mean"] for record in records if record["mean"] is not None]
    ax.set(xscale="log", yscale="log" if means and min(means) > 0 else "linear", xlabel="samples", ylabel="mean error")
    _legend(ax)
    return ax


def differences(result: Sweep, a: object, b: object, ax: Axes | None = None, *, measure: str = "error") -> Axes:
    """Draw learner `a`'s mean error less learner `b`'s against sample size, with paired 95% intervals, for each target.

    Args:
        result: from `js.sweep`.
        a: the label of one learner.
        b: that of another.
        ax: the axes to draw on; by default new ones.
        measure: "error", or the name of a recorded column to compare instead.

    Returns:
        The axes. Trials in which either learner failed are left out, and counted in the legend.

    Raises:
        TypeError: if `result` is not a sweep.
        KeyError: if a label or the measure is unknown.

    Example:
        >>> import jax, jsiirv as js
        >>> key, coin = jax.random.key(0), js.table([0.5, 0.5])
        >>> learners = {"histogram": js.learners.Empirical(), "oracle": lambda key, data: coin}
        >>> grid = js.sweep(key, {"coin": coin}, learners, samples=[1, 10_000], trials=100)
        >>> js.plot.differences(grid, "histogram", "oracle").get_ylabel()
        'error: histogram less oracle'
    """
    if not isinstance(result, Sweep):
        raise TypeError(f"result must come from js.sweep, but is a {type(result).__name__}")
    rows, ax = result.compare(a, b, measure=measure), _axes(ax)
    ax.axhline(0, color="0.6", linewidth=0.8)
    for target in result.targets:
        columns = ("samples", "difference", "low", "high", "failed")
        cells = sorted([row[column] for column in columns] for row in rows if row["target"] == target)
        samples, mean, low, high, failed = np.array(cells, float).T
        name = target + f" ({int(failed.sum()):,} failed)" * bool(failed.any())
        name += "".join(f" (no finite mean at {size:,.0f})" for size in samples[~np.isfinite(mean)])
        (line,) = ax.plot(samples, mean, "o-", markersize=4, label=name, gid="labelled")
        ax.errorbar(samples, mean, [mean - low, high - mean], fmt="none", color=line.get_color(), capsize=3)
    ax.set(xscale="log", xlabel="samples")
    ax.set_ylabel(f"{measure}: {a} less {b}", parse_math=False)
    _legend(ax)
    return ax


def scores(
    result: Selection | ScheffeScores, ax: Axes | None = None, *, labels: Sequence[object] | None = None
) -> Axes:
    """Draw how far each row's candidate is from the data, on the Scheffé sets of its match with each column's.

    A pale row is a good candidate. A selection's winner is starred.

    Args:
        result: from `js.select` or `js.scheffe_scores`, on concrete data without batch axes.
        ax: the axes to draw on; by default those of a new figure.
        labels: a name for each candidate, shown as plain text; by default their numbers.

    Returns:
        The axes. A colour bar is added to their figure.

    Raises:
        TypeError: if `result` is of another kind, or batched.
        ValueError: if there is not one label for each candidate.

    Example:
        >>> import jsiirv as js, matplotlib.pyplot as plt
        >>> choice = js.select(js.table([[0.9, 0.1], [0.5, 0.5]]), [0, 1])
        >>> ax = js.plot.scores(choice, labels=["bent", "fair"])
        >>> [text.get_text() for text in ax.get_yticklabels()]
        ['bent', '★ fair']
        >>> plt.close(ax.figure)
    """
    table = result.scores if isinstance(result, Selection) else result
    if not isinstance(table, ScheffeScores) or table.data.ndim != 2:
        raise TypeError("result must come from js.select or js.scheffe_scores, on data without batch axes")
    gaps = np.asarray(table.gaps())
    names = [str(name) for name in (range(len(gaps)) if labels is None else labels)]
    if len(names) != len(gaps):
        raise ValueError(f"labels has {len(names)} entries, but there are {len(gaps)} candidates; give one for each")
    winner, ax = int(result.index) if isinstance(result, Selection) else None, _axes(ax)
    image = ax.imshow(np.where(np.eye(len(gaps)), np.nan, gaps), cmap="Oranges", vmin=0)
    ax.figure.colorbar(image, ax=ax, label="gap from the data")
    ax.set_xticks(range(len(names)), names, parse_math=False, rotation=30, ha="right")
    ax.set_yticks(
        range(len(names)), ["★ " * (row == winner) + name for row, name in enumerate(names)], parse_math=False
    )
    ax.set(xlabel="opponent", ylabel="candidate")
    return ax
