"""Where a task's wording comes from, and the defaults of its rows."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mi_fast.data.record_keys import present_keys
from mi_fast.data.record_values import MAX_OPTIONS, check_options
from mi_fast.runtime.errors import UserError, brief, located, suggestion
from mi_fast.runtime.files import read_yaml
from mi_fast.schema.rows import Record
from mi_fast.schema.tasks import BuiltIns
from mi_fast.schema.templates import OPTIONS, Template
from mi_fast.schema.values import parse_value

BESIDE_DATA = ("instructions.yaml", "instructions.yml")
_DEFAULT_KEYS = (OPTIONS, "output", "metric")
_MISSPELLING_CUTOFF = 0.85

# As instructions.yaml has it: a task's templates, or a mapping of `instructions` and the task's defaults.
SavedTask = Sequence[str] | Mapping[str, Any]
SavedTasks = Mapping[str, SavedTask]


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


def _checked_options(raw: object) -> list[str]:
    if not isinstance(raw, list) or not all(isinstance(option, str) for option in raw):
        raise UserError(f"expected a list of texts, such as [red, blue], not {brief(raw)}")
    if len(raw) > MAX_OPTIONS:
        raise UserError(f"{len(raw):,} entries, and the limit is {MAX_OPTIONS:,}")
    return raw


def _checked_defaults(written: Mapping[str, Any]) -> Record:
    """Of a task that is written as a mapping. A null takes back what an earlier source has said."""
    for key in written:
        if key not in ("instructions", *_DEFAULT_KEYS):
            hint = suggestion(str(key), ("instructions", *_DEFAULT_KEYS)) or "; quote an instruction that holds a colon"
            raise UserError(f"a task has `instructions`, `options`, `output` and `metric`, not {brief(key)}{hint}")
    defaults = {key: written[key] for key in _DEFAULT_KEYS if key in written}
    present_keys(defaults)  # Refuses an unknown output or metric.
    if defaults.get(OPTIONS) is not None:
        with located(OPTIONS):
            options = _checked_options(defaults[OPTIONS])
        check_options([parse_value(option) for option in options], target=None)
    return defaults


class Instructions:
    """Templates by task: from `file`, else from beside the data, else `saved` with the model, else built in.

    Each default of a task is looked for in the same order, so new wordings alone leave it its options.
    """

    def __init__(
        self,
        built_ins: BuiltIns,
        file: Path | None = None,
        folders: Iterable[Path] = (),
        saved: SavedTasks | None = None,
    ) -> None:
        self.built_ins = built_ins
        self._by_task: dict[str, _Wording] = {}
        self._defaults: dict[str, Record] = {}
        self._earlier: dict[str, tuple[str, ...]] = {}  # Built data keeps the wording that it was built for.
        self._places: dict[str, str] = {}  # The file:line of each task that a YAML file lists.
        for task, written in (saved or {}).items():
            with located(f"the model's task {task}"):
                self._add(task, written, origin="model")
        if file and not file.is_file():
            raise UserError(f"{file}: no such file")
        for folder in dict.fromkeys(folders):
            self._earlier |= built_ins.earlier_instructions(folder)
            for name in BESIDE_DATA:
                if (folder / name).exists():
                    self._read(folder / name)
        if file:
            self._read(file)

    def _add(self, task: str, written: object, origin: str) -> None:
        if isinstance(written, Mapping) and written:
            defaults = self._defaults.get(task, {}) | _checked_defaults(written)
            self._defaults[task] = {key: defaults[key] for key in _DEFAULT_KEYS if defaults.get(key)}
            if "instructions" not in written:
                return
            written = written["instructions"]
        self._by_task[task] = _Wording(checked_templates(written), origin=origin)

    def _read(self, path: Path) -> None:
        document, places = read_yaml(path, as_text=True)
        if not document:
            raise UserError(f"{path}: is empty; it maps each task's name to a list of instructions")
        self._places |= places
        for task, written in document.items():
            with located(f"{places[task]}: {task}"):
                self._add(task, written, origin=str(path))

    def _find(self, task: str) -> _Wording | None:
        if task in self._by_task:
            return self._by_task[task]
        if task in self.built_ins.tasks:
            texts = self._earlier.get(task) or self.built_ins.tasks[task].instructions
            return _Wording(texts, origin="built in")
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

    def defaults(self, task: str) -> Mapping[str, Any]:
        """The `options`, `output` and `metric` that are stated for the task."""
        return self._defaults.get(task, {})

    def with_defaults(self, task: str, record: Mapping[str, Any]) -> Mapping[str, Any]:
        """Takes a record without its empty keys. What it says itself comes first."""
        defaults = self._defaults.get(task)
        return {**defaults, **record} if defaults else record

    def known_texts(self, tasks: Iterable[str]) -> dict[str, list[str]]:
        """The templates of those of `tasks` that have any, and of every task that a file or the model lists."""
        found = {task: self._find(task) for task in (*self._by_task, *tasks)}
        return {task: list(wording.texts) for task, wording in found.items() if wording}

    def to_save(self, tasks: Iterable[str]) -> dict[str, SavedTask]:
        """What a model trained on `tasks` should carry."""
        texts = self.known_texts(tasks)
        saved: dict[str, SavedTask] = dict(texts)
        for task, defaults in self._defaults.items():
            if defaults:
                saved[task] = {"instructions": texts[task], **defaults} if task in texts else dict(defaults)
        return saved

    def check_names(self, tasks: Sequence[str]) -> None:
        """Refuses a YAML file's misspelling of one of `tasks`, whose rows would silently get other wording."""
        unlisted = [task for task in tasks if task not in self._places and self._find(task)]
        for name, place in self._places.items():
            if name in tasks or name in self.built_ins.tasks:
                continue
            if hint := suggestion(name, unlisted, cutoff=_MISSPELLING_CUTOFF):
                raise UserError(f"{place}: no row has the task {name!r}{hint}")
