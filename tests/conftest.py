"""Every test runs in float32 and in float64."""

import gc
import os

import imitation
import jax
import pytest

# Compiling is most of the suite's time, so it does without LLVM's optimiser unless XLA_FLAGS is set.
# The last option picks a code generator that is three times as quick, in the versions of jax that still have it.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters",
)
os.environ["MPLBACKEND"] = "Agg"
# Each process would otherwise claim three quarters of a GPU's memory at its start.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Tracing makes millions of objects that stay alive, and Python would search them for garbage again and again.
gc.set_threshold(100_000, 20, 20)
# For test_devices.py. Every other test runs on the default device alone.
jax.config.update("jax_num_cpu_devices", 4)


def pytest_addoption(parser):
    parser.addoption("--as-gpu", action="store_true", help="make the CPU take a GPU's routes, and imitate its faults")


def pytest_configure(config):
    if config.getoption("--as-gpu"):
        imitation.imitate_gpu()


@pytest.fixture(autouse=True, params=["float32", "float64"])
def precision(request):
    with jax.enable_x64(request.param == "float64"):
        yield request.param


def pytest_collection_modifyitems(config, items):
    """A test marked `only("float64")` makes sense in that precision alone."""

    def wanted(item):
        only = item.get_closest_marker("only")
        return only is None or item.callspec.params["precision"] == only.args[0]

    items[:] = filter(wanted, items)
