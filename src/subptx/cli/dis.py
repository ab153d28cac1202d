"""`subptx dis`."""

from subptx.cli.options import File, Kernels, Load, Output, with_compiler


@with_compiler
def command(load: Load, file: File, output: Output = None, kernels: Kernels = None) -> None:
    """Print a kernel's machine code as text, which `asm` turns back into the same cubin."""
    from subptx.ir import Label
    from subptx.text.instructions import format_instruction

    cubin = load(file).cubin
    for name in cubin.select(kernels):
        print(f".kernel {name}")
        for item in cubin.kernel(name).body:
            print(f"{item.name}:" if isinstance(item, Label) else format_instruction(item, cubin.arch))
