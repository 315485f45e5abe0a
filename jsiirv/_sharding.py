"""Running code that is written for one device on the arrays of a mesh.

JAX's types say how an array is spread over explicit axes, and whether it differs along the axes of a `shard_map`. Every
loop and every reshape would have to agree with them. So they are taken off on the way into a kernel, and put back on
its results.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.core import ShapedArray
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from jsiirv import _devices
from jsiirv._xla.primitives import define_identity

Axes = frozenset[Any]

# Whether the kernel that is being traced may give each device its own part of the work.
_MAY_DIVIDE = jax.make_user_context(True)


class TracedOutside(abc.ABC):
    """A pytree that holds a program which was traced outside the kernels, where arrays have their full types."""

    @abc.abstractmethod
    def operand_types(self) -> list[ShapedArray]: ...


def reads_mesh(tree: object) -> bool:
    """Whether it holds a program that reads an array on a mesh. That cannot run on one device's part of the mesh."""
    nodes = jax.tree.leaves(tree, lambda node: isinstance(node, TracedOutside))
    return any(_spread_mesh(node.operand_types()) for node in nodes if isinstance(node, TracedOutside))


def _spread_mesh(types: list[ShapedArray]) -> AbstractMesh | None:
    meshes = (own.sharding.mesh for own in types)
    return next((mesh for mesh in meshes if mesh.auto_axes or mesh.explicit_axes), None)  # type: ignore[return-value]


def free_axes(mesh: AbstractMesh) -> tuple[str, ...]:
    """Those along which the kernel that is being traced may divide its work."""
    return mesh.auto_axes if _MAY_DIVIDE.value else ()


def varying_axes(*trees: object) -> Axes:
    """The axes of an enclosing `shard_map` along which any array differs."""
    return frozenset().union(*(jax.typeof(leaf).manual_axis_type.varying for leaf in jax.tree.leaves(trees)))


def _with_axes(operand: ShapedArray, axes: Axes) -> ShapedArray:
    # A constant's type names no mesh, which one that varies must do.
    there = operand.sharding.update(mesh=jax.sharding.get_abstract_mesh())
    return operand.update(sharding=there, manual_axis_type=operand.manual_axis_type.update(varying=axes))


_retype_p = define_identity(
    "retype",
    shape=_with_axes,
    transpose=lambda cotangent, operand, axes: retyped(cotangent, operand.aval.manual_axis_type.varying),
)


def retyped[T](arrays: T, axes: Axes) -> T:
    """The same numbers, said to differ along these axes and no others. Nothing passes between devices."""
    return jax.tree.map(lambda leaf: leaf if varying_axes(leaf) == axes else _retype_p.bind(leaf, axes=axes), arrays)


def as_on_one_device[T](function: Callable[..., T], arguments: list[Any]) -> T:
    """`function(*arguments)`, for traced arguments that may lie on any mesh."""
    mesh = _devices.mesh_of(jax.tree.leaves(arguments))
    if not mesh.empty and _MAY_DIVIDE.value and reads_mesh(arguments):
        with _MAY_DIVIDE(False):
            return as_on_one_device(function, arguments)
    if mesh.explicit_axes:
        function = functools.partial(_on_automatic_axes, function)
    if not mesh.manual_axes or not (axes := varying_axes(arguments)):
        return function(*arguments)
    # The cast comes first, so that the derivative in an array that the devices share is added up over them.
    varying = jax.tree.map(lambda leaf: lax.pcast(leaf, tuple(axes - varying_axes(leaf)), to="varying"), arguments)
    return retyped(function(*retyped(varying, frozenset())), axes)


def _on_automatic_axes[T](function: Callable[..., T], *arguments: object) -> T:
    """This is `jax.sharding.auto_axes`, which would need the results' shardings before their shapes are known."""
    types = [jax.typeof(leaf) for leaf in jax.tree.leaves(arguments)]
    mesh = _devices.mesh_of(jax.tree.leaves(arguments))
    automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
    with jax.sharding.use_abstract_mesh(automatic):
        results = function(*jax.sharding.reshard(arguments, PartitionSpec()))
    split = [(size, axes) for own in types for size, axes in zip(own.shape, own.sharding.spec, strict=True) if axes]

    def spread(result: Array) -> Array:
        # A result is split along its first axis that is as long as a split one, which will be the batch's.
        fitting = ([None] * result.shape.index(size) + [axes] for size, axes in split if size in result.shape)
        return jax.sharding.reshard(result, NamedSharding(mesh, PartitionSpec(*next(fitting, []))))

    with jax.sharding.use_abstract_mesh(mesh):
        return jax.tree.map(spread, results)


def evaluated(program: ClosedJaxpr, operands: list[Array]) -> list[Array]:
    """Run a program, inside a kernel, that was traced outside and so needs its operands' types back."""
    if (mesh := _spread_mesh(program.in_avals)) and mesh.explicit_axes and mesh != jax.sharding.get_abstract_mesh():
        with jax.sharding.use_abstract_mesh(mesh):
            results = evaluated(
                program, jax.sharding.reshard(operands, [own.sharding.spec for own in program.in_avals])
            )
        return jax.sharding.reshard(results, PartitionSpec())
    axes = [operand.manual_axis_type.varying for operand in program.in_avals]
    if any(axes):
        operands = [
            retyped(operand, own) if own else _alike(operand) for operand, own in zip(operands, axes, strict=True)
        ]
    return retyped(jaxpr_as_fun(program)(*operands), frozenset())


@jax.custom_jvp
def _alike(operand: Array) -> Array:
    return operand


@functools.partial(_alike.defjvp, symbolic_zeros=True)
def _alike_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    if isinstance(tangents[0], SymbolicZero):
        return primals[0], tangents[0]
    # The program and the kernel would both add such a derivative up over the devices.
    raise TypeError(
        "under shard_map, your function reads an array that differs between devices, so a derivative can pass only "
        "through such arrays; mark the others with jax.lax.pcast(x, axis, to='varying'), or use check_vma=False"
    )
