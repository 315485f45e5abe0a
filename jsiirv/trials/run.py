"""Many independent trials of one learner."""

from collections.abc import Sequence

import jax
from jax import Array

from jsiirv import _input
from jsiirv.distances import tv
from jsiirv.learners.base import AnyLearner
from jsiirv.numerics.derivatives import refusing_derivatives
from jsiirv.simulation.workers import as_workers
from jsiirv.trials.experiment import Setup
from jsiirv.trials.results import Trials
from jsiirv.trials.scoring import Measures, Metric, Record
from jsiirv.trials.targets import AnyTarget, as_targets

_MOVES_THE_DRAWS = (
    "the target's parameters also move the draws, which a derivative of run_trials would miss; differentiate "
    "js.expected_error instead, or put jax.lax.stop_gradient round the target"
)


def run_trials(
    key: Array,
    target: AnyTarget,
    learner: AnyLearner,
    *,
    samples: int,
    trials: int,
    metric: Metric = tv,
    record: Record | None = None,
    paired: bool = False,
    chunk: int | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Trials:
    """Run independent trials: draw `samples` from `target`, learn a law, and measure `metric(law, target)`.

    A derivative holds the draws fixed. That is right for what the learner or the metric closes over. It would be wrong
    for the target, which also moves the draws, so there it raises TypeError: use `expected_error`.

    Args:
        key: trial i draws from this key folded with i, whatever `trials`, `chunk` and `devices` are.
        target: any law. Its batch axes lead the results; its members draw independently. Or a pure function
            `key -> law`, which gives each trial a fresh target.
        learner: an object from `js.learners`, or a pure function `(key, histogram) -> law or Fit`. The histogram's
            cells may skip values or be empty; `histogram.dense` gives one for each value.
        samples: the concrete sample size of each trial. A trial costs time in the target's width, not in this.
        trials: how many to run; concrete.
        metric: a function of the learnt law and the target that gives one number; by default `js.tv`.
        record: a pure function from a `Trial` to a dict of arrays, which come back in `.recorded`. It costs no further
            fit. A value of None is left out.
        paired: whether the members of a batched target share their random numbers; by default not. Sharing sharpens a
            comparison of like members, but their errors are then not independent.
        chunk: how many trials a device runs at once, which bounds the memory. By default it suits the device and the
            learner.
        devices: those that share the trials, such as `jax.devices()`; by default, where the key and the
            target lie.

    Returns:
        `Trials` whose arrays have shape `[*target.batch_shape, trials]`. A trial that fails raises nothing: it has a
        NaN error, and a status that says why.

    Raises:
        ValueError: if there are over 2**28 trials in all, or the metric gives more than one number.
        TypeError: if the learner or the metric is not a function, or a derivative is taken in the target.

    Example:
        >>> import jax, jsiirv as js
        >>> key, coin, learner = jax.random.key(0), js.table([0.5, 0.5]), js.learners.Empirical()
        >>> result = js.run_trials(key, coin, learner, samples=10_000, trials=100)
        >>> print(result.success_rate(0.05).estimate)
        1.0
    """
    key, trials, workers = _input.as_key(key), _input.as_size("trials", trials), as_workers(chunk, devices)
    measures, unpaired = Measures.of(metric, record), int(not _input.as_flag("paired", paired))
    targets = jax.tree.map(
        lambda leaf: refusing_derivatives(_MOVES_THE_DRAWS, leaf) if _input.is_traced(leaf) else leaf,
        as_targets("target", target, key, samples, keeps_law=measures.need_law),
    )
    return Setup.of(key, target, targets, learner, measures).drawing(streams=(0, unpaired)).results(trials, workers)
