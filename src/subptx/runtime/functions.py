"""A kernel that is loaded on the current device."""

import ctypes
import math
import time
import warnings
from collections.abc import Sequence

from subptx import toolkit
from subptx.errors import Error, within
from subptx.runtime import driver
from subptx.runtime.arguments import Argument, Array, Number
from subptx.runtime.builds import Build
from subptx.runtime.launch import Launch
from subptx.runtime.packing import Addresses, pack

PORTABLE_CLUSTER = 8


class Function:
    """Each has a module of its own, and so its own `__constant__` and `__device__` variables."""

    def __init__(self, build: Build) -> None:
        self.build = build
        with within(f"{build.place}: cannot be loaded on the {driver.device_name()}"):
            toolkit.check_driver(toolkit.cuda_of(build.image))
            self._module = driver.call("cuModuleLoadData", build.image)
            self._handle = driver.call("cuModuleGetFunction", self._module, build.name.encode())
        self.max_threads = self._get("MAX_THREADS_PER_BLOCK")
        self._shared_room = driver.device_attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._shared_room -= self._get("SHARED_SIZE_BYTES")
        self._shared_allowed = self._get("MAX_DYNAMIC_SHARED_SIZE_BYTES")
        self._resident: dict[tuple[int, int], int] = {}

    def unload(self) -> None:
        driver.call("cuModuleUnload", self._module)

    def prepare(self, launch: Launch, addresses: Addresses, stream: object) -> None:
        """Refuse a launch that the device cannot take, and queue the copies of its constants."""
        with within(self.build.place):
            threads = math.prod(launch.block)
            if threads > self.max_threads:
                raise Error(f"has registers for blocks of at most {self.max_threads} threads, not {threads}")
            if launch.shared_bytes > self._shared_room:
                raise Error(
                    f"shared_bytes is {launch.shared_bytes:,}, and there is room for {self._shared_room:,}"
                )
            if launch.shared_bytes > self._shared_allowed:
                self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", launch.shared_bytes)
                self._shared_allowed = launch.shared_bytes
            if launch.cluster and math.prod(launch.cluster) > PORTABLE_CLUSTER:
                self._set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
            if self.build.syncs_grid and math.prod(launch.grid) > (most := self._resident_blocks(launch)):
                message = f"grid.sync() will trap: only {most:,} of its blocks fit on the GPU at once"
                warnings.warn(f"{self.build.place}: {message}", RuntimeWarning, stacklevel=1)
            for symbol, value in launch.constants.items():
                with within(f"constant {symbol}"):
                    self._set_constant(symbol, value, addresses, stream)

    def enqueue(self, launch: Launch, addresses: Addresses, stream: object) -> float:
        """Queue a launch that has been prepared. Returns the seconds that the driver took over it."""
        pairs = zip(launch.arguments, self.build.parameters, strict=True)
        with within(self.build.place):
            values = [
                pack(argument, parameter.size, addresses, self.build.cuda) for argument, parameter in pairs
            ]
            return self._launch(launch, values, stream)

    def _launch(self, launch: Launch, values: Sequence[bytes], stream: object) -> float:
        cuda = driver.api()
        config = cuda.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
        config.sharedMemBytes = launch.shared_bytes
        config.hStream = stream
        attributes = []
        if launch.cluster:
            attribute = cuda.CUlaunchAttribute()
            attribute.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            size = attribute.value.clusterDim
            size.x, size.y, size.z = launch.cluster
            attributes.append(attribute)
        # A larger grid can still run if the kernel does not reach its grid.sync().
        if self.build.syncs_grid and math.prod(launch.grid) <= self._resident_blocks(launch):
            attribute = cuda.CUlaunchAttribute()
            attribute.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            attribute.value.cooperative = 1
            attributes.append(attribute)
        if attributes:
            config.attrs, config.numAttrs = attributes, len(attributes)
        pointers = (ctypes.c_char_p * len(values))(*values)
        began = time.perf_counter()
        driver.call("cuLaunchKernelEx", config, self._handle, ctypes.addressof(pointers) if values else 0, 0)
        return time.perf_counter() - began

    def _resident_blocks(self, launch: Launch) -> int:
        """The largest grid of a cooperative launch. The answer is kept, so a graph capture need not ask."""
        block = math.prod(launch.block), launch.shared_bytes
        if block not in self._resident:
            each = driver.call("cuOccupancyMaxActiveBlocksPerMultiprocessor", self._handle, *block)
            self._resident[block] = each * driver.device_attribute("MULTIPROCESSOR_COUNT")
        return self._resident[block]

    def _set_constant(self, symbol: str, value: Argument, addresses: Addresses, stream: object) -> None:
        status, address, size = driver.api().cuModuleGetGlobal(self._module, symbol.encode())
        if status:
            raise Error(f"the cubin has no such variable ({status.name})")
        if isinstance(value, Number):
            raise Error("a number needs a type here, such as numpy.float32(1)")
        cuda = self.build.cuda
        given = value.nbytes if isinstance(value, Array) else len(pack(value, size, None, cuda))
        if given > size:
            raise Error(f"the launch gives {given:,} bytes, and the variable holds {size:,}")
        data = value.to_numpy().tobytes() if isinstance(value, Array) else pack(value, size, addresses, cuda)
        driver.call("cuMemcpyHtoDAsync", address, data, len(data), stream)

    def _get(self, name: str) -> int:
        attribute = getattr(driver.api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(driver.call("cuFuncGetAttribute", attribute, self._handle))

    def _set(self, name: str, value: int) -> None:
        attribute = getattr(driver.api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        driver.call("cuFuncSetAttribute", self._handle, attribute, value)
