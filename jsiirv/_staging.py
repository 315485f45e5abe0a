"""Users' functions as data, so that a compiled program is kept by what a function computes and not by its identity.

`jax.jit` keeps a program for each function object, so it never sees a change to a variable that the function reads from
outside. Here the function is traced again for every call. Its numbers become arguments, and two functions that then
have the same steps share a compiled program.
"""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from jsiirv import _devices, _input
from jsiirv._sharding import TracedOutside, evaluated
from jsiirv._trees import is_own, is_shared, pytree, static

# A step with a custom derivative holds its rule in a function that is new in every trace.
_CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")


class _Steps:
    """What a jaxpr computes, in a form that can be compared and hashed."""

    def __init__(self, description: Hashable) -> None:
        self.description, self.hash = description, hash(description)

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Steps) and self.hash == other.hash and self.description == other.description


# JAX hands out the same jaxpr for every call of a jitted function, so the long ones are read only once. There is one
# cache for descriptions that include the rules of custom derivatives, and one for those that do not.
_KNOWN: dict[bool, weakref.WeakKeyDictionary[Jaxpr | ClosedJaxpr, _Steps]] = {
    rules: weakref.WeakKeyDictionary() for rules in (False, True)
}


def digest(*parts: object) -> str:
    """SHA-256 of strings and arrays, random keys among them."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Array) and jax.dtypes.issubdtype(part.dtype, jax.dtypes.prng_key):
            part = jax.random.key_data(part)
        total.update(part.encode() if isinstance(part, str) else np.asarray(part).tobytes())
    return total.hexdigest()


def _described(parameter: Hashable, with_rules: bool) -> Hashable:
    if isinstance(parameter, tuple | list):
        return tuple(_described(part, with_rules) for part in parameter)
    if not isinstance(parameter, Jaxpr | ClosedJaxpr):
        return parameter
    if parameter not in _KNOWN[with_rules]:
        _KNOWN[with_rules][parameter] = _steps_of(parameter, with_rules)
    return _KNOWN[with_rules][parameter]


def _steps_of(program: Jaxpr | ClosedJaxpr, with_rules: bool) -> _Steps:
    jaxpr = program.jaxpr if isinstance(program, ClosedJaxpr) else program
    variables = [*jaxpr.constvars, *jaxpr.invars, *(result for step in jaxpr.eqns for result in step.outvars)]
    numbers = {variable: number for number, variable in enumerate(variables)}

    def named(atoms: Sequence[Var | Literal]) -> Hashable:
        return tuple((atom.aval, digest(atom.val)) if isinstance(atom, Literal) else numbers[atom] for atom in atoms)

    def parameters(step: JaxprEqn) -> Hashable:
        values_only = step.primitive.name in _CUSTOM_DERIVATIVES and not with_rules
        names = ["call_jaxpr"] if values_only else sorted(step.params)
        return tuple((name, _described(step.params[name], with_rules)) for name in names)

    steps = tuple((step.primitive, named(step.invars), parameters(step)) for step in jaxpr.eqns)
    types = tuple(variable.aval for variable in variables)
    return _Steps((steps, named(jaxpr.outvars), types, digest(*getattr(program, "consts", ()))))


@dataclasses.dataclass(frozen=True)
class _Program:
    steps: _Steps
    results: jax.tree_util.PyTreeDef
    jaxpr: ClosedJaxpr = dataclasses.field(compare=False)  # Of the arrays, the scalars and the arguments, in turn.


@pytree
class Staged(TracedOutside):
    """A function of arguments of fixed shapes, whose leaves are the numbers in it."""

    arrays: tuple[Array, ...]
    scalars: tuple[Array, ...]  # One vector for each type, since every argument of a program costs time.
    program: _Program = static()

    def __call__(self, *arguments: object) -> Any:
        scalars = [vector[place] for vector in self.scalars for place in range(len(vector))]
        # A sum was traced with its layout concrete. A kernel has since made leaves of that, which are not needed.
        given = [leaf for leaf in jax.tree.leaves(arguments, is_shared) if not is_shared(leaf)]
        results = evaluated(self.program.jaxpr, [*self.arrays, *scalars, *given])
        return jax.tree.unflatten(self.program.results, results)

    def operand_types(self) -> list[Any]:
        return self.program.jaxpr.in_avals

    def shapes(self) -> Any:
        """Of its results."""
        return jax.tree.unflatten(self.program.results, shapes_of(self.program.jaxpr.out_avals))


def shapes_of(tree: object) -> Any:
    """The shape and number type of each array, and nothing of where it lies."""

    def shape(leaf: Any) -> jax.ShapeDtypeStruct:
        own = leaf if hasattr(leaf, "dtype") and not isinstance(leaf, np.ndarray | np.generic) else jax.typeof(leaf)
        return jax.ShapeDtypeStruct(own.shape, own.dtype, weak_type=getattr(own, "weak_type", False))

    return jax.tree.map(shape, tree)


def is_settled(thing: object) -> bool:
    """Whether it is one of the library's frozen objects, made of nothing else, and so computes the same every time."""
    return (
        thing is None
        or isinstance(thing, int | float)
        or (is_own(thing) and all(map(is_settled, vars(thing).values())))
    )


def staged(function: Callable[..., object], *arguments: object, differentiable: bool = False) -> Staged:
    """What `function` computes now, for arguments shaped like these. Say if a derivative may pass through them."""
    # It will be run on one device's part of the work, so it is traced as for one device.
    with contextlib.nullcontext() if jax.sharding.get_abstract_mesh().manual_axes else _devices.off_the_mesh():
        # The lambda is new, so JAX has no earlier trace of it. It takes the function's name for JAX's errors.
        fresh = functools.wraps(function, updated=())(lambda *given: function(*given))
        traced, results = jax.make_jaxpr(fresh, return_shape=True)(*shapes_of(arguments))
    jaxpr, scalars = traced.jaxpr, dict[str, dict[Var, object]]()

    def lifted(atom: Var | Literal) -> Var | Literal:
        if not isinstance(atom, Literal) or np.ndim(atom.val):
            return atom
        variable = Var(atom.aval)
        scalars.setdefault(jnp.result_type(atom.aval).name, {})[variable] = atom.val
        return variable

    steps = [step.replace(invars=[*map(lifted, step.invars)]) for step in jaxpr.eqns]
    outputs = [*map(lifted, jaxpr.outvars)]
    inputs = [*jaxpr.constvars, *itertools.chain(*scalars.values()), *jaxpr.invars]
    opened = ClosedJaxpr(jaxpr.replace(constvars=[], invars=inputs, outvars=outputs, eqns=steps), [])
    with_rules = differentiable or _input.is_traced(traced.consts)
    program = _Program(_steps_of(opened, with_rules), jax.tree.structure(results), opened)
    with _input.kept_concrete():
        vectors = tuple(jax.device_put(np.array([*values.values()], kind)) for kind, values in scalars.items())
        arrays = tuple(
            array if isinstance(array, Array) else jax.device_put(np.array(array)) for array in traced.consts
        )
    return Staged(arrays, vectors, program)
