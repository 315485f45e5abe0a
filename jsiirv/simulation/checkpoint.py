"""A run's progress on disk. The format is in docs/storage.md, and every later release must read it."""

import json
import os
import secrets
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

VERSION = 2
# Writes are at least this many seconds apart, and take at most this share of the time.
_LEAST_PAUSE, _LARGEST_SHARE = 1.0, 0.05


def read(path: str | os.PathLike[str], kind: str) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The settings of a "sweep" or a "simulation", and the results of the trials that are done."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if archive.testzip() is not None:
                    raise ValueError("a checksum is wrong")
                settings = json.loads(archive.read("settings.json"))
                if settings["format"] != f"jsiirv {kind}":
                    raise ValueError(f"its format is {settings['format']!r}")
                if settings["version"] <= VERSION:
                    names = settings["arrays"] if settings["version"] > 1 else ["errors", "status"]
                    arrays = [np.lib.format.read_array(archive.open(f"{name}.npy")) for name in names]
                    if len({len(array) for array in arrays}) != 1:
                        raise ValueError("its results differ in number")
                    return settings, arrays
        # A wrong byte in an archive's directory can raise nearly anything.
        except Exception as error:
            raise ValueError(
                f"{path} is damaged, or is no checkpoint of a {kind} ({error}); move it away, or give another path"
            ) from error
    raise ValueError(f"{path} has format version {settings['version']}, from a later release; upgrade jsiirv")


def _differences(stored: object, wanted: object, name: str) -> list[str]:
    """A phrase for each setting that differs. One whose name starts with "the" is a digest, and is not shown."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        pairs = ((stored.get(key), wanted[key], f"{name} {key}".strip()) for key in wanted)
        return [found for pair in pairs for found in _differences(*pair)]
    if stored == wanted:
        return []
    return [f"{name} changed" if name.startswith("the") else f"{name} was {stored!r}, and is now {wanted!r}"]


class Checkpoint:
    """The file of one sweep or simulation. It holds the first so many rows of each of the named arrays."""

    def __init__(self, path: str | os.PathLike[str], kind: str, settings: dict[str, Any], arrays: list[str]) -> None:
        self.path, self.kind = Path(path).expanduser().resolve(), kind
        self.settings: dict[str, Any] = {"format": f"jsiirv {kind}", "version": VERSION} | settings | {"arrays": arrays}
        self.due = 0.0

    def resume(self, arrays: list[np.ndarray]) -> int:
        """Fill the arrays' first rows with what is stored, and say how many trials that is."""
        if self.path.is_dir() or not self.path.parent.is_dir():
            raise ValueError(f"checkpoint is {self.path}; it must name a file, in a folder that exists")
        if not self.path.exists():
            # Writing now reveals a path that cannot be written before any trial has run.
            self.write([array[:0] for array in arrays])
            return 0
        settings, stored = read(self.path, self.kind)
        if found := _differences(settings, self.settings, ""):
            opener = "js.Sweep.load" if self.kind == "sweep" else "numpy.load"
            raise ValueError(
                f"{self.path} is from another {self.kind}: {found[0]}. Give another path; {opener} still opens this one"
            )
        for array, rows in zip(arrays, stored, strict=True):
            # NumPy stores the number types that JAX adds, such as bfloat16, as plain bytes.
            array[: len(rows)] = rows.view(array.dtype)
        return len(stored[0])

    def is_due(self) -> bool:
        return time.monotonic() >= self.due

    def write(self, arrays: list[np.ndarray]) -> None:
        """Write a draft and rename it, so that a process killed at any moment leaves a whole file."""
        start, draft = time.monotonic(), self.path.with_name(f".{self.path.name}.{secrets.token_hex(4)}")
        try:
            with open(draft, "xb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    archive.writestr("settings.json", json.dumps(self.settings, indent=1))
                    for name, array in zip(self.settings["arrays"], arrays, strict=True):
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                            np.lib.format.write_array(member, array, allow_pickle=False)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, self.path)
        finally:
            draft.unlink(missing_ok=True)
        self.due = start + max(_LEAST_PAUSE, (time.monotonic() - start) / _LARGEST_SHARE)
