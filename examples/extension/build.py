"""A PyTorch extension, built through the compiler wrapper. Only the variable differs from a plain build:

PYTORCH_NVCC=subptx-nvcc TORCH_CUDA_ARCH_LIST=9.0a python examples/extension/build.py product build/
"""

import sys
from pathlib import Path

from torch.utils.cpp_extension import load

if __name__ == "__main__":
    name, folder = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    sources = [str(Path(__file__).with_name(file)) for file in ("operator.cpp", "launch.cu")]
    print(load(name, sources, build_directory=folder, is_python_module=False))
