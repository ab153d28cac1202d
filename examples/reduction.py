"""The sum of an array of floats, written with the Builder. Run this file to check it on a GPU."""

import numpy as np

import subptx

THREADS, WARP, IN_FLIGHT = 256, 32, 4


def add_across_warp(k: subptx.Builder, total, lanes: int) -> None:
    """A macro: afterwards each group of so many lanes holds its sum in every lane."""
    other = k.register("other")
    while lanes := lanes // 2:
        k.SHFL.BFLY("PT", other, total, lanes, WARP - 1)
        k.FADD(total, total, other)


def build() -> subptx.Module:
    """block_sums(const float *x, float *sums, int n): each block adds up its share of x."""
    k = subptx.Builder("block_sums", threads=THREADS)
    x, sums, n = k.parameter("x", 8), k.parameter("sums", 8), k.parameter("n", 4)
    partial = k.shared(4 * THREADS // WARP)
    thread, block, first, step, end, total = map(
        k.register, ["thread", "block", "first", "step", "end", "total"]
    )
    base = k.register("base", 2)
    k.S2R(thread, "SR_TID.X")
    k.S2R(block, "SR_CTAID.X")
    k.LDC(step, "c[0x0][0xc]")  # gridDim.x
    k.LDC(end, n)
    k.LDC[64](base, x)
    k.IMAD(first, block, THREADS * IN_FLIGHT, "RZ")
    k.MOV(total, "RZ")

    # The whole block takes the same trips, so its warps never diverge.
    top, more = k.place(k.label("top")), k.predicate("more")
    with k.reorder():
        values = k.register("values", IN_FLIGHT)
        for number, value in enumerate(values):
            index, pointer, inside = k.register("index"), k.register("pointer", 2), k.predicate("inside")
            k.IADD3(index, first, number * THREADS, thread)
            k.ISETP.LT.U32.AND(inside, "PT", index, end, "PT")
            k.IMAD.WIDE.U32(pointer, index, 4, base)
            k.MOV(value, "RZ")
            k.LDG.E(value, [pointer], when=inside)
        k.IMAD(first, step, THREADS * IN_FLIGHT, first)
        k.ISETP.LT.U32.AND(more, "PT", first, end, "PT")
        for value in values:
            k.FADD(total, total, value)
    k.BRA(top, when=more)

    add_across_warp(k, total, WARP)
    slot, others = k.register("slot"), k.predicate("others")
    k.SHF.R.U32.HI(slot, "RZ", 5, thread)
    k.IMAD(slot, slot, 4, "RZ")
    k.STS([slot, partial], total)
    k.BAR.SYNC.DEFER_BLOCKING(0)
    k.LOP3.LUT(slot, thread, THREADS // WARP - 1, "RZ", 0xC0, "!PT")  # a & b
    k.IMAD(slot, slot, 4, "RZ")
    k.LDS(total, [slot, partial])
    add_across_warp(k, total, THREADS // WARP)

    k.ISETP.NE.AND(others, "PT", thread, "RZ", "PT")
    k.LDC[64](base, sums)
    k.IMAD.WIDE.U32(base, block, 4, base)
    k.STG.E([base], total, when=~others)
    k.EXIT()
    return k.build()


def main() -> None:
    x, blocks = np.random.default_rng(0).random(10_000_019, np.float32), 1056
    launch = subptx.Launch(grid=blocks, block=THREADS, arguments=[x, np.zeros(blocks, np.float32), len(x)])
    (result,) = subptx.run(launch, build(), seconds=0.1, outputs=True).kernels
    total = result.outputs["arg1"].sum(dtype=np.float64)
    np.testing.assert_allclose(total, x.sum(dtype=np.float64), rtol=1e-7)
    print(f"The sum is {total:,.1f}, as NumPy's is. {x.nbytes / result.seconds / 1e9:,.0f} GB/s")


if __name__ == "__main__":
    main()
