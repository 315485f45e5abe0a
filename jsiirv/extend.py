"""What the author of a law needs beside `js.Law`. The manual's page on extending it shows their use."""

from jsiirv._trees import pytree, static
from jsiirv.laws.forms import Consecutive, FlatPieces, LinearPieces, PointMasses
from jsiirv.laws.moments import Moments
from jsiirv.numerics.scaled import Depth, Scaled

__all__ = ["Consecutive", "Depth", "FlatPieces", "LinearPieces", "Moments", "PointMasses", "Scaled", "pytree", "static"]
