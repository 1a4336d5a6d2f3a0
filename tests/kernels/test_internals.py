import ast
import re

import pytest
import torch

from mi_fast.kernels import internals
from tests.processes import ROOT

OWNER = ROOT / "kernels/internals.py"


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def imported_names(tree):
    """Pairs of a name that an import binds, and the full dotted name that it imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.asname or alias.name.partition(".")[0], alias.name
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield alias.asname or alias.name, f"{node.module}.{alias.name}"


def private_names_of_torch(source):
    """Those that the source imports, or reaches from something that it imported from torch."""
    tree = ast.parse(source)
    from_torch = [(bound, full) for bound, full in imported_names(tree) if full.partition(".")[0] == "torch"]
    found = {full for _, full in from_torch if any(map(is_private, full.split(".")))}
    bound_names = {bound for bound, _ in from_torch}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            dotted = ast.unparse(node)
            if dotted.partition(".")[0] in bound_names:
                found.add(dotted)
    return found


def test_no_other_source_file_uses_a_private_name_of_torch():
    sources = {path.resolve() for folder in ("mi_fast", "kernels") for path in (ROOT / folder).rglob("*.py")}
    assert OWNER in sources
    uses = {str(path): private_names_of_torch(path.read_text()) for path in sources - {OWNER}}
    assert {path: names for path, names in uses.items() if names} == {}


@pytest.mark.parametrize(
    "source, name",
    [
        ("import torch\ntorch._dynamo.reset()", "torch._dynamo"),
        ("import torch._dynamo", "torch._dynamo"),
        ("import torch.distributed as dist\ndist.distributed_c10d._abort()", "dist.distributed_c10d._abort"),
        ("from torch.utils._pytree import tree_leaves", "torch.utils._pytree.tree_leaves"),
        ("from torch import _C", "torch._C"),
    ],
)
def test_the_search_finds_each_way_of_writing_one(source, name):
    assert private_names_of_torch(source) == {name}


@pytest.mark.parametrize("name", re.findall(r'private\(torch, "(.+?)"\)', OWNER.read_text()))
def test_the_installed_torch_has_the_name(name):
    if name.startswith("_C._cuda") and not torch.backends.cuda.is_built():
        pytest.skip("this torch was built without CUDA")
    assert callable(internals.private(torch, name))


def test_a_name_that_is_gone_is_an_error_that_names_it(monkeypatch):
    monkeypatch.delattr(torch, "_foreach_zero_")
    with pytest.raises(internals.MissingName, match=r"torch \S+ has no torch\._foreach_zero_, which mi-fast relies on"):
        internals.zero_all([torch.ones(2)])
