"""The roles of a warp-specialised kernel: groups of warps that run different code."""

from collections import defaultdict
from typing import NamedTuple

from subptx.analysis.cfg import Program
from subptx.ir import Action, File, Imm
from subptx.model.loops import Model
from subptx.model.occupancy import warps_of
from subptx.model.survey import Survey, indices_of

_COPIES = (Action.ASYNC_COPY, Action.BULK_COPY, Action.TENSOR_COPY)


class Role(NamedTuple):
    """The code that only some of a block's warps run."""

    name: str
    budget: int | None  # the registers that setmaxnreg gives each thread
    warps: int
    indices: frozenset[int]
    loop: int | None  # its main loop, by its number in Program.loops


def budgets_of(program: Program) -> dict[int, int]:
    """By block, the registers that setmaxnreg has left, where all ways to the block agree."""
    resizes = {
        block: operand.value
        for block in program.reachable
        for index in range(*program.blocks[block])
        if program.effects[index].traits.action is Action.RESIZE_REGISTERS
        for operand in program.instructions[index].operation.operands
        if isinstance(operand, Imm)
    }
    if not resizes:
        return {}

    def through(block: int, before: frozenset[int]) -> frozenset[int]:
        return frozenset([resizes[block]]) if block in resizes else before

    entries = program.propagate(frozenset([0]), through, frozenset.union)
    after = {block: through(block, before) for block, before in entries.items()}
    return {block: max(budgets) for block, budgets in after.items() if len(budgets) == 1 and max(budgets)}


def roles_of(survey: Survey) -> list[Role]:
    """They are told apart by their budgets, or else by the warps that run each outermost loop."""
    model, program = survey.model, survey.model.program
    groups: dict[int | frozenset[int], set[int]] = defaultdict(set)
    for block, budget in budgets_of(program).items():
        groups[budget].add(block)
    if not groups:
        outermost = [loop for loop in survey.working if survey.parent(loop) is None]
        warps = {loop: _warps(model, loop) for loop in outermost}
        for loop in outermost:
            groups[warps[loop]] |= program.loops[loop]
        distinct = set(warps.values())
        if len(distinct) < 2 or sum(map(len, distinct)) > len(frozenset().union(*distinct)):
            return []
    roles = [_role(survey, key, blocks) for key, blocks in groups.items()]
    roles.sort(key=lambda role: (-(role.budget or 0), -len(role.indices)))
    names = [role.name for role in roles]
    return [
        role._replace(name=f"{role.name} {number}")
        if role.name == "role" or names.count(role.name) > 1
        else role
        for number, role in enumerate(roles, 1)
    ]


def _warps(model: Model, loop: int) -> frozenset[int]:
    return frozenset((model.traced(loop)[2].max(axis=0) >= 0).nonzero()[0].tolist())


def _role(survey: Survey, key: int | frozenset[int], blocks: set[int]) -> Role:
    model, program = survey.model, survey.model.program
    indices = frozenset(indices_of(program, blocks))
    traits = [program.effects[index].traits for index in indices]
    name = "role"
    if any(each.is_matrix_product for each in traits):
        name = "consumer"
    elif any(each.action in _COPIES and not each.from_shared for each in traits):
        name = "producer"
    loop = survey.heaviest(loop for loop in survey.working if program.loops[loop] <= blocks)
    if not isinstance(key, int):
        return Role(name, None, len(key), indices, loop)
    resizes = {i for i in indices if program.effects[i].traits.action is Action.RESIZE_REGISTERS}
    seen = (visit.passes >= 0 for visit in model.traced(None)[0].visits if visit.index in resizes)
    warps = {warp for present in seen for warp in present.nonzero()[0].tolist()}
    return Role(name, key, len(warps) or (0 if loop is None else len(_warps(model, loop))), indices, loop)


def most_registers(model: Model, roles: list[Role], role: Role) -> int | None:
    """The budget that the other roles leave to one. None if their warps are not known."""
    machine, total = model.program.target.machine, warps_of(model.threads)
    if not role.warps or sum(each.warps for each in roles) > total:
        return None
    own = model.program.kernel.registers
    spare = sum((own - (each.budget or own)) * each.warps for each in roles if each is not role)
    return (
        min(own + spare // role.warps, machine.files[File.R] + 1)
        // machine.register_step
        * machine.register_step
    )
