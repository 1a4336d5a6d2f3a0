"""Python runs this at the start of every process on the null GPU."""

import faulthandler
import sys
from importlib import import_module
from importlib.machinery import PathFinder

# Each is applied when its module has been imported, so that a process which needs no torch still starts at once.
_PATCHES = {
    "torch": "tests.null_gpu.convolutions",
    "torch.optim.adam": "tests.null_gpu.learning_rates",
    "mi_fast.models.ofa.decoding.search": "tests.null_gpu.answers",
    "mi_fast.models.ofa.network.encoder": "tests.null_gpu.selections",
    "deepspeed.runtime.zero.utils": "tests.null_gpu.zero3",
}


class _PatchingFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name in _PATCHES else None
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            import_module(_PATCHES[name]).patch(module)

        spec.loader.exec_module = execute_and_patch
        return spec


faulthandler.enable()  # When the null GPU aborts, this shows the line at fault.
sys.meta_path.insert(0, _PatchingFinder)
sys.modules["nvidia.dali"] = None  # As if it were not installed: it has a CUDA runtime of its own built in.
