"""The folder that `export` writes, for every family: what it may replace, and how it is known again."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mi_fast.models.runs import model_path
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import atomic, read_json_object, write_json
from mi_fast.runtime.outputs import Guard, check_all_ours

# A downloaded model has files of the same names, so only this list tells an earlier export from one.
_LIST_FILE = "export.json"


def _check_may_replace(output: Path, guard: Guard) -> None:
    for path in (output, *output.rglob("*")):
        guard.check_not_input(path)
    listed = read_json_object(output / _LIST_FILE).get("exported_files")
    ours = [*listed, _LIST_FILE] if isinstance(listed, list) else []
    if not ours:
        raise UserError(f"{output}: already exists, and is not an earlier export; name a new folder")
    check_all_ours(output, lambda path: path.relative_to(output).as_posix() in ours)
    if not guard.overwrite:
        raise UserError(f"{output}: already exists; name a new folder, or add --overwrite to replace it")


@contextmanager
def exporting(output: Path, model: str, tokenizer: str | None = None, *, overwrite: bool) -> Iterator[Path]:
    """Yields an empty folder to write the model into. It becomes `output` once it is whole."""
    if output.exists() and (output.is_file() or any(output.iterdir())):
        _check_may_replace(output, Guard([model_path(model), tokenizer], overwrite=overwrite))
    with atomic(output) as partial:
        partial.mkdir()
        yield partial
        files = sorted(path.relative_to(partial).as_posix() for path in partial.rglob("*") if path.is_file())
        write_json(partial / _LIST_FILE, {"exported_files": files})
