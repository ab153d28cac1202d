"""Where the tests' inputs are."""

from tools.corpus import ROOT

TESTS = ROOT / "tests"
CUBINS = TESTS / "cubins"
DATA = TESTS / "data"
RELEASED = DATA / "released"
