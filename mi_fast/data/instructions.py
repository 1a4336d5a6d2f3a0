"""Where a task's wording comes from."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mi_fast.runtime.errors import UserError, brief, located, suggestion
from mi_fast.runtime.files import read_yaml
from mi_fast.schema.tasks import BuiltIns
from mi_fast.schema.templates import OPTIONS, Template

BESIDE_DATA = ("instructions.yaml", "instructions.yml")
_MISSPELLING_CUTOFF = 0.85


class _Wording(NamedTuple):
    texts: tuple[str, ...]
    origin: str  # "model", "built in", or the path of a YAML file.


def checked_templates(raw: object) -> tuple[str, ...]:
    texts = [raw] if isinstance(raw, str) else raw
    if not isinstance(texts, list | tuple) or not texts:
        raise UserError(f"expected an instruction or a list of them, not {brief(raw)}")
    for text in texts:
        if not isinstance(text, str):
            raise UserError(f"the instruction {brief(text)} is not text; in YAML, quote one that holds a colon")
        Template.parse(text)
    return tuple(texts)


def task_name_template(title: str, templates: Sequence[Template]) -> Template:
    """The paper's baseline without instructions: the task's name, a semicolon, the inputs, the options."""
    own_slots = templates[0].slots
    slots = [slot for slot in dict.fromkeys(own_slots) if slot not in (OPTIONS, "definition")]
    texts = [f"{title};"]
    for _ in slots:
        texts[-1] += " "
        texts.append("")
    if OPTIONS in own_slots:
        slots.append(OPTIONS)
        texts[-1] += "\n\n"
        texts.append("")
    return Template(tuple(texts), tuple(slots))


class Instructions:
    """Templates by task: from `file`, else from beside the data, else `saved` with the model, else built in."""

    def __init__(
        self,
        built_ins: BuiltIns,
        file: Path | None = None,
        folders: Iterable[Path] = (),
        saved: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.built_ins = built_ins
        self._by_task = {task: _Wording(tuple(texts), origin="model") for task, texts in (saved or {}).items()}
        self._places: dict[str, str] = {}  # The file:line of each task that a YAML file lists.
        if file and not file.is_file():
            raise UserError(f"{file}: no such file")
        for folder in dict.fromkeys(folders):
            for name in BESIDE_DATA:
                if (folder / name).exists():
                    self._read(folder / name)
        if file:
            self._read(file)

    def _read(self, path: Path) -> None:
        document, places = read_yaml(path)
        if not document:
            raise UserError(f"{path}: is empty; it maps each task's name to a list of instructions")
        self._places |= places
        for task, raw in document.items():
            with located(f"{places[task]}: {task}"):
                self._by_task[task] = _Wording(checked_templates(raw), origin=str(path))

    def _find(self, task: str) -> _Wording | None:
        if task in self._by_task:
            return self._by_task[task]
        if task in self.built_ins.tasks:
            return _Wording(self.built_ins.tasks[task].instructions, origin="built in")
        if self.built_ins.is_text_task(task):
            return _Wording((self.built_ins.text_template,), origin="built in")
        return None

    def texts(self, task: str) -> tuple[str, ...]:
        if wording := self._find(task):
            return wording.texts
        hint = suggestion(task, [*self._by_task, *self.built_ins.tasks])
        raise UserError(
            f"the task {task!r} has no instructions: give the row an `instruction`, or list the task in an "
            f"instructions.yaml beside the data{hint}"
        )

    def origin(self, task: str) -> str | None:
        wording = self._find(task)
        return wording.origin if wording else None

    def to_save(self, tasks: Iterable[str]) -> dict[str, list[str]]:
        """What a model trained on `tasks` should carry."""
        saved = {}
        for task in (*self._by_task, *tasks):
            if wording := self._find(task):
                saved[task] = list(wording.texts)
        return saved

    def check_names(self, tasks: Sequence[str]) -> None:
        """Refuses a YAML file's misspelling of one of `tasks`, whose rows would silently get other wording."""
        unlisted = [task for task in tasks if task not in self._places and self._find(task)]
        for name, place in self._places.items():
            if name in tasks or name in self.built_ins.tasks:
                continue
            if hint := suggestion(name, unlisted, cutoff=_MISSPELLING_CUTOFF):
                raise UserError(f"{place}: no row has the task {name!r}{hint}")
