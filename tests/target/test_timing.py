"""The timing tables agree with their evidence, and the tools that gather that still work."""

import copy

import pytest

from subptx import toolkit
from subptx.module import Cubin
from subptx.target import target_for
from subptx.target.facts import facts_for
from subptx.target.tables import DATA
from subptx.verify.hazards import find_hazards
from tests.support.snippets import kernel
from tools.latency import fit, measure, mine
from tools.latency.evidence import MEASURED
from tools.latency.orders import COMPLETION, DELAY, FORWARDING, GAP, READING, REUSE
from tools.latency.probes import Probe, effects

ARCH, TABLE = "sm_90a", "sm_90"
ROWS = [line.split("\t") for line in MEASURED[TABLE].read_text().splitlines()[1:]]
needs_ptxas = pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")


def measurements(kind):
    found = [(effects(a), effects(b), max(map(int, least))) for each, a, b, *least in ROWS if each == kind]
    assert found
    return found


@pytest.mark.parametrize("name", fit.BASES)
def test_each_table_is_what_its_evidence_gives(name):
    assert (DATA / f"{name}.timing.toml").read_text() == fit.text_of(name, fit.fitted(name))


def test_a_distance_that_is_too_short_or_too_long_is_put_right():
    facts = copy.deepcopy(facts_for(ARCH, "timing"))
    facts["raw"]["R"]["fma"]["fma"], facts["war"]["UR"]["uniform"]["voteu"] = 9, 1
    mended = fit.fitted(TABLE, facts)
    assert len(mended.changes) == 2
    assert mended.facts == facts_for(ARCH, "timing")


@pytest.mark.parametrize(
    ("code", "padded"),
    [
        ("UMOV UR4, 0x1 | S4; IMAD R3, R1, UR4, RZ", True),
        # The stall is for the carry.
        ("IADD3 R2, P0, R0, R1, RZ | S1; UMOV UR4, 0x1 | S4; IMAD.X R3, R1, UR4, RZ, P0", False),
        # The stall is for whatever follows the label.
        ("UMOV UR4, 0x1 | S4; top:; IMAD R3, R1, UR4, RZ; @P0 BRA `(top)", False),
        # Another instruction fills the time.
        ("UMOV UR4, 0x1 | S1; MOV R5, R6 | S3; IMAD R3, R1, UR4, RZ", False),
    ],
)
def test_a_stall_shows_ptxass_rule_only_if_nothing_else_explains_it(code, padded):
    sighting = mine.sightings_of(kernel(code), target_for(ARCH).timing)["raw", "UR", "umov", "fma"]
    assert (sighting.distance, sighting.padded) == (4, padded)


def test_operations_of_one_queue_were_never_seen_out_of_order():
    read_queue = target_for(ARCH).timing.read_queue
    for first, second, least in measurements(COMPLETION):
        assert least == 1 or not first.traits.queue or first.traits.queue != second.traits.queue
    for first, second, least in measurements(READING):
        assert least == 1 or not read_queue(first) or read_queue(first) != read_queue(second)


def test_the_other_delays_cover_what_was_measured():
    timing = target_for(ARCH).timing
    assert {least for *_, least in measurements(DELAY)} == {timing.scoreboard_delay}
    assert all(least <= timing.gap(first, second) for first, second, least in measurements(GAP))
    assert max(least for *_, least in measurements(FORWARDING)) == timing.forwarding["dmma"]


def test_every_stale_read_that_the_hardware_made_is_reported():
    stale = [f"{first}; {second}" for kind, first, second, *seen in ROWS if kind == REUSE and "2" in seen]
    assert stale
    for text in stale:
        lines = (f"{line} | S11 B0{' W0' * effects(line).traits.variable}" for line in text.split("; "))
        assert "stale-reuse" in {finding.code for finding in find_hazards(kernel("; ".join(lines)))}, text


@needs_ptxas
def test_mining_a_chain_finds_ptxas_keeping_the_table():
    sightings = mine.mine(ARCH, TABLE, [], chains=1)
    assert sum(each.padded for each in sightings.values()) > 10
    assert [
        cell for cell, each in sightings.items() if each.distance < target_for(ARCH).timing.entry(cell)
    ] == []


def test_a_further_cubin_is_evidence(tmp_path):
    code = kernel("FADD R2, R0, R1 | S3; FMUL R3, R2, R2")
    (path := tmp_path / "further.cubin").write_bytes(Cubin.from_kernels([code]).to_bytes())
    assert mine.mine(ARCH, TABLE, [path], chains=0)["raw", "R", "fma", "fma"].distance == 3


@needs_ptxas
def test_a_probe_of_each_kind_can_be_built():
    for kind, (first, second) in {kind: pair for kind, *pair, _, _ in ROWS}.items():
        kernel = Cubin.from_bytes(measure.image_of(kind, Probe(first, second))).kernel("carrier")
        assert effects(first).opcode in {each.operation.opcode for each in kernel.instructions}
