"""Short names for kernels, and the line to show for inlined code."""

from subptx.ir import SourceLine
from subptx.module.inlining import callers_of, own_line
from subptx.module.titles import WIDTH, titles_of


def mangled(*numbers):
    return "_ZN2ns4gemmI" + "".join(f"Li{number}E" for number in numbers) + "EEvPf"


def test_short_template_arguments_are_kept_whole():
    titles = titles_of([mangled(64, 2), mangled(128, 2), "plain"])
    assert sorted(titles.values()) == ["gemm<128, 2>", "gemm<64, 2>", "plain"]


def test_long_ones_are_cut_to_those_that_differ():
    first, second = titles_of(mangled(*range(100, 130), last, 9) for last in (3, 4)).values()
    assert (first, second) == ("gemm<..., 3, ...>", "gemm<..., 4, ...>")


def test_names_too_long_for_the_demangler_still_differ():
    titles = titles_of(mangled(*range(100, 400), last) for last in (3, 4)).values()
    assert len(set(titles)) == 2 and all(
        title.startswith("gemm<") and len(title) <= WIDTH for title in titles
    )


def test_overloads_get_their_parameters():
    assert set(titles_of(["_Z1fi", "_Z1ff"]).values()) == {"f(int)", "f(float)"}


def test_inlining_is_followed_out_of_libraries():
    toolkit = SourceLine("/usr/local/cuda/include/cuda_fp16.hpp", 1)
    cute, collective = (
        SourceLine(f"/x/include/{name}", 2) for name in ("cute/arch/mma.hpp", "cutlass/gemm/mma.hpp")
    )
    helper, kernel = SourceLine("/home/a/util.h", 3), SourceLine("/home/a/k.cu", 4)
    assert own_line((toolkit, cute, collective)) == collective
    assert own_line(chain := (toolkit, cute, helper, collective, kernel)) == helper
    assert callers_of(chain) == (kernel,)
