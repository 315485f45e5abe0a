"""The built-in learners. Each is a small frozen object, called as `learner(key, histogram)`."""

from jsiirv.learners.decomposition import FlatDecomposition
from jsiirv.learners.empirical import Empirical
from jsiirv.learners.heavy import Heavy
from jsiirv.learners.sparse import Sparse
from jsiirv.learners.sparse_or_heavy import SparseOrHeavy

__all__ = ["Empirical", "FlatDecomposition", "Heavy", "Sparse", "SparseOrHeavy"]
