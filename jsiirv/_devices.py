"""Where a computation runs, and the settings under which the library's own code is traced."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
from jax.sharding import AbstractMesh

from jsiirv import _precision

# Whether the program that is being traced is for a CPU, if that differs from the default device; else None. JAX keeps
# separate traces for each value.
_TRACING_FOR_CPU = jax.make_user_context(None)


def default_device() -> jax.Device:
    """Unlike `jax.default_backend`, this follows `jax.default_device`."""
    chosen = jax.config.jax_default_device
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def is_committed(leaf: object) -> bool:
    """Whether it is a concrete array that was put on certain devices, where all work on it must then run."""
    return not isinstance(leaf, jax.core.Tracer) and getattr(leaf, "committed", False)


def is_on_cpu(array: Any) -> bool:
    """For a concrete array."""
    return bool(next(iter(array.devices())).platform == "cpu")


def mesh_of(leaves: Iterable[object]) -> AbstractMesh:
    """The mesh that is set, or else one that an array lies on, even a traced one. It is empty if there is none."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in leaves if isinstance(leaf, jax.Array))
    mesh = jax.sharding.get_abstract_mesh()
    return next((own for own in meshes if not own.empty), mesh) if mesh.empty else mesh


def on_cpu(leaves: Iterable[object] = ()) -> bool:
    """Whether work on these arrays runs on a CPU.

    A tracer on no mesh does not say where it lies, and is taken to be on the default device. So this may choose only
    what a wrong guess would merely slow a little, such as sizes. `lax.platform_dependent` cannot be wrong, but traces
    both ways.
    """
    for leaf in leaves:
        if isinstance(leaf, jax.core.Tracer):
            if (device := jax.typeof(leaf).sharding.mesh.abstract_device) is not None:
                return bool(device.platform == "cpu")
        elif getattr(leaf, "committed", False):
            return is_on_cpu(leaf)
    if (device := jax.sharding.get_abstract_mesh().abstract_device) is not None:
        return bool(device.platform == "cpu")
    return default_device().platform == "cpu" if _TRACING_FOR_CPU.value is None else bool(_TRACING_FOR_CPU.value)


def home_of(tree: object) -> jax.sharding.Sharding | None:
    """Where results belong: whole on each device to which an array was committed, or by default if none was."""
    for sharding in (leaf.sharding for leaf in jax.tree.leaves(tree) if is_committed(leaf)):
        return sharding.update(spec=jax.P()) if isinstance(sharding, jax.NamedSharding) else sharding
    return None


def off_the_mesh() -> contextlib.AbstractContextManager[object]:
    """A context in which no mesh is set."""
    return jax.sharding.use_abstract_mesh(AbstractMesh((), ()))


def working_cells() -> int:
    """Entries to work on at once: what stays in a CPU's cache, or what keeps an accelerator busy."""
    return _precision.CACHE_CELLS if on_cpu() else _precision.ACCELERATOR_CELLS


@contextlib.contextmanager
def own_settings(is_cpu: bool) -> Iterator[None]:
    """Trace for this kind of device, with the rules of promotion that the library is written for."""
    unusual = None if is_cpu == (default_device().platform == "cpu") else is_cpu
    with _TRACING_FOR_CPU(unusual), jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def in_own_settings[T, **P](function: Callable[P, T]) -> Callable[P, T]:
    """For code that runs outside any kernel, as do the rules of derivatives, which JAX calls when it needs them."""

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        # Users' lists may be long, and hold no device's arrays.
        given = [part for part in (*arguments, *options.values()) if not isinstance(part, list | dict)]
        with own_settings(on_cpu(jax.tree.leaves(given))):
            return function(*arguments, **options)

    return call
