"""Remedies for whatever limits a kernel, where its code has no particular fault."""

from collections.abc import Callable, Iterator

from subptx.ir import Action, Space
from subptx.model.accesses import moves_global_data
from subptx.model.findings.scene import Finding, Scene, counted
from subptx.model.occupancy import occupancy_of, warps_of
from subptx.model.records import CycleCause
from subptx.model.what_if import WhatIf, as_cached

BUSY_UNIT = "busy-unit"
_NOTICEABLE = 0.1  # of the time, for a kind of waiting
_NO_PORTS = dict.fromkeys(("sources", "even_reads", "odd_reads"), 0)
_LEAST_KEPT = 0.7  # of a kernel's registers; with fewer it would surely spill
TENSOR_CORES = ("tensor", "wgmma")
_WIDER_WGMMA = "use fewer and wider wgmmas, or take A from registers, so that less is read for each product"
_LESS_WORK = {
    "issue": "do this work in fewer instructions: wider accesses, packed types, results that are reused",
    "fp64": "use single precision where that is enough",
    "xu": "take fewer special functions: share a reciprocal, or use a polynomial for some",
    "alu": "do less integer and logic work: 32-bit indices, constant divisors, pointers that step",
    "imad": "do fewer integer multiplications: 32-bit indices, constant divisors, pointers that step",
    "fp32": "do less arithmetic, or move it to half2 or the tensor cores",
    "lsu": "make fewer and wider accesses, or keep reused values in registers",
    "data-path": "read less from shared memory and L1: keep reused values in registers",
}


def remedies(scene: Scene) -> Iterator[Finding]:
    """Those that suit its bound, and the waits that take a noticeable part of its time."""
    for remedy in (_register_banks, _exposed_loads, _more_warps, _chains, _tensor_cores):
        yield from remedy(scene)


def _lost(scene: Scene, *causes: CycleCause) -> tuple[float, list[int]]:
    """The share of the time that goes to some causes, and the instructions of the line that loses most."""
    lost = {index: sum(row.get(c, 0) for c in causes) for index, row in scene.simulation.blame.items()}
    lines = scene.by_line(index for index in lost if lost[index])
    worst = max(lines, key=lambda line: sum(map(lost.__getitem__, line)), default=[])
    return sum(lost.values()) / scene.simulation.cycles, worst


def _register_banks(scene: Scene) -> Iterator[Finding]:
    share, worst = _lost(scene, CycleCause.READ_PORTS)
    if share >= _NOTICEABLE / 2:
        yield scene.finding(
            "register-banks",
            f"{share:.0%} of the cycles are lost to operands that clash in the register banks",
            "run `subptx optimize`, which renames registers and sets reuse flags",
            worst,
            WhatIf(fields=dict.fromkeys(scene.simulation.runs, _NO_PORTS)),
        )


def _exposed_loads(scene: Scene) -> Iterator[Finding]:
    share, worst = _lost(scene, CycleCause.GLOBAL_LATENCY)
    if share >= _NOTICEABLE:
        loads = [i for i in scene.simulation.runs if moves_global_data(scene.program.effects[i])]
        yield scene.finding(
            "exposed-loads",
            f"{share:.0%} of the cycles go to waiting for global memory",
            "keep more loads in flight: more elements for each thread, __restrict__, or loading a trip "
            "ahead; `subptx tune` tries these",
            worst,
            WhatIf(fields=dict.fromkeys(loads, as_cached(scene.model.profile))),
        )


