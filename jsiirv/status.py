"""The codes that report what became of a fit, a selection or a trial."""

import enum


class Status(enum.IntEnum):
    """What a `.status` array holds: `OK`, or a cause whose `advice` says what to try next.

    Attributes:
        OK: all is well. It is 0, and the only code that is false.
        BAD_DATA: the data are empty, fractional or out of range.
        BAD_TARGET: a trial's target is not a valid law.
        TOO_WIDE: the bulk of the data is wider than `Sparse` allows.
        NO_WINNER: the rule found no candidate eligible.
        NOT_A_NUMBER: a law is invalid, or two were too wide to compare.
        OUT_OF_RANGE: a sample lies outside the learner's domain.
        NOT_RUN: a sweep stopped before this trial.
        LEARNER_RAISED: the function of an `OnHost` learner raised an exception, or returned no law.

    Example:
        >>> import jsiirv as js
        >>> fit = js.learn([0, 500, 1000], js.learners.Sparse(width=10, eps=0.01))
        >>> js.Status(int(fit.status)).name
        'TOO_WIDE'
    """

    OK = 0
    BAD_DATA = 1
    BAD_TARGET = 2
    TOO_WIDE = 3
    NO_WINNER = 4
    NOT_A_NUMBER = 5
    OUT_OF_RANGE = 6
    NOT_RUN = 7
    LEARNER_RAISED = 8

    @property
    def advice(self) -> str:
        """The cause in words, with its remedy.

        Example:
            >>> import jsiirv as js
            >>> js.Status.NO_WINNER.advice
            'every candidate lost a match; raise `eps`, or use MinimumDistance'
        """
        return _ADVICE[self]


_ADVICE = {
    Status.OK: "all is well",
    Status.BAD_DATA: "the data are empty, fractional or out of range; a call outside jit names the place",
    Status.BAD_TARGET: "the target is not a valid law; building it outside jit names the place",
    Status.TOO_WIDE: "the bulk of the data is wider than `width`; raise it, or use SparseOrHeavy",
    Status.NO_WINNER: "every candidate lost a match; raise `eps`, or use MinimumDistance",
    Status.NOT_A_NUMBER: "a law is invalid, or two were too wide to compare; a plain call on them names the cause",
    Status.OUT_OF_RANGE: "a sample lies outside the range that the learner was given; widen that range",
    Status.NOT_RUN: "the sweep stopped before this trial; run it again with the same checkpoint",
    Status.LEARNER_RAISED: "the function raised an exception, or returned no law; the first such error was logged",
}
