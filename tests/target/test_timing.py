"""The timing table agrees with its evidence, and the tools that gather that still work."""

import copy

import pytest

from subptx import toolkit
from subptx.module import Cubin
from subptx.target import target_for
from subptx.target.facts import facts_for
from subptx.verify.hazards import find_hazards
from tests.support.snippets import kernel
from tools.corpus import ROOT
from tools.latency import fill, measure, mine
from tools.latency.orders import COMPLETION, DELAY, FORWARDING, GAP, READING, REUSE
from tools.latency.probes import Probe, effects

ARCH = "sm_90a"
MINED, MEASURED = (
    ROOT / "benchmarks" / "results" / name for name in ("ptxas_distances.tsv", "latencies.tsv")
)
ROWS = [line.split("\t") for line in MEASURED.read_text().splitlines()[1:]]
needs_ptxas = pytest.mark.skipif(not toolkit.locate("ptxas"), reason="needs the compile extra")


def measurements(kind):
    found = [(effects(a), effects(b), max(map(int, least))) for each, a, b, *least in ROWS if each == kind]
    assert found
    return found


def test_no_distance_is_below_the_hardwares_or_differs_from_ptxass():
    assert fill.fill(copy.deepcopy(facts_for(ARCH, "timing")), MINED, MEASURED) == []


def test_a_distance_that_is_too_short_or_too_long_is_put_right():
    facts = copy.deepcopy(facts_for(ARCH, "timing"))
    facts["raw"]["R"]["fma"]["fma"], facts["war"]["UR"]["uniform"]["voteu"] = 9, 1
    assert len(fill.fill(facts, MINED, MEASURED)) == 2
    assert facts == facts_for(ARCH, "timing")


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
    sightings = mine.mine(ARCH, [], chains=1)
    assert sum(each.padded for each in sightings.values()) > 10
    assert [
        cell for cell, each in sightings.items() if each.distance < target_for(ARCH).timing.entry(cell)
    ] == []


@needs_ptxas
def test_a_probe_of_each_kind_can_be_built():
    for kind, (first, second) in {kind: pair for kind, *pair, _, _ in ROWS}.items():
        kernel = Cubin.from_bytes(measure.image_of(kind, Probe(first, second))).kernel("carrier")
        assert effects(first).opcode in {each.operation.opcode for each in kernel.instructions}
