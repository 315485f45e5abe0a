"""The fewest samples with which a learner succeeds."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jsiirv import _input
from jsiirv.distances import tv
from jsiirv.laws.law import Law
from jsiirv.learners.base import AnyLearner
from jsiirv.simulation.collecting import MOST_RESULTS, progress_bar
from jsiirv.simulation.workers import as_workers
from jsiirv.trials.experiment import Setup, require_plain_call
from jsiirv.trials.scoring import Measures, Metric
from jsiirv.trials.targets import AnyTarget, as_targets

# The most sample sizes that are tried. Each gets an equal share of the risk, 1 - confidence.
_MOST_PROBES = 48
_FIRST_PROBE, _GROWTH = 256, 4
# An undecided probe stops after the trials in which the rarer of success and failure is expected this many times.
_RARE_OUTCOMES = 400
# Neighbouring probes are not split once they are this close.
_RESOLUTION = 1.01
# On a CPU, a probe runs its trials in about this many parts, so that it can stop early, but none smaller than this.
_PARTS, _LEAST_PART = 32, 128
# Programs are compiled for this sample size and for the higher powers of 16. Each serves all the sizes below it.
_LEAST_PROGRAM = 16**3


class Probe(NamedTuple):
    """The trials at one sample size. `enough` is None if they left it in doubt."""

    samples: int
    trials: int
    successes: int
    enough: bool | None


@dataclasses.dataclass(frozen=True, repr=False)
class SampleComplexity:
    """What `sample_complexity` finds: an estimate of the fewest samples that suffice, with a confidence interval.

    Attributes:
        estimate: a whole number, or infinity if no sample size even seemed to suffice.
        low: one more than the largest sample size that was shown not to suffice.
        high: the least sample size that was shown to suffice, or infinity if none was.
        probes: for each sample size in the order tried, its `samples`, `trials`, `successes`, and whether it was
            `enough`, which is None if the trials left that in doubt.

    Example:
        >>> import jax, jsiirv as js
        >>> key, coin, learner = jax.random.key(0), js.table([0.5, 0.5]), js.learners.Empirical()
        >>> found = js.sample_complexity(key, coin, learner, eps=0.02, delta=0.1)
        >>> found.low <= found.estimate <= found.high
        True
    """

    estimate: float
    low: int
    high: float
    probes: tuple[Probe, ...]

    def __repr__(self) -> str:
        trials = sum(probe.trials for probe in self.probes)
        return f"SampleComplexity({self.estimate:,}, from {self.low:,} to {self.high:,}, by {trials:,} trials)"


def sample_complexity(
    key: Array,
    target: AnyTarget,
    learner: AnyLearner,
    *,
    eps: float,
    delta: float,
    confidence: float = 0.95,
    most_samples: int = 10**9,
    metric: Metric = tv,
    chunk: int | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> SampleComplexity:
    """The fewest samples, up to `most_samples`, that give an error of at most `eps` with probability 1 - `delta`.

    A bisection tests each sample size sequentially, so one that is far from the answer takes a few dozen trials, and
    one in doubt takes `400 / delta`. The interval has at least the stated `confidence`, provided that more samples
    never make success less likely. A failed trial is no success.

    Args:
        key: a concrete random key.
        target: one concrete law, or a pure function `key -> law`, which gives each trial a fresh target.
        learner: an object from `js.learners`, or a pure function `(key, histogram) -> law or Fit`.
        eps: the largest error that counts as a success; positive.
        delta: the allowed probability of failure, strictly between 0 and 1.
        confidence: that of the interval; by default 0.95.
        most_samples: the largest sample size to try; by default 10**9.
        metric: a function of the learnt law and the target that gives one number; by default `js.tv`.
        chunk: how many trials a device runs at once, which bounds the memory. By default it suits the device and the
            learner.
        devices: those that share the trials, such as `jax.devices()`; by default, where the key and the
            target lie.

    Returns:
        A `SampleComplexity`: the estimate, its interval and the trials behind them.

    Raises:
        ValueError: if the target is batched, a setting is out of range, or `delta` is so near 0 or 1 that one sample
            size could take over 2**28 trials.
        TypeError: under `jit`, or if the key or the target is traced.

    Example:
        >>> import jax, jsiirv as js
        >>> coin, learner = js.table([0.5, 0.5]), js.learners.Empirical()
        >>> found = js.sample_complexity(jax.random.key(0), coin, learner, eps=0.02, delta=0.1)
        >>> found.low < (1.645 * 0.5 / 0.02) ** 2 < found.high
        True
    """
    key, workers, measures = _input.as_key(key), as_workers(chunk, devices), Measures.of(metric)
    if isinstance(target, Law) and target.batch_shape:
        raise ValueError(f"target has batch shape {target.batch_shape}; give its members one by one")
    eps, delta = _input.as_fraction("eps", eps, below=math.inf), _input.as_fraction("delta", delta)
    risk, most_samples = 1 - _input.as_fraction("confidence", confidence), _input.as_size("most_samples", most_samples)
    most_trials = math.ceil(_RARE_OUTCOMES / min(delta, 1 - delta))
    if most_trials > MOST_RESULTS:
        raise ValueError(
            f"delta is {delta}, which would take {most_trials:.2g} trials at each sample size; move it nearer 1/2"
        )
    require_plain_call("sample_complexity", key, target)

    @functools.cache
    def setup_for(most: int) -> Setup:
        targets = as_targets("target", target, key, most, keeps_law=measures.need_law)
        setup = Setup.of(key, target, targets, learner, measures)
        require_plain_call("sample_complexity", setup.design)
        return setup

    with progress_bar(None) as bar:

        def probe(number: int, samples: int) -> Probe:
            setup = setup_for(min(max(16 ** math.ceil(math.log2(samples) / 4), _LEAST_PROGRAM), most_samples))
            # Earlier draws chose this sample size, so the test is valid only on fresh ones.
            setup = setup.drawing(key=jax.random.fold_in(key, number), samples=samples)
            parts = setup.run(most_trials, workers, max(_LEAST_PART, most_trials // _PARTS)).parts()
            found = Probe(
                samples, *_sequential_test((part.error for part in parts), eps, 1 - delta, risk / _MOST_PROBES)
            )
            bar.update(found.trials)
            return found

        return search(probe, 1 - delta, most_samples)


def _sequential_test(parts: Iterator[np.ndarray], eps: float, rate: float, risk: float) -> tuple[int, int, bool | None]:
    """The trials used, their successes, and whether the success rate is above `rate`, or None if that is undecided.

    Each outcome is forecast from the earlier ones. The test stops when the forecasts' likelihood is 1 / `risk` times
    that of `rate`. By Ville's inequality it stops on the wrong side of `rate` with probability at most `risk`.
    """
    weight, trials, successes, log_ratio = 1 / min(rate, 1 - rate), 0, 0, 0.0
    for errors in parts:
        won = errors <= eps
        so_far, number = successes + np.cumsum(won), trials + np.arange(len(won))
        forecast = (so_far - won + weight * rate) / (number + weight)
        logs = log_ratio + np.cumsum(np.log(np.where(won, forecast / rate, (1 - forecast) / (1 - rate))))
        decided = logs >= -math.log(risk)
        last = decided.argmax() if decided.any() else -1
        trials, successes, log_ratio = int(number[last]) + 1, int(so_far[last]), logs[last]
        if decided.any():
            return trials, successes, successes > rate * trials
    return trials, successes, None


def search(probe: Callable[[int, int], Probe], rate: float, most_samples: int) -> SampleComplexity:
    """Close in from both sides on the sample sizes that are in doubt."""
    probes: list[Probe] = []
    while True:
        short = max((found.samples for found in probes if found.enough is False), default=0)
        enough = min((found.samples for found in probes if found.enough), default=math.inf)
        between = sorted(found for found in probes if short <= found.samples <= enough)
        samples = _next_size(short, [found.samples for found in between if found.enough is None], enough, most_samples)
        if samples is None or len(probes) == _MOST_PROBES:
            break
        probes.append(probe(len(probes), samples))
    rates = np.maximum.accumulate([found.successes / found.trials for found in between])
    estimate = (
        math.ceil(np.interp(rate, rates, [found.samples for found in between])) if rates[-1] >= rate else math.inf
    )
    return SampleComplexity(max(estimate, short + 1), short + 1, enough, tuple(probes))


def _next_size(short: int, doubtful: list[int], enough: float, most: int) -> int | None:
    """The size to try next, if any. `short` is the largest known to fail, and `enough` the least known to suffice."""
    largest = max([short, *doubtful])
    if enough == math.inf and largest < most:
        return min(_GROWTH * largest or _FIRST_PROBE, most)
    # A gap is worth splitting only while it is wide beside the range that is in doubt anyway.
    close = max(_RESOLUTION, (doubtful[-1] / doubtful[0]) ** 0.25 if doubtful else 1)
    for low, high in [(short, min([enough, *doubtful])), (largest, enough)]:
        if low * close < high < math.inf and high - low > 1:
            return min(max(round(math.sqrt(low * high)), low + 1), int(high) - 1)
    return None
