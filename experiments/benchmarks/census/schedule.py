"""What a program would launch on an NVIDIA H100, read from XLA's schedule with no GPU present.

XLA compiles for a description of the card, and dumps the steps that its runtime would take, which
it calls thunks. Nothing runs and nothing is autotuned, so a real card may choose other kernels for
products and convolutions. The dump's format is XLA's own, which is why the versions are pinned.
"""

import functools
import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies

_H100 = Path(__file__).with_name("h100.txtpb")
_STEP = re.compile(r"(?P<indent> *)(?:(?P<id>\d+): (?P<kind>k\w+)|(?:body|\w*branch\w*):)")
_NAME = re.compile(r'profile_annotation: "(.*)"\s+thunk_id: (\d+)')
_TRIPS = re.compile(r'%(\S+) = .* while\(.*"known_trip_count":\{(?:"n":"(\d+)")?')


@dataclass
class Thunk:
    """A step of the schedule.

    Attributes:
        kind: XLA's name for its kind, such as "kWhile".
        name: The instruction that it comes from.
        trips: The turns of a loop, if the compiler knows them.
        blocks: The steps inside it: a loop's condition and body, or a conditional's branches.
    """

    kind: str
    name: str = ""
    trips: int | None = None
    blocks: list[list["Thunk"]] = field(default_factory=lambda: [[]])


@functools.cache
def h100() -> Any:
    """A device that can be compiled for, and runs nothing."""
    # Unless the platform is named, JAX looks for a TPU over the network.
    card = _H100.read_text()
    topology = topologies.get_topology_desc(platform="cuda", target_config=card, topology="1x1x1")
    return topology.devices[0]


def on_h100(shapes: Any) -> Any:
    """Arguments with these shapes, for which a function is lowered for the card."""
    place = jax.sharding.make_single_device_sharding(h100())
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), shapes)


def schedule(lowered: jax.stages.Lowered) -> tuple[list[Thunk], int]:
    """A program's steps, and the bytes of its arguments, outputs and temporaries."""
    with tempfile.TemporaryDirectory() as folder:
        memory: Any = lowered.compile({"xla_dump_to": folder}).memory_analysis()
        thunks = _read(Path(folder))
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return thunks, held - memory.alias_size_in_bytes


def count(thunks: Iterable[Thunk], in_graph: bool = False) -> Counter[str]:
    """The `operations`, `submissions` and `waits` of some steps.

    An operation is a kernel, a copy or a library call. A submission is what the host enqueues,
    where a CUDA graph counts once. A wait is the host reading a predicate before it can go on.
    A conditional counts as its longest branch, and a loop of unknown length as one turn.
    """
    total: Counter[str] = Counter()
    for thunk in thunks:
        is_graph = thunk.kind == "kCommandBuffer"
        inside = [count(block, in_graph or is_graph) for block in thunk.blocks]
        if thunk.kind == "kConditional":
            total += max(inside, key=lambda branch: branch["operations"])
            total["waits"] += not in_graph
        elif thunk.kind == "kWhile" and thunk.trips is None:
            total += inside[0] + inside[1] + Counter(waits=int(not in_graph))
        elif thunk.kind == "kWhile":
            # The host counts the turns itself, whereas a graph computes the condition.
            turn = inside[0] + inside[1] if in_graph else inside[1]
            total += Counter({name: each * (thunk.trips or 0) for name, each in turn.items()})
        elif thunk.blocks[0]:
            total += inside[0] + Counter(submissions=int(is_graph and not in_graph))
        elif thunk.kind not in ("kAsyncDone", "kSequential"):  # These two launch nothing.
            total += Counter(operations=1, submissions=int(not in_graph))
    return total


def _read(dump: Path) -> list[Thunk]:
    """The steps in a dump, nested as they are indented."""

    def last(pattern: str) -> str:
        return max(dump.glob(pattern)).read_text()

    names = {number: name for name, number in _NAME.findall(last("*thunk_metadata.txt"))}
    trips = {name: int(n or 0) for name, n in _TRIPS.findall(last("*after_optimizations.txt"))}
    program = Thunk("kSequential")
    enclosing = [(-1, program)]
    # The schedule is dumped again once the graphs are formed, under a name that sorts later.
    for step in filter(None, map(_STEP.match, last("*thunk_sequence*.txt").splitlines())):
        depth = len(step["indent"])
        while enclosing[-1][0] >= depth:
            enclosing.pop()
        blocks = enclosing[-1][1].blocks
        if step["kind"] is None:
            blocks.append([])
            continue
        name = names.get(str(int(step["id"])), "")
        blocks[-1].append(Thunk(step["kind"], name, trips.get(name)))
        enclosing.append((depth, blocks[-1][-1]))
    return program.blocks[0]
