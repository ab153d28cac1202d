"""The time that a kernel's bytes need to come from device memory, guessed from the code alone."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from subptx.analysis.cfg import reach
from subptx.ir import Action, Address, Name
from subptx.model.accesses import SECTOR
from subptx.model.dataflow import Dataflow
from subptx.model.loops import Model
from subptx.model.transfers import transfer_of
from subptx.target.machine import WARP

BYTES_PER_CYCLE = 2.9  # for each sub-core: an H100's 3 TB/s, over 528 of them at 1.98 GHz
_TILED = 4  # a kernel that reads each byte so often from shared memory also shares it among blocks


def _fed_by(flow: Dataflow) -> dict[str | int, set[int]]:
    """The instructions that depend on each index of the block, and on each constant by its offset."""
    seeds: dict[str | int, list[int]] = defaultdict(list)
    for index, (operation, _, _) in enumerate(flow.program.instructions):
        for operand in operation.operands:
            if isinstance(operand, Name) and operand.text.startswith("SR_CTAID"):
                seeds[operand.text].append(index)
            elif isinstance(operand, Address) and operand.prefix == "c":
                seeds[operand.offset].append(index)
    return {name: reach(starts, flow.users.__getitem__) for name, starts in seeds.items()}


def _new_bytes(
    model: Model, flow: Dataflow, loop: int | None, fed: dict[str | int, set[int]]
) -> dict[int, float]:
    """For each access that differs in all blocks, the bytes of a warp that no earlier one has touched."""
    seen: dict[object, set[int]] = defaultdict(set)
    moved, runs = Counter[int](), Counter[int]()
    for visit in model.traced(loop)[0].visits:
        effects = model.program.effects[visit.index]
        transfer = transfer_of(effects)
        if transfer is None or not transfer.kind.startswith("global"):
            continue
        origins = frozenset(name for name in fed if not fed[name].isdisjoint(flow.address(visit.index)))
        if any(isinstance(name, str) and name not in origins for name in fed):
            continue
        warps = int((visit.passes >= 0).sum())
        runs[visit.index] += warps
        if visit.addresses is not None:
            sectors, known = set((visit.addresses // SECTOR).tolist()), seen[transfer.kind, origins]
            moved[visit.index] += SECTOR * len(sectors - known)
            known |= sectors
        elif effects.traits.action is Action.ASYNC_COPY:  # the trace has only its shared address
            moved[visit.index] += warps * WARP * transfer.bytes
    return {index: count / runs[index] for index, count in moved.items()}


def streaming_cycles(model: Model, flow: Dataflow, runs: Mapping[int | None, Mapping[int, float]]) -> float:
    """For instructions that run so often, by loop. Kernels that work on tiles are taken to live in the
    cache."""
    fed, effects = _fed_by(flow), model.program.effects
    streamed = shared = 0.0
    for loop, counts in runs.items():
        if any(effects[index].traits.is_matrix_product for index in counts):
            return 0.0
        new = _new_bytes(model, flow, loop, fed)
        for index, count in counts.items():
            streamed += count * new.get(index, 0)
            transfer = transfer_of(effects[index])
            shared += count * WARP * transfer.bytes if transfer and transfer.kind == "shared load" else 0
    blocks_differ = any(isinstance(name, str) for name in fed)
    return streamed / BYTES_PER_CYCLE if blocks_differ and shared <= _TILED * streamed else 0.0
