"""What to try against each cause, unless the sign of it brings its own advice."""

ADVICE = {
    "local-array": (
        "Index the array with constants only: unroll the loops over it completely, and keep its address out"
        " of calls. Or move it to shared memory."
    ),
    "occupancy": (
        "Use fewer registers (shorter live ranges, __launch_bounds__) or less shared memory, or give each "
        "warp more loads in flight."
    ),
    "narrow-access": (
        "Align the type to 16 bytes or use vector types, and let neighbouring threads touch neighbouring "
        "addresses. Against bank conflicts, pad or swizzle the rows."
    ),
    "precise-math": (
        "If the error is acceptable, use __fdividef, rsqrtf, __expf and the like, or -prec-div=false, "
        "-prec-sqrt=false or --use_fast_math. Otherwise take a reciprocal once, outside the loop."
    ),
    "fp64": (
        "Give literals the f suffix, call the float functions (sqrtf, expf), and look for a double variable."
    ),
    "bounds-check": ("Test once outside the loop and treat the last tile apart, or pad the arrays."),
    "extra-wait": (
        "Do more work between barriers, as with double buffers, or use __syncwarp where only one warp "
        "shares the data. `subptx check --launch` tells whether a barrier guards anything."
    ),
    "register-banks": ("Run `subptx optimize`, which renames registers and sets reuse flags."),
    "schedule": (
        "Start loads earlier (__restrict__, no volatile, more unrolling), or let `subptx tune` try other "
        "compilers, names and orders."
    ),
    "instruction-count": (
        "See the added instructions' lines. Hoist what does not change, unroll, and avoid 64-bit indices "
        "and division by a variable."
    ),
}