def _more_warps(scene: Scene) -> Iterator[Finding]:
    model, kernel = scene.model, scene.program.kernel
    room = occupancy_of(kernel, model.threads, model.setting.dynamic_shared or 0)
    waits = scene.simulation.floor < (1 - _NOTICEABLE) * scene.simulation.cycles
    if not waits or model.blocks < room.blocks or any(role.budget for role in scene.roles):
        return
    message = (
        f"only {room.warps} of {room.max_warps} warps fit on an SM, because of {' and '.join(room.limiters)}"
    )
    if room.registers_to_drop and room.next_warps:
        if (left := kernel.registers - room.registers_to_drop) >= _LEAST_KEPT * kernel.registers:
            blocks = room.next_warps // warps_of(model.threads)
            advice = f"__launch_bounds__({model.threads}, {blocks}), if it fits in {left} registers"
            yield scene.finding("occupancy", message, advice, [], WhatIf(blocks=blocks))
    elif room.limiters == ("shared memory",):
        machine = scene.program.target.machine
        size = machine.shared_bytes // (room.blocks + 1) - machine.shared_overhead
        advice = (
            f"with at most {size // machine.shared_step * machine.shared_step:,} bytes, another block fits"
        )
        yield scene.finding("occupancy", message, advice, [], WhatIf(blocks=room.blocks + 1))
    elif room.limiters == ("blocks",):
        most = scene.program.target.machine.max_warps // warps_of(model.threads)
        advice = f"launch larger blocks than {model.threads} threads"
        yield scene.finding("occupancy", message, advice, [], WhatIf(blocks=min(2 * room.blocks, most)))


def _chains(scene: Scene) -> Iterator[Finding]:
    if scene.bound not in ("latency", "barrier", "instruction-fetch"):
        return
    on_chip = CycleCause.ARITHMETIC_LATENCY, CycleCause.UNIT_LATENCY, CycleCause.SHARED_LATENCY
    kinds = [
        (
            on_chip,
            "waiting for earlier results",
            "give each thread independent work: several sums or elements",
        ),
        ((CycleCause.WGMMA,), "waiting for wgmma", "start the next group before waiting, or add a warpgroup"),
        (
            (CycleCause.BARRIER,),
            "waiting at barriers",
            "do more between barriers, and spread it over all warps",
        ),
        ((CycleCause.BRANCH,), "taken branches", "unroll the loop"),
        ((CycleCause.FETCH,), "fetching instructions", "unroll less, so that the loop fits the cache"),
    ]
    causes, what, advice = max(kinds, key=lambda kind: _lost(scene, *kind[0])[0])
    share, worst = _lost(scene, *causes)
    simulation = scene.simulation
    fastest = max(simulation.floor, (1 - share) * simulation.cycles)
    change = WhatIf(time=fastest / simulation.cycles)
    yield scene.finding(scene.bound, f"{share:.0%} of the cycles go to {what}", advice, worst, change)


def _tensor_cores(scene: Scene) -> Iterator[Finding]:
    if scene.bound in TENSOR_CORES:
        simulation, products = scene.simulation, scene.having(lambda traits: traits.is_matrix_product)
        yield scene.finding(
            "tensor-cores",
            f"the tensor cores are busy for {min(simulation.floor / simulation.cycles, 1):.0%} of the time",
            "overlap the rest with the products; past that, only narrower types or sparsity are faster",
            products,
            WhatIf(time=simulation.floor / simulation.cycles),
        )


def less_work(scene: Scene) -> Iterator[Finding]:
    """Halving the costliest line's work for the busiest resource. That takes another algorithm."""
    if scene.bound in _LESS_WORK:
        users = list(filter(_uses(scene), sorted(scene.simulation.runs)))
        for line in scene.by_line(users)[:1]:
            where = "this line has" if scene.origins.line(line[0]) else "it has"
            is_wgmma = any(scene.traits(index).action is Action.WGMMA for index in line)
            advice = _WIDER_WGMMA if is_wgmma and scene.bound == "data-path" else _LESS_WORK[scene.bound]
            unit = "" if scene.bound == "issue" else f" for {scene.bound}"
            yield scene.finding(
                BUSY_UNIT,
                f"{where} {counted(len(line), 'instruction')}{unit}",
                f"{advice}; the gain is for half as many",
                line,
                WhatIf(without=line[::2]),
            )


def _uses(scene: Scene) -> Callable[[int], bool]:
    def test(index: int) -> bool:
        effects = scene.program.effects[index]
        cost = scene.model.profile.cost_of(effects)
        if effects.traits.synchronizes or effects.traits.loads(Space.CONSTANT):
            return False
        return scene.bound in ("issue", cost.pipe) or (scene.bound == "data-path" and bool(cost.data_path))

    return test
