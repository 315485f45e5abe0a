"""Where trials run, and how many at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jsiirv import _input
from jsiirv._programs import kernel
from jsiirv._sizes import bucket
from jsiirv.simulation.study import Block


class Workers(NamedTuple):
    """The user's choices. None leaves one to the library."""

    chunk: int | None = None  # Trials at once on each device.
    devices: tuple[jax.Device, ...] | None = None

    def with_one_device_a_host(self) -> Workers:
        firsts = {device.process_index: device for device in reversed(self.devices or ())}
        return self._replace(devices=tuple(firsts[host] for host in sorted(firsts)) or None)

    def placed[T](self, tree: T) -> T:
        """With a copy of each array on each of the chosen devices."""
        if self.devices is None:
            return tree
        everywhere = NamedSharding(Mesh(np.array(self.devices), ("trials",), (AxisType.Auto,)), PartitionSpec())
        # `device_put` cannot copy a key to other hosts, and a program cannot move an array to other devices.
        is_near = everywhere.is_fully_addressable and not _input.is_staging(tree)
        return jax.device_put(tree, everywhere) if is_near else _constrained(tree, everywhere)


@kernel(1)
def _constrained[T](tree: T, sharding: NamedSharding) -> T:
    return jax.lax.with_sharding_constraint(tree, sharding)


def as_workers(chunk: int | None, devices: Sequence[jax.Device] | None = None) -> Workers:
    chunk = None if chunk is None else _input.as_size("chunk", chunk)
    if devices is None:
        return Workers(chunk)
    listed = list(np.ravel(devices)) if isinstance(devices, Sequence | np.ndarray) else [devices]
    if not listed or not all(isinstance(device, jax.Device) for device in listed) or len(set(listed)) < len(listed):
        raise TypeError(f"devices must be a list of distinct JAX devices, such as jax.devices(), not {devices!r}")
    if (mesh := jax.sharding.get_abstract_mesh()).empty:
        return Workers(chunk, tuple(listed))
    if mesh.manual_axes or mesh.size != len(listed):
        raise ValueError("inside jax.set_mesh or jax.shard_map, the mesh decides where trials run; leave devices out")
    return Workers(chunk)


def block_for(members: int, trials: int, devices: int, most: int) -> Block:
    """The block that gives each device at most `most` trials."""
    each = _even_part(math.ceil(trials / devices), most)
    return Block(_even_part(max(members, 1), most // each) if each * devices >= trials else 1, each * devices)


def _even_part(count: int, most: int) -> int:
    """The size of the fewest parts, up to `most`, that share `count` evenly. It is rounded so that few are compiled."""
    even = bucket(math.ceil(count / math.ceil(count / most)), coarse_below=8)
    # With four parts or more, the padding of the last one costs little, and one size serves every count.
    return even if even <= most and count < 4 * most else most
