"""One kernel's machine code, and whether a launch suits it."""

import math
import re
from typing import TYPE_CHECKING, NamedTuple, Self

from subptx import toolkit
from subptx.errors import Error, within
from subptx.ir.kernels import Parameter
from subptx.runtime.arguments import Array, arrays_in
from subptx.runtime.launch import Launch
from subptx.runtime.packing import pack

if TYPE_CHECKING:  # a child process starts faster without it
    from subptx.module import Cubin

CUDA, OPENCL = "cuda", "opencl"


class Build(NamedTuple):
    """A cubin's bytes, with what launching one of its kernels needs to know."""

    label: str  # names it in errors
    image: bytes
    name: str
    parameters: tuple[Parameter, ...]
    max_threads: int | None = None
    required_threads: int | None = None
    api: str = CUDA  # for OPENCL, the image is the driver's PTX
    local_parameter: int | None = None  # the place of OpenCL's `local` pointer, which `parameters` omits
    syncs_grid: bool = False  # whether it needs a cooperative launch
    cuda: int = 0  # the major release that its structs are laid out by; 0 if that is not known

    @classmethod
    def of(cls, cubin: "Cubin", pattern: str | None = None) -> Self:
        """The one kernel that a name or glob selects, or with neither the only kernel."""
        from subptx.runtime.grid_sync import syncs_grid

        names = cubin.select([pattern]) if pattern else cubin.names
        kernels = [kernel for kernel in map(cubin.resources, names) if kernel.entry]
        if len(kernels) != 1:
            listed = "".join(f"\n  {kernel.name}" for kernel in kernels[:10])
            raise Error(f"{cubin.source}: a launch must name one kernel, and {len(kernels)} match{listed}")
        kernel = kernels[0]
        limits = kernel.max_threads, kernel.required_threads
        build = cls(cubin.source, cubin.to_bytes(), kernel.name, kernel.parameters, *limits)
        return build._replace(syncs_grid=syncs_grid(cubin, kernel.name), cuda=toolkit.cuda_of(build.image))

    def variant(self, label: str, image: bytes) -> Self:
        """This build with other code for its kernel."""
        return self._replace(label=label, image=image)

    def for_opencl(self, ptx: str) -> Self:
        """The kernel that this one is a rendering of, for the OpenCL driver to run."""
        entry = re.search(rf"\.entry\s+{re.escape(self.name)}\s*\(([^)]*)\)", ptx)
        if not entry:
            raise Error(f"{self.place}: an OpenCL kernel runs only under the name that its source gives it")
        local = [n for n, text in enumerate(entry[1].split(",")) if ".shared" in text]
        if len(local) > 1:
            raise Error(f"{self.place}: takes {len(local)} `local` pointers, and shared_bytes can fill one")
        parameters = tuple(each for n, each in enumerate(self.parameters) if n not in local)
        place = local[0] if local else None
        return type(self)(self.label, ptx.encode(), self.name, parameters, None, None, OPENCL, place)

    @property
    def place(self) -> str:
        return f"{self.label}: {self.name}"

    def check(self, launch: Launch) -> None:
        """Refuse a launch that does not match the kernel. This needs no GPU."""
        with within(self.place):
            self._check_arguments(launch)
            if self.api == OPENCL:
                self._check_opencl(launch)
            threads = math.prod(launch.block)
            if self.required_threads and threads != self.required_threads:
                raise Error(f"needs blocks of exactly {self.required_threads} threads, not {threads}")
            if self.max_threads and threads > self.max_threads:
                raise Error(f"allows blocks of at most {self.max_threads} threads, not {threads}")

    def _check_opencl(self, launch: Launch) -> None:
        indirect = arrays_in(argument for argument in launch.arguments if not isinstance(argument, Array))
        if launch.cluster or launch.constants or indirect:
            raise Error("OpenCL takes no cluster, constants, tensor maps or pointers inside structs")
        if self.local_parameter is not None and not launch.shared_bytes:
            raise Error("takes a `local` pointer, whose size the launch must give as shared_bytes")

    def _check_arguments(self, launch: Launch) -> None:
        if len(launch.arguments) != len(self.parameters):
            sizes = ", ".join(str(parameter.size) for parameter in self.parameters) or "0"
            raise Error(
                f"takes {len(self.parameters)} arguments (of {sizes} bytes), "
                f"and the launch gives {len(launch.arguments)}"
            )
        for index, (argument, parameter) in enumerate(zip(launch.arguments, self.parameters, strict=True)):
            with within(f"argument {index} ({argument.name})"):
                size = len(pack(argument, parameter.size, None, self.cuda))
                if size != parameter.size:
                    raise Error(f"the launch gives {size} bytes, and the kernel takes {parameter.size}")
