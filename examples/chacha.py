"""ChaCha20's block function with the Builder. Run this file to check it on a GPU and race it with chacha.cu.

Hopper runs integer additions, logic and shifts in one pipe that takes an instruction every other cycle, and
integer multiplications in another. So every addition here is a multiplication by 1.
"""

from pathlib import Path

import numpy as np

import subptx

THREADS, ROUNDS = 256, 20
XOR = 0x3C  # the truth table with which LOP3 gives a ^ b


def mixes():
    """The rounds as steps of `x[total] += x[addend]; x[mixed] = rotate(x[mixed] ^ x[total], rotation)`."""
    for number in range(ROUNDS):
        quarters = [[4 * row + (i + row * (number % 2)) % 4 for row in range(4)] for i in range(4)]
        for total, addend, mixed, rotation in ((0, 1, 3, 16), (2, 3, 1, 12), (0, 1, 3, 8), (2, 3, 1, 7)):
            yield from ((quarter[total], quarter[addend], quarter[mixed], rotation) for quarter in quarters)


def reference(states: np.ndarray, times: int) -> np.ndarray:
    for _ in range(times):
        x = states.T.copy()
        for total, addend, mixed, rotation in mixes():
            x[total] += x[addend]
            x[mixed] ^= x[total]
            x[mixed] = x[mixed] << rotation | x[mixed] >> 32 - rotation
        states = states + x.T
    return states


def build() -> subptx.Module:
    """chacha(uint4 *states, int times)."""
    k = subptx.Builder("chacha", threads=THREADS)
    states, times = k.parameter("states", 8), k.parameter("times", 4)
    thread, block, left, own = (
        k.register("thread"),
        k.register("block"),
        k.register("left"),
        k.register("own", 2),
    )
    state, more = k.register("state", 16), k.predicate("more")
    k.S2R(thread, "SR_TID.X")
    k.S2R(block, "SR_CTAID.X")
    k.LDC[64](own, states)
    k.LDC(left, times)
    k.IMAD(thread, block, THREADS, thread)
    k.IMAD.WIDE.U32(own, thread, 64, own)
    for i in range(0, 16, 4):
        k.LDG.E[128](state[i : i + 4], [own, 4 * i])

    top = k.place(k.label("top"))
    with k.reorder():
        x = list(state)  # which register holds each word at present
        for total, addend, mixed, rotation in mixes():
            new_total, new_mixed = k.register("total"), k.register("mixed")
            k.IMAD(new_total, x[addend], 1, x[total])
            k.LOP3.LUT(new_mixed, x[mixed], new_total, "RZ", XOR, "!PT")
            k.SHF.L.W.U32.HI(new_mixed, new_mixed, rotation, new_mixed)
            x[total], x[mixed] = new_total, new_mixed
        for word, result in zip(state, x, strict=True):
            k.IMAD(word, result, 1, word)
        k.IADD3(left, left, -1, "RZ")
        k.ISETP.GT.AND(more, "PT", left, 0, "PT")
    k.BRA(top, when=more)
    for i in range(0, 16, 4):
        k.STG.E[128]([own, 4 * i], state[i : i + 4])
    k.EXIT()
    return k.build()


def main() -> None:
    blocks, times = 132 * 40, 32
    states = np.random.default_rng(0).integers(0, 1 << 32, (blocks * THREADS, 16), np.uint32)
    launch = subptx.Launch(grid=blocks, block=THREADS, arguments=[states, times])
    run = subptx.run(launch, Path(__file__).with_suffix(".cu"), build(), outputs=True)
    assert run.identical
    np.testing.assert_array_equal(run.kernels[1].outputs["arg0"][::997], reference(states[::997], times))
    print(f"Both agree with NumPy. Measured on {run.gpu}, with a noise of {run.noise:.2%}:")
    for name, kernel in zip(("CUDA C++", "Builder"), run.kernels, strict=True):
        print(f"{name:9} {states.nbytes * times / kernel.seconds / 1e9:,.0f} GB/s  {kernel.speedup:.3f}x")


if __name__ == "__main__":
    main()
