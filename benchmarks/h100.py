"""Compile a function for an H100 on a machine with no GPU, and count what the program would do.

This runs XLA's real GPU compiler, so it needs `jax[cuda13]`. A program that cannot compile for the card fails here.
Nothing is run: the counts guide a design, and are not timings.
"""

import math
import re
from typing import NamedTuple

import jax
from jax.experimental import topologies

# The figures of the 80 GB card, in the form of XLA's GpuTargetConfigProto.
CARD = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048 core_count: 132 fpus_per_core: 128
  shared_memory_per_block: 49152 shared_memory_per_core: 233472 shared_memory_per_block_optin: 232448
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84929347584 clock_rate_ghz: 1.98
  cuda_compute_capability { major: 9 }
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 7 } runtime_version { major: 13 minor: 0 patch: 0 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""
# These instructions only name or arrange buffers.
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier", "add-dependency"}


class Instruction(NamedTuple):
    name: str
    shape: str
    operation: str
    rest: str  # The operands and the attributes.


class Launch(NamedTuple):
    instruction: Instruction
    bytes: int  # Of its whole operands and results, which is too many where it reads only a slice.


class Census(NamedTuple):
    """An open loop has no known length, so each pass waits for the host. It counts as one pass, and a branch as its
    dearest side."""

    launches: list[Launch]
    open_loops: int

    @property
    def bytes(self):
        return sum(launch.bytes for launch in self.launches)


def card():
    return topologies.get_topology_desc("h100", platform="cuda", target_config=CARD, topology="1x1x1").devices[0]


def compiled(function, *arguments):
    there = jax.NamedSharding(jax.sharding.Mesh([card()], ("card",)), jax.P())
    shapes = jax.eval_shape(lambda *given: given, *arguments)
    placed = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=there), shapes)
    return jax.jit(function).lower(*placed).compile()


def size(shape):
    arrays = re.findall(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shape)
    return sum(max(int(bits or 8) // 8, 1) * math.prod(map(int, re.findall(r"\d+", axes))) for bits, axes in arrays)


def computations(text):
    """The instructions of each computation in a compiled program's text. The first to run is called "entry"."""
    found = {}
    for line in text.splitlines():
        if head := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
            instructions = found["entry" if head[1] else head[2]] = []
        elif step := re.match(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*)", line):
            instructions.append(Instruction(*step.groups()))
    return found


def census(text, without=None):
    """`without` is the name of a `jax.named_scope` whose branches are taken not to run."""
    bodies = computations(text)

    def called(field, instruction):
        listed = " ".join(re.findall(field + r"=(\{.*?\}|\S+)", instruction.rest))
        return max(map(of_body, re.findall(r"%([\w.-]+)", listed)), key=lambda part: len(part.launches))

    def of_instruction(step, sizes):
        if step.operation == "while" and (passes := re.search(r'known_trip_count":\{"n":"(\d+)"', step.rest)):
            return [called("body", step)] * int(passes[1])
        if step.operation == "while":
            return [called("body", step), called("condition", step), Census([], 1)]
        if step.operation == "conditional" and without and re.search(rf'op_name="[^"]*{without}', step.rest):
            return []
        if step.operation in ("conditional", "call"):
            return [called("to_apply" if step.operation == "call" else "_computations?", step)]
        operands = re.findall(r"%([\w.-]+)", step.rest.split(")")[0])
        return [Census([Launch(step, sum(sizes.get(name, 0) for name in [step.name, *operands]))], 0)]

    def of_body(name):
        sizes = {step.name: size(step.shape) for step in bodies[name]}
        parts = [part for step in bodies[name] if step.operation not in FREE for part in of_instruction(step, sizes)]
        return Census([launch for part in parts for launch in part.launches], sum(part.open_loops for part in parts))

    return of_body("entry")
