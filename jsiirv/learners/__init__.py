"""The built-in learners. Each is a small frozen object, called as `learner(key, histogram)`."""

from jsiirv.learners.auto import Auto
from jsiirv.learners.base import Learner
from jsiirv.learners.birge import Birge
from jsiirv.learners.decomposition import FlatDecomposition
from jsiirv.learners.empirical import Empirical
from jsiirv.learners.fourier import Fourier
from jsiirv.learners.heavy import Heavy
from jsiirv.learners.monotone import Monotone
from jsiirv.learners.on_host import OnHost
from jsiirv.learners.poisson_binomial import PoissonBinomial
from jsiirv.learners.sparse import Sparse
from jsiirv.learners.sparse_or_heavy import SparseOrHeavy
from jsiirv.learners.unimodal import Unimodal
from jsiirv.learners.unimodal_buckets import UnimodalBuckets

__all__ = [
    "Auto",
    "Birge",
    "Empirical",
    "FlatDecomposition",
    "Fourier",
    "Heavy",
    "Learner",
    "Monotone",
    "OnHost",
    "PoissonBinomial",
    "Sparse",
    "SparseOrHeavy",
    "Unimodal",
    "UnimodalBuckets",
]
