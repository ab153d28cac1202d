"""The pages of `explain` and `diff` in Chromium, opened from local files."""

import shutil
from dataclasses import replace

import pytest

import subptx
from subptx.ir import Instruction
from subptx.module import Cubin
from subptx.report.diff import write_diff_page
from subptx.report.explain_page import write_explain_page
from tests.support.paths import CUBINS, TESTS
from tools.corpus import ROOT

pytestmark = pytest.mark.browser
MARKUP = "<img src=x onerror=\"document.title='run'\"></script>[bold]{{7*7}}&amp;"
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WIDTHS = (1280, 1366)
CUT_OFF = """query => [...document.querySelectorAll(query)].filter(node => {
  const box = node.getBoundingClientRect();
  const frame = node.closest(".listing, .summary").getBoundingClientRect();
  return box.width && (node.scrollWidth > box.width + 1 || box.right > Math.min(frame.right, innerWidth) + 1);
}).map(node => node.textContent)"""
LINES = """node => {
  const range = new Range;
  range.selectNodeContents(node);
  return range.getClientRects().length;
}"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a file. A test fails if its page throws, or asks for anything but that file."""
    context, troubles = browser.new_context(offline=True), []
    context.set_default_timeout(120_000)

    def open_page(path, width=WIDTHS[0]):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 760})
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("request", lambda sent: sent.url.startswith(path.as_uri()) or troubles.append(sent.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not troubles


@pytest.fixture(scope="module")
def explained(compiled, tmp_path_factory):
    sources = (ROOT / f"benchmarks/kernels/{name}.cu" for name in ("sgemm_8x8", "hgemm_wgmma"))
    first, second = (subptx.explain(source).kernels[0] for source in sources)
    path = tmp_path_factory.mktemp("pages") / "explain.html"
    write_explain_page(path, subptx.Explanation((first, replace(second, title=MARKUP, file=MARKUP))))
    return path


@pytest.fixture(scope="module")
def compared(compiled, tmp_path_factory):
    """A kernel that spills, and one whose stall counts grew, with long names."""
    builds = [
        subptx.load(TESTS / "kernels/outer_sum.cu", options=[f"-DSLOW={x}", "-lineinfo"]) for x in (0, 1)
    ]
    (spilling,) = subptx.diff(*builds, jobs=1).kernels
    kernel = replace(
        subptx.load(CUBINS / "outer_product.13.5.cubin").cubin.kernel("outer_product"), name=MARKUP * 4
    )
    body = tuple(
        x._replace(control=x.control._replace(stall=11))
        if isinstance(x, Instruction) and x.tag % 50 == 49
        else x
        for x in kernel.body
    )
    pair = (subptx.Module(Cubin.from_kernels([each])) for each in (kernel, replace(kernel, body=body)))
    path = tmp_path_factory.mktemp("pages") / "diff.html"
    write_diff_page(path, subptx.Diff((spilling, *subptx.diff(*pair, jobs=1).kernels)))
    return path


def settled(page):
    """Events such as a resize or a change of address come with the next frames."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page


def click_at(page, query, share):
    canvas = page.locator(f"article:not([hidden]) {query}").first
    canvas.click(position={"x": share * canvas.bounding_box()["width"], "y": 5})
    return settled(page).locator(".row.target")


@pytest.mark.parametrize("width", WIDTHS)
def test_no_source_or_cause_is_cut_off(visit, explained, width):
    page = visit(explained, width)
    assert page.locator("#k0 .answer td").first.inner_text() == "Bound"
    for _ in range(2):
        assert page.locator("#k0 .row em", has_text="sgemm.cu:40").count() > 400
        assert page.evaluate(CUT_OFF, "#k0 .seen .row > *, #k0 .costliest td, #k0 .answer td") == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.locator("#k0 [data-option=control]").check()
        settled(page)


def test_the_strip_and_the_timeline_lead_to_the_right_instruction_after_a_resize(visit, explained):
    page = visit(explained, 1900)
    rows = page.locator("#k0 .row[id]").count()
    for width in 1100, 2200:
        page.set_viewport_size({"width": width, "height": 760})
        for share in 0.5, 0.99:
            target = click_at(settled(page), ".overview", share)
            assert int(target.get_attribute("id").split("-")[1]) / 16 == pytest.approx(share * rows, abs=3)
            box, listing = target.bounding_box(), page.locator("#k0 .listing").bounding_box()
            assert listing["y"] <= box["y"] <= listing["y"] + listing["height"]
    target = click_at(page, ".timeline canvas", 0.4)
    assert page.locator("#k0 .pointed").first.inner_text().endswith(target.locator("span").inner_text())


def test_back_and_reload_keep_the_kernel_and_the_boxes(visit, explained):
    page = visit(explained)
    page.select_option("#choice", index=1)
    page.locator("#k1 [data-option=control]").check()
    page.locator("#k1 details[open] a").first.click()
    row = settled(page).locator(".row.target").get_attribute("id")
    page.reload()
    assert page.locator("#k1 h1").inner_text() == MARKUP and not page.evaluate("document.images.length")
    assert (
        page.locator(f"#{row}.target s").is_visible()
        and page.locator("#k1 [data-option=control]").is_checked()
    )
    page.go_back()
    assert settled(page).locator("#k1").is_visible() and not page.locator(".row.target").count()
    page.go_back()
    page.go_back()
    assert (
        settled(page).locator("#k0").is_visible()
        and page.locator("#choice").evaluate("x => x.selectedIndex") == 0
    )
    assert not page.locator("#k0 [data-option=control]").is_checked()


def test_the_main_loop_is_open_and_waits_are_folded(visit, explained):
    page = visit(explained)
    page.select_option("#choice", index=1)
    shown = settled(page).locator("#k1 details.loop > summary:visible").all_inner_texts()
    assert shown and not any("a wait" in each for each in shown)
    assert "Limited by wgmma" in page.locator("#k1 details.loop[open]").inner_text()


def test_the_timelines_key_is_whole_and_its_lane_names_stay(visit, explained):
    page = visit(explained)
    loop = page.locator("#k0 details.loop[open]")
    loop.locator("[data-option=close]").check()
    key = settled(page).locator("#k0 details.loop[open] .units span")
    colours = key.locator("i").evaluate_all("all => all.map(each => each.style.background)")
    causes = loop.evaluate("x => [...new Set(dataIn(x).cycles.map(cycle => CAUSES[cycle[2]]))]")
    assert set(causes) - {"issue"} <= set(key.all_inner_texts()) and len(set(colours)) == len(colours) > 4
    before = loop.locator(".names").bounding_box()
    assert loop.locator(".timeline").evaluate("x => { x.scrollLeft = 900; return x.scrollLeft }") == 900
    assert loop.locator(".names").bounding_box() == before and "warp 0" in loop.locator(".names").inner_text()


@pytest.mark.parametrize("width", WIDTHS)
def test_diff_keeps_numbers_and_listings_whole(visit, compared, width):
    page = visit(compared, width)
    assert [cell.evaluate(LINES) for cell in page.locator("#overview td.number").all()] == [1, 1]
    assert page.evaluate(CUT_OFF, "details[open] .listing td") == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#kernel2 h2").inner_text() == MARKUP * 4 and not page.evaluate(
        "document.images.length"
    )


def test_diff_keeps_its_filter_through_links_back_and_reload(visit, compared):
    page = visit(compared)
    rows = page.locator("#kernel2 details[open] tr:visible")
    everything = rows.count()
    page.locator("[data-option=only-lone]").check()
    page.locator("#kernel1 button").first.click()
    marked = settled(page).locator("#kernel1 .marked").all_text_contents()
    assert marked and all("LDL" in text or "STL" in text for text in marked)
    page.locator("#overview a").nth(1).click()
    page.reload()
    assert page.url.endswith("#kernel2&only-lone") and 1 < rows.count() < everything / 2
    assert "S11" in page.locator("#kernel2 .control.other:visible").last.inner_text()
    for _ in range(3):
        page.go_back()
    assert settled(page) and rows.count() == everything
