"""The passes in SSA form on kernels written as text, and the lines around a loop's body."""

from subptx.analysis.cfg import Program
from subptx.model.occupancy import register_budget
from subptx.model.speed import speed_for
from subptx.opt.settle import settle
from subptx.opt.simplify import lowered, simplified
from subptx.opt.task import Task

START = """ULDC.64 UR4, c[0x0][0x208]
LDC.64 R10, c[0x0][0x210]
LDS R2, [RZ]
LDS R3, [RZ+0x4]
ISETP.NE.AND P1, PT, R3, RZ, PT
MOV R0, RZ
top:"""
END = "STS [R3], R0\nLDS R2, [R0]\nISETP.NE.AND P0, PT, R2, RZ, PT\n@P0 BRA `(top)\nEXIT"


def task_of(kernel, **fields):
    return Task(speed_for(kernel.arch), 8, register_budget(kernel, None), kernel, **fields)


def builds(kernel, **fields):
    task = task_of(kernel, **fields)
    return [settle(each, task) for each in lowered(simplified(Program(kernel), task), task)]
