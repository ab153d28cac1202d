"""Each rule that gives warnings, on small kernels written as text."""

import pytest

from subptx.verify.races.static import find_warnings
from tests.support.snippets import kernel

LOAD, READ_ONLY = "LDG.E R4, desc[UR4][R2.64] | W0", "LDG.E.CONSTANT R4, desc[UR4][R2.64] | W0"
BAR = "BAR.SYNC.DEFER_BLOCKING 0x0"
LDS, STS = "LDS R4, [R0] | W0", "STS [R0], R1"
ARRIVE = "SYNCS.ARRIVE.TRANS64.A1T0 RZ, [R3+URZ], RZ"
BULK_IN, BULK_OUT = "UBLKCP.S.G [UR8], [UR4], UR6", "UBLKCP.G.S [UR4], [UR8], UR6"
WGMMA = "HGMMA.64x8x16.F32 R24, gdesc[UR8], RZ, !UPT, gsb0"
FENCE = "FENCE.VIEW.ASYNC.S"
COPY, COMMIT = "LDGSTS.E [R0], desc[UR4][R2.64]", "LDGDEPBAR | W0"
WAIT_0, WAIT_1 = "DEPBAR.LE SB0, 0x0", "DEPBAR.LE SB0, 0x1"
AGAIN = "@P0 BRA `(top)"


def codes(lines):
    return [warning.code for warning in find_warnings(kernel("; ".join(lines)))]


@pytest.mark.parametrize(
    ("lines", "count"),
    [
        ([LOAD, "ACQBULK"], 1),
        ([LOAD, LOAD, "ACQBULK", LOAD], 2),
        ([READ_ONLY, BAR, "ACQBULK"], 1),
        ([LOAD, BAR, LOAD, "ACQBULK"], 1),
        (["@P0 BRA `(on)", "ACQBULK", "on:", LOAD, "ACQBULK"], 1),
        ([LOAD], 0),
        (["top:", "ACQBULK", READ_ONLY, AGAIN], 0),
        (["@P0 BRA `(on)", "ACQBULK", "on:", BAR, READ_ONLY], 0),
        ([BULK_IN, "ACQBULK"], 0),
    ],
)
def test_loads_before_the_wait_for_the_previous_kernel(lines, count):
    assert codes(lines) == ["load-before-grid-wait"] * count


@pytest.mark.parametrize(
    ("lines", "count"),
    [
        ([BULK_IN, LDS, ARRIVE], 1),
        ([BULK_IN, "top:", ARRIVE, LDS, AGAIN], 1),
        ([BULK_IN, LDS, f"{ARRIVE} | B1"], 1),
        ([BULK_IN, LDS, f"{ARRIVE} | B0"], 0),
        ([BULK_IN, LDS, "LDS R5, [R0] | W1", f"{ARRIVE} | B1"], 0),
        ([BULK_IN, LDS, FENCE, ARRIVE], 0),
        ([BULK_IN, LDS, BAR, ARRIVE], 0),
        ([BULK_IN, "@!PT LDS RZ, [RZ]", ARRIVE], 0),
        ([BULK_IN, LDS, "SYNCS.ARRIVE.TRANS64.RED.A0TR RZ, [R3+URZ], R1"], 0),
        ([LDS, ARRIVE], 0),
    ],
)
def test_arrivals_while_a_load_is_in_flight(lines, count):
    assert codes(lines) == ["early-arrival"] * count


@pytest.mark.parametrize(
    ("lines", "count"),
    [
        ([STS, BAR, BULK_OUT], 1),
        ([STS, BAR, LDS, BULK_OUT], 1),
        ([STS, BAR, WGMMA, WGMMA], 1),
        ([FENCE, STS, WGMMA], 1),
        ([STS, "FENCE.VIEW.ASYNC.G", BULK_OUT], 1),
        ([STS, "@P0 BRA `(on)", FENCE, "on:", BULK_OUT], 1),
        (["top:", WGMMA, STS, AGAIN], 1),
        ([STS, FENCE, BAR, BULK_OUT], 0),
        ([STS, BAR, LDS, WGMMA], 0),
        ([STS, BULK_IN], 0),
        ([ARRIVE, WGMMA], 0),
        ([COPY, COMMIT, WAIT_0, BAR, WGMMA], 0),
    ],
)
def test_stores_with_no_proxy_fence(lines, count):
    assert codes(lines) == ["unfenced-store"] * count


@pytest.mark.parametrize(
    ("lines", "count"),
    [
        ([COPY, COPY, COMMIT, BAR], 1),
        ([COPY, STS], 1),
        ([COPY, WAIT_0], 1),
        ([COPY, COMMIT, WAIT_1], 1),
        (["top:", COPY, COMMIT, WAIT_1, AGAIN, STS], 1),
        ([COPY, COMMIT, WAIT_0], 0),
        ([COPY, COMMIT, COMMIT, WAIT_1], 0),
        ([COPY, "ARRIVES.LDGSTSBAR.64.TRANSCNT [UR4]"], 0),
        (["top:", COPY, COMMIT, WAIT_1, AGAIN], 0),
        (["top:", COPY, COMMIT, WAIT_1, STS, AGAIN], 0),
        (["top:", COPY, COMMIT, WAIT_1, AGAIN, WAIT_0, STS], 0),
        (["top:", f"@P1 {COPY}", COMMIT, WAIT_1, AGAIN, STS], 0),
        (["top:", "@P1 BRA `(on)", COPY, "on:", COMMIT, WAIT_1, AGAIN, STS], 0),
        ([COPY, COMMIT, "@P1 BRA `(end)", "top:", WAIT_0, AGAIN, "end:", STS], 0),
    ],
)
def test_copies_that_nothing_awaits(lines, count):
    assert codes(lines) == ["unawaited-copy"] * count
