"""A sweep's progress on disk. The format is in docs/trials.md, and every later release must read it."""

import json
import math
import os
import secrets
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

FORMAT, VERSION = "jsiirv sweep", 1
AXES = ("targets", "learners", "samples")
# Writes are at least this many seconds apart, and take at most this share of the time.
_LEAST_PAUSE, _LARGEST_SHARE = 1.0, 0.05


def shape_of(settings: dict[str, Any]) -> tuple[int, ...]:
    """The shape of a sweep's results."""
    return *(len(settings[axis]) for axis in AXES), settings["trials"]


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """The settings, and the errors and statuses of the trials that are done."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if archive.testzip() is not None:
                    raise ValueError("a checksum is wrong")
                settings = json.loads(archive.read("settings.json"))
                if settings["format"] != FORMAT:
                    raise ValueError("it is of another format")
                if settings["version"] <= VERSION:
                    errors, status = (
                        np.lib.format.read_array(archive.open(f"{name}.npy")) for name in ("errors", "status")
                    )
                    if errors.ndim != 1 or errors.shape != status.shape or len(errors) > math.prod(shape_of(settings)):
                        raise ValueError("its results do not fit its settings")
                    return settings, errors, status
        # A wrong byte in an archive's directory can raise nearly anything.
        except Exception as error:
            raise ValueError(
                f"{path} is damaged, or is no checkpoint ({error}); move it away, or give another path"
            ) from error
    raise ValueError(f"{path} has format version {settings['version']}, from a later release; upgrade jsiirv")


def _differences(stored: object, wanted: object, name: str) -> list[str]:
    """A phrase for each setting that differs. One whose name starts with "the" is a digest, and is not shown."""
    if isinstance(stored, dict) and isinstance(wanted, dict) and stored.keys() == wanted.keys():
        return [found for key in wanted for found in _differences(stored[key], wanted[key], f"{name} {key}".strip())]
    if stored == wanted:
        return []
    return [f"{name} changed" if name.startswith("the") else f"{name} was {stored!r}, and is now {wanted!r}"]


class Checkpoint:
    """The file of one sweep. It holds the first so many trials, in the order of the flattened results."""

    def __init__(self, path: str | os.PathLike[str], settings: dict[str, Any]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.settings = {"format": FORMAT, "version": VERSION} | settings
        self.due = 0.0

    def resume(self, errors: np.ndarray, status: np.ndarray) -> int:
        """Fill the flat arrays with what is stored, and say how many trials that is."""
        if self.path.is_dir() or not self.path.parent.is_dir():
            raise ValueError(f"checkpoint is {self.path}; it must name a file, in a folder that exists")
        if not self.path.exists():
            # Writing now reveals a path that cannot be written before any trial has run.
            self.write(errors[:0], status[:0])
            return 0
        settings, stored_errors, stored_status = read(self.path)
        if found := _differences(settings, self.settings, ""):
            raise ValueError(
                f"{self.path} is from another sweep: {found[0]}. Give another path; js.Sweep.load still opens this one"
            )
        errors[: len(stored_errors)], status[: len(stored_errors)] = stored_errors, stored_status
        return len(stored_errors)

    def write_if_due(self, errors: np.ndarray, status: np.ndarray) -> None:
        if time.monotonic() >= self.due:
            self.write(errors, status)

    def write(self, errors: np.ndarray, status: np.ndarray) -> None:
        """Write a draft and rename it, so that a process killed at any moment leaves a whole file."""
        start, draft = time.monotonic(), self.path.with_name(f".{self.path.name}.{secrets.token_hex(4)}")
        try:
            with open(draft, "xb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    archive.writestr("settings.json", json.dumps(self.settings, indent=1))
                    for name, array in (("errors", errors), ("status", status)):
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                            np.lib.format.write_array(member, array, allow_pickle=False)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, self.path)
        finally:
            draft.unlink(missing_ok=True)
        self.due = start + max(_LEAST_PAUSE, (time.monotonic() - start) / _LARGEST_SHARE)
