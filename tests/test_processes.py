"""The same key gives the same results on any number of devices and processes, and after a kill."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from oracles import approx

import jsiirv as js

HERE = Path(__file__).parent
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}


def start(*arguments):
    command = [sys.executable, HERE / "sweep_worker.py", *map(str, arguments)]
    environment = ENVIRONMENT | {"PYTHONPATH": str(HERE.parent)}
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment)


def finish(*processes):
    """Each process's mean errors, by `sweep` and by `run_trials` under `jit`."""
    try:
        outputs = [process.communicate(timeout=240) for process in processes]
    finally:
        for process in processes:
            process.kill()
    for process, (_, errors) in zip(processes, outputs, strict=True):
        assert process.returncode == 0, errors
        assert "trials/s" not in errors
    return [float(word) for printed, _ in outputs for word in printed.splitlines()[-1].split()]


def done(path):
    return np.count_nonzero(js.Sweep.load(path).status != js.Status.NOT_RUN) if path.exists() else 0


@pytest.mark.only("float32")
def test_a_kill_and_more_devices_and_processes_change_nothing(tmp_path):
    plain, killed, shared = (tmp_path / name for name in ("plain", "killed", "shared"))
    means = finish(start(plain, 1))
    with start(killed, 1) as process:
        while not done(killed) and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert 0 < done(killed) < done(plain)
    shared.write_bytes(killed.read_bytes())
    means += finish(start(killed, 3))
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    means += finish(start(shared, 2, port, 0), start(shared, 2, port, 1))
    for path in (killed, shared):
        np.testing.assert_array_equal(js.Sweep.load(path).errors, js.Sweep.load(plain).errors)
    assert means == approx([means[0]] * 8, rel=1e-5)


@pytest.mark.only("float32")
def test_a_second_process_finds_every_program_in_the_persistent_cache(tmp_path):
    script = """
import collections, jax, jsiirv as js
events = collections.Counter()
jax.monitoring.register_event_listener(lambda name, **_: events.update([name.split("/")[-1]]))
law = js.poisson_binomial([0.3] * 20, weights=[1, 2] * 10)
law.ppf(0.9), js.run_trials(jax.random.key(0), law, js.learners.Empirical(), samples=1000, trials=8)
print(events["cache_hits"], events["cache_misses"])
"""
    # As the README says.
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    (_, written), (found, missed) = (
        map(
            int,
            subprocess.check_output(
                [sys.executable, "-c", script], cwd=HERE.parent, env=ENVIRONMENT | settings
            ).split(),
        )
        for _ in range(2)
    )
    assert found >= written > 3
    assert missed == 0
