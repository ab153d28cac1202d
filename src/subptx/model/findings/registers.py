"""Values that lie in local memory, and the room that there is for more registers."""

from collections.abc import Iterator

from subptx.ir import Action, File, Space
from subptx.model.findings.scene import Finding, Scene, counted
from subptx.model.loops import Model
from subptx.model.occupancy import resident_warps, warps_of
from subptx.model.roles import Role, most_registers
from subptx.model.spills import local_accesses
from subptx.model.what_if import WhatIf

_FEWER = "keep fewer values live: a smaller tile for each thread, or less unrolling"
_NEAR = 8  # registers


def role_of(roles: list[Role], index: int) -> Role | None:
    """The role with a setmaxnreg budget that an instruction belongs to."""
    return next((role for role in roles if role.budget and index in role.indices), None)


def is_short_of_registers(scene: Scene, index: int) -> bool:
    """Whether ptxas had little room left, in the code around an instruction."""
    kernel, machine = scene.program.kernel, scene.program.target.machine
    if role := role_of(scene.roles, index):
        accesses = (each for at in role.indices for each in scene.program.effects[at].accesses)
        used = max((each.number + each.width for each in accesses if each.file is File.R), default=0)
        return used + _NEAR > (role.budget or 0)
    caps = (machine.files[File.R], kernel.max_registers, machine.registers_for(kernel.max_threads or 1))
    return kernel.registers + _NEAR > min(filter(None, caps))


def spill_advice(model: Model, roles: list[Role], index: int) -> str:
    """What can be done about a spill. It names no cap that cannot rise."""
    kernel, machine = model.program.kernel, model.program.target.machine
    if role := role_of(roles, index):
        if (most := most_registers(model, roles, role) or 0) > (role.budget or 0):
            return (
                f"raise this role's setmaxnreg from {role.budget} to {most}, which the other roles leave free"
            )
        return f"setmaxnreg gives this role {role.budget} registers, and no more are free; {_FEWER}"
    if kernel.registers >= machine.files[File.R]:
        return f"a thread can have no more than its {kernel.registers} registers; {_FEWER}"
    if kernel.registers >= machine.registers_for(model.threads):
        limit = f"blocks of {model.threads} threads leave {kernel.registers} registers"
        return f"{limit}; use smaller ones, or {_FEWER}"
    return f"allow more than {kernel.registers} registers (__launch_bounds__, -maxrregcount), or {_FEWER}"


def spills(scene: Scene) -> Iterator[Finding]:
    """Only those in the code that takes the time."""
    model, kernel = scene.model, scene.program.kernel
    spilled = [index for index in local_accesses(scene.program).spills if index in scene.simulation.runs]
    if not spilled:
        return
    loads = sum(scene.traits(index).action is Action.LOAD for index in spilled)
    role = role_of(scene.roles, worst := max(spilled, key=scene.cycles))
    message = f"registers spill: {counted(len(spilled) - loads, 'store')} and {counted(loads, 'load')}"
    blocks = None
    if role:
        message += f", since the role's setmaxnreg budget is {role.budget}"
    else:  # more registers may cost warps
        wanted = min(kernel.registers + kernel.local_bytes // 4, model.program.target.machine.files[File.R])
        warps = resident_warps(kernel, wanted, model.threads, model.setting.dynamic_shared or 0)
        blocks = min(max(warps // warps_of(model.threads), 1), model.blocks)
    advice = spill_advice(model, scene.roles, worst)
    yield scene.finding("spill", message, advice, spilled, WhatIf(without=spilled, blocks=blocks))


def local_arrays(scene: Scene) -> Iterator[Finding]:
    """Arrays that cannot lie in registers, since they are indexed by a variable."""
    spilled, indexed = local_accesses(scene.program)
    if not scene.simulation.runs.keys().isdisjoint(indexed):
        own = [
            index
            for index in scene.having(lambda traits: traits.accesses(Space.LOCAL))
            if index not in spilled
        ]
        yield scene.finding(
            "local-array",
            f"{counted(len(own), 'access', 'accesses')} to an array in local memory",
            "index it with constants only, by unrolling; or, if all threads share it, make it static const",
            own,
            WhatIf(without=own),
        )
