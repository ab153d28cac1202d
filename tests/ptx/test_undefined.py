"""A kernel that computes with a variable that it never set is not rewritten."""

import pytest

from subptx.ptx.parser import parse
from subptx.ptx.undefined import undefined_read


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("add.u32 x, x, i;", True),
        ("top: or.b32 x, x, i; @p bra top;", True),
        ("mov.u32 x, 0; top: or.b32 x, x, i; @p bra top;", False),
        ("@p bra over; mov.u32 x, 0; over: add.u32 x, x, i;", False),
        ("top: @p bra first; add.u32 i, i, x; first: mov.u32 x, i; @p bra top;", False),
        ("selp.u32 i, x, i, p; mov.u32 i, x;", False),
    ],
)
def test_only_a_read_that_is_sure_to_matter_is_found(code, found):
    start = ".reg .u32 x, i; .reg .pred p; mov.u32 i, %tid.x; setp.eq.u32 p, i, 0;"
    assert (
        bool(undefined_read(parse(f".version 8.0\n.visible .entry k() {{ {start} {code} ret; }}"))) == found
    )
