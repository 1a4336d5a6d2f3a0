"""Python runs this at the start of every process on the null GPU."""

import faulthandler
import sys
from importlib.machinery import PathFinder


class _AfterTorch:
    """Replaces cuDNN once torch has been imported, so that a process which needs no torch still starts at once."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "torch":
            return None
        spec = PathFinder.find_spec(name, path)
        import_torch = spec.loader.exec_module

        def import_and_replace(module):
            import_torch(module)
            from tests.null_gpu.convolutions import replace_cudnn

            replace_cudnn()

        spec.loader.exec_module = import_and_replace
        return spec


faulthandler.enable()  # When the null GPU aborts, this shows the line at fault.
sys.meta_path.insert(0, _AfterTorch)
sys.modules["nvidia.dali"] = None  # As if it were not installed: it has a CUDA runtime of its own built in.
