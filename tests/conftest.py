"""Every test runs in float32 and in float64."""

import gc
import os

import imitation
import jax
import pytest

from jsiirv import _programs

# Compiling is most of the suite's time, so it does without LLVM's optimiser, but for the files named here. Those check
# accuracy as users' programs run, when arithmetic may be fused and reordered, and the barriers must hold.
OPTIMISED = {"test_kernels", "test_smooth_sums", "test_tables", "test_tails", "test_trials"}
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# The other cores are busy with other tests.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")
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


@pytest.fixture(autouse=True, scope="module")
def optimiser(request):
    if request.module.__name__ in OPTIMISED:
        # A program that another file left behind is not optimised.
        _programs._program.cache_clear()
    is_off = request.module.__name__ not in OPTIMISED and os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] == "1"
    jax.config.update("jax_disable_most_optimizations", is_off)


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
