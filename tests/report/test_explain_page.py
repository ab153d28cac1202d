"""The page of `subptx explain --html`."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import subptx
from subptx.report.explain_page import write_explain_page
from tests.support.paths import TESTS

OUTER = TESTS / "cubins/outer_product.13.5.cubin"
HOSTILE = "</script><img src=x onerror=alert(1)>"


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


def test_the_page_does_not_replace_the_input(cli, tmp_path):
    copy = shutil.copy(OUTER, tmp_path)
    done = cli("explain", copy, "--html", copy)
    assert done.returncode == 2 and Path(copy).read_bytes() == OUTER.read_bytes()
