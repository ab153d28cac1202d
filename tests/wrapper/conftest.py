import sys

import pytest

from tools.corpus import ROOT

PROGRAMS = {
    "subptx": "subptx.cli import main",
    "subptx-nvcc": "subptx.wrapper.programs import nvcc",
    "subptx-ptxas": "subptx.wrapper.programs import ptxas",
}


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """A folder first on PATH, with this checkout's programs as pip would write them."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name, home in PROGRAMS.items():
        (folder / name).write_text(f"#!{sys.executable}\nfrom {home} as run\nrun()\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    monkeypatch.chdir(tmp_path)
    return folder
