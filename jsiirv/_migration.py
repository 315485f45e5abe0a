"""Opens pickles of version 1, which name classes by the module paths that they then had.

Importing this puts a stand-in for each lost module into `sys.modules`, where `pickle` finds it. A stand-in holds, in
place of a class, the name of its kind in version 2.
"""

import importlib.machinery
import importlib.util
import sys

import numpy as np

from jsiirv import storage
from jsiirv.storage import Parts

# What these held is needed only to rebuild the sum that holds them.
_PART_OF_A_SUM = "part of a sum"


class _Discarded(tuple[()]):
    """The planner's tuning. A sum's plan is made afresh."""

    def __new__(cls, *_: object) -> _Discarded:
        return super().__new__(cls)


def _sum_parts(mantissas: np.ndarray, scales: np.ndarray | None, offset: np.ndarray, layout: Parts) -> Parts:
    """Version 1 held `[..., k, rows]`, padded on both axes, and each value as `least + step * values`."""
    layout = layout["content"]
    terms, k = int(layout["terms"]), int(layout["columns"])

    def unpadded(array: np.ndarray) -> np.ndarray:
        return np.asarray(array)[..., :k, :terms].swapaxes(-1, -2)

    def per_term(name: str, default: int) -> np.ndarray:
        return np.full(terms, default, np.int64) if layout[name] is None else np.asarray(layout[name], np.int64)[:terms]

    least, counts = per_term("least", 0), per_term("counts", 1)
    steps = np.arange(k) if layout["values"] is None else unpadded(layout["values"]).astype(np.int64)
    return {
        "mantissas": unpadded(mantissas),
        "scales": None if scales is None else unpadded(scales),
        "values": least[:, None] + int(layout["step"]) * steps,
        "counts": counts,
        "shift": np.asarray(offset, np.int64) - counts @ least,
        "is_nan": np.isnan(np.asarray(mantissas)).all(axis=(-2, -1)),
    }


def _unpickled(cls: type | str, precision: str, fields: Parts) -> object:
    """`cls` is the name of a kind if it came from a stand-in, and else a class that has not moved."""
    kind = cls if isinstance(cls, str) else next(name for name, kind in storage.KINDS.items() if kind.cls is cls)
    if kind == _PART_OF_A_SUM:
        return fields
    if kind == "sum":
        fields = _sum_parts(**fields)
    if kind == "table":
        fields["scaled"] = fields.pop("deep")
    return storage.load(2, kind, precision, fields)


_LOST_MODULES: dict[str, dict[str, object]] = {
    "_pytree": {"unpickled": _unpickled, "Shared": _PART_OF_A_SUM, "Concrete": _PART_OF_A_SUM},
    "kernels": {},
    "kernels.plan": {"Layout": _PART_OF_A_SUM, "Plan": _Discarded, "Block": _Discarded, "Extent": _Discarded},
    # `pickle` itself builds a named tuple, so it needs the class.
    "kernels.scaled": {"Scaled": storage.KINDS["scaled"].cls},
    "laws.cells": {"Atoms": "atoms"},
    "laws.curve": {"Curve": "curve"},
    "laws.flat": {"Flat": "flat"},
    "laws.given": {"GivenSum": "given sum"},
    "laws.lattice": {"Lattice": "lattice"},
    "laws.mixture": {"Mixture": "mixture"},
    "laws.normal": {"DiscretizedNormal": "discretized normal"},
    "laws.poisson": {"TranslatedPoisson": "translated poisson"},
    "laws.stretched": {"Affine": "affine"},
    "laws.sums": {"Sum": "sum"},
    "laws.table": {"Table": "table"},
}

for _path, _names in _LOST_MODULES.items():
    _module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(f"jsiirv.{_path}", loader=None))
    vars(_module).update(_names)
    sys.modules[_module.__name__] = _module
