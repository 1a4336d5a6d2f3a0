"""One module per task group, with a function per task. Importing this package registers them all."""

from importlib import import_module

from mi_fast.benchmark.derivation import DERIVATIONS
from mi_fast.benchmark.registry import GROUPS

__all__ = ["DERIVATIONS"]

for _group in GROUPS:
    import_module(f"{__name__}.{_group.name}")
