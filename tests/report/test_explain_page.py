"""The page of `subptx explain --html`, in Chromium where there is one."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import subptx
from subptx.report.explain_page import write_explain_page
from tests.support.paths import TESTS

OUTER = TESTS / "cubins/outer_product.13.5.cubin"
HOSTILE = "</script><img src=x onerror=alert(1)>"
VISIT = """<script>
const article = document.querySelector("article:not([hidden])");
const timeline = article.querySelector("details[open] canvas");
const pixels = canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
const colours = canvas => new Set(new Uint32Array(pixels(canvas).data.buffer)).size;
const box = timeline.getBoundingClientRect(), at = {clientX: box.left + 100, clientY: box.top + 5};
timeline.dispatchEvent(new MouseEvent("mousemove", at));
timeline.dispatchEvent(new MouseEvent("click", at));
document.body.textContent = "SEEN" + JSON.stringify({
  rows: article.querySelectorAll(".row[id]").length,
  images: document.images.length,
  timeline: colours(timeline),
  overview: colours(article.querySelector(".overview")),
  pointed: article.querySelector("details[open] .pointed").textContent,
  target: document.getElementById(location.hash.slice(1)).querySelector("span").textContent,
});
</script>"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    result, path = subptx.explain(OUTER), tmp_path_factory.mktemp("page") / "page.html"
    (kernel,) = result.kernels
    write_explain_page(path, replace(result, kernels=(replace(kernel, title=HOSTILE, file=HOSTILE), kernel)))
    return path


def test_the_page_is_self_contained_and_names_stay_text(page):
    text = page.read_text()
    assert HOSTILE not in text and "&lt;img src=x" in text
    assert not re.search(r"""(src|href)=["'](?!#)|url\(|@import""", text)
    assert text.count("--shade:") > 100


def test_a_browser_draws_it_and_the_timeline_leads_to_the_code(page, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    visited = tmp_path / "visited.html"
    visited.write_text(page.read_text().replace("</body>", VISIT))
    flags = (
        "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    )
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path}", "--window-size=1400,900", "--dump-dom"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.run([*command, visited.as_uri()], capture_output=True, text=True, timeout=200).stdout
    seen = json.loads(re.search(r"SEEN(\{.*\})", dom)[1])
    assert seen["rows"] > 515 and not seen["images"]
    assert seen["timeline"] > 3 and seen["overview"] >= 3
    assert seen["pointed"].startswith("Cycle") and seen["pointed"].endswith(seen["target"])


def test_the_page_does_not_replace_the_input(cli, tmp_path):
    copy = shutil.copy(OUTER, tmp_path)
    done = cli("explain", copy, "--html", copy)
    assert done.returncode == 2 and Path(copy).read_bytes() == OUTER.read_bytes()
