"""The kernel that finishes a product whose k was cut into slices. It adds them in a fixed order.

It takes the same parameters as the others: A holds the slices' results, with k counting them.
"""

from subptx.api.module import Module
from subptx.blas.tiles import SUM_COLUMNS, SUM_ROWS
from subptx.blas.writer import Writer

IN_FLIGHT = 6  # loads; each takes a predicate


def sum_of_slices(name: str) -> Module:
    w = Writer(name, SUM_ROWS * SUM_COLUMNS)
    batch, first_row, first_column = w.tile_of_block(SUM_ROWS, SUM_COLUMNS)
    row, column = w.split(w.thread, SUM_COLUMNS)
    row, column = w.plus(row, first_row), w.plus(column, first_column)
    w.EXIT(when=~w.holds(column, "LT", w.argument("n"), w.holds(row, "LT", w.argument("m"))))
    pointers = []
    for array, row_stride in (("a", "a_across"), ("c", "c_row")):
        matrix = w.uniform_address(w.argument(array), batch, w.argument(f"{array}_batch"))
        pointers += w.addresses(w.element(matrix, column), [row], w.argument(row_stride))
    source, target = pointers

    total, left, values = w.register("total"), w.register("left"), w.register("values", IN_FLIGHT)
    offset, stride = w.uniform("offset", 2), w.argument("a_along")
    w.MOV(total, "RZ")
    w.MOV(left, w.argument("k"))
    for half in offset:
        w.UMOV(half, "URZ")
    top = w.place(w.label("slices"))
    present = [w.holds(left, "GT", number) for number in range(IN_FLIGHT)]
    for value, when in zip(values, present, strict=True):
        w.LDG.E(value, [source, offset], when=when)
        w.UIADD3[64](offset, offset, stride, "URZ")
    w.IADD3(left, left, -IN_FLIGHT, "RZ")
    for value, when in zip(values, present, strict=True):
        w.FADD(total, total, value, when=when)
    w.BRA(top, when=w.holds(left, "GT", 0))

    beta, reads, old = w.argument("beta"), w.predicate("reads"), values[0]
    w.FSETP.NEU.AND(reads, "PT", "RZ", beta, "PT")
    w.FMUL(total, total, w.argument("alpha"))
    w.LDG.E(old, [target], when=reads)
    w.FFMA(total, old, beta, total, when=reads)
    w.STG.E([target], total)
    w.EXIT()
    return w.build()
