"""Learn-Heavy (Lemma 5.2 of the paper)."""

import dataclasses
import math

import jax.numpy as jnp
from jax import Array

from jsiirv import _input, _precision
from jsiirv._xla.dividing import normalised
from jsiirv._xla.indexing import tally
from jsiirv.histogram import Histogram
from jsiirv.laws.combinators.lattice import Lattice
from jsiirv.learners.base import Fit, Learner
from jsiirv.learners.decomposition import checked_parts, flatten_quotients
from jsiirv.status import Status


def parts_for_normal(eps: float) -> int:
    """Flattening a normal law on t parts of equal mass costs about log(t) / (2 t); this keeps it near eps / 3."""
    return checked_parts(2 * (1 + math.log(2 / eps)) / eps, f"eps={eps}")


def fit_stride(data: Histogram, stride: Array, longest: int, parts: int) -> Lattice:
    """cZ + Y for a stride that may be traced, up to `longest`.

    Both factors use the same samples: the lemma adds their errors, which needs no independence.
    """
    counts = tally(data.values % stride, data.counts, longest)
    return Lattice.of(flatten_quotients(data, stride, parts), normalised(counts), stride)


@dataclasses.dataclass(frozen=True)
class Heavy(Learner):
    """For laws close to cZ + Y, with c the `stride`, Z a discretised normal and Y on 0..c-1.

    Y is the empirical law of x mod c, and Z a flat fit to x // c, on about `4 * log(2 * e / eps) / eps`
    pieces. With a few times `(pieces + c) / eps**2` samples, the error is at most `eps` plus three times the
    truth's distance from that form, however wide it is.

    Args:
        stride: c, a plain integer from 1 to 2**15.
        eps: the error to aim for in total variation, a plain number strictly between 0 and 1.

    Raises:
        ValueError: if a setting is out of range, or the result would have over 2**26 pieces.

    Example:
        >>> import jsiirv as js
        >>> fit = js.learn([0, 1, 3, 4], js.learners.Heavy(stride=3, eps=0.5))
        >>> print(fit.law.pmf([0, 1, 2]))
        [0.25 0.25 0.  ]
    """

    stride: int
    eps: float

    def __post_init__(self) -> None:
        stride = _input.as_size("stride", self.stride, most=_precision.MAX_STRIDE)
        self._settle(stride=stride, eps=_input.as_fraction("eps", self.eps))
        parts_for_normal(self.eps)

    def fit_histogram(self, key: Array, data: Histogram) -> Fit:
        stride = jnp.asarray(self.stride, _precision.int_type())
        law = fit_stride(data, stride, self.stride, parts_for_normal(self.eps))
        return Fit(law, jnp.asarray(Status.OK), parameters={"residues": law.residues})
