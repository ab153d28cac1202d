"""The kernel that finishes a product whose k was cut into slices. It adds them in a fixed order.

It takes the same parameters as the others: A holds the slices' results, with k counting them.
"""

from subptx.api.module import Module
from subptx.blas.tiles import SUM_COLUMNS, SUM_ROWS
from subptx.blas.writer import Writer

IN_FLIGHT = 16  # loads


def sum_of_slices(name: str) -> Module:
    w = Writer(name, SUM_ROWS * SUM_COLUMNS)
    batch, first_row, first_column = w.tile_of_block(SUM_ROWS, SUM_COLUMNS)
    row, column = w.split(w.thread, SUM_COLUMNS)
    row, column = w.plus(row, first_row), w.plus(column, first_column)
    inside = w.holds(column, "LT", w.argument("n"), w.holds(row, "LT", w.argument("m")))
    (source,) = w.addresses(w.element(w.batch_start("a", batch), column), [row], w.argument("a_across"))
    starts = [w.batch_start(each, batch) for each in "cd"]

    total, left, values = w.register("total"), w.register("left"), w.register("values", IN_FLIGHT)
    offset, stride = w.uniform("offset", 2), w.argument("a_along")
    w.MOV(total, "RZ")
    w.MOV(left, w.argument("k"))
    for half in offset:
        w.UMOV(half, "URZ")
    w.await_earlier_kernels()
    w.admit_next_kernel()
    top = w.place(w.label("slices"))
    for at in range(0, IN_FLIGHT, 2):
        w.CS2R(values[at : at + 2], "SRZ")
    for number, value in enumerate(values):
        w.LDG.E(value, [source, offset], when=w.holds(left, "GT", number, inside))
        w.UIADD3[64](offset, offset, stride, "URZ")
    w.IADD3(left, left, -IN_FLIGHT, "RZ")
    for value in values:
        w.FADD(total, total, value)
    w.BRA(top, when=w.holds(left, "GT", 0))
    w.finish(total, starts, row, column, inside)
    w.EXIT()
    return w.build()
