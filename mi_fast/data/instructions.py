"""Where a task's wording comes from."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mi_fast.runtime.errors import UserError, brief, located, suggestion
from mi_fast.runtime.files import read_yaml
from mi_fast.schema.tasks import BuiltIns
from mi_fast.schema.templates import OPTIONS, Template

BESIDE_DATA = ("instructions.yaml", "instructions.yml")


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
    slots = [slot for slot in dict.fromkeys(templates[0].slots) if slot not in (OPTIONS, "definition")]
    texts = [f"{title};", *[""] * len(slots)]
    texts[:-1] = (f"{text} " for text in texts[:-1])
    if OPTIONS in templates[0].slots:
        slots.append(OPTIONS)
        texts[-1:] = texts[-1] + "\n\n", ""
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
        self._by_task = {task: (tuple(texts), "model") for task, texts in (saved or {}).items()}
        self._places: dict[str, str] = {}
        beside = [
            folder / name for folder in dict.fromkeys(folders) for name in BESIDE_DATA if (folder / name).exists()
        ]
        if file and not file.is_file():
            raise UserError(f"{file}: no such file")
        for path in (*beside, *filter(None, [file])):
            document, places = read_yaml(path)
            if not document:
                raise UserError(f"{path}: is empty; it maps each task's name to a list of instructions")
            self._places |= places
            for task, raw in document.items():
                with located(f"{places[task]}: {task}"):
                    self._by_task[task] = checked_templates(raw), str(path)

    def _find(self, task: str) -> tuple[tuple[str, ...], str] | None:
        if task in self._by_task:
            return self._by_task[task]
        if task in self.built_ins.tasks:
            return self.built_ins.tasks[task].instructions, "built in"
        return ((self.built_ins.text_template,), "built in") if self.built_ins.is_text_task(task) else None

    def texts(self, task: str) -> tuple[str, ...]:
        if found := self._find(task):
            return found[0]
        raise UserError(
            f"the task {task!r} has no instructions: give the row an `instruction`, or list the task in an "
            f"instructions.yaml beside the data{suggestion(task, [*self._by_task, *self.built_ins.tasks])}"
        )

    def origin(self, task: str) -> str | None:
        return (self._find(task) or (None, None))[1]

    def to_save(self, tasks: Iterable[str]) -> dict[str, list[str]]:
        """What a model trained on `tasks` should carry."""
        return {task: list(found[0]) for task in (*self._by_task, *tasks) if (found := self._find(task))}

    def check_names(self, tasks: Sequence[str]) -> None:
        """Refuses what looks like a misspelt task, whose rows would get other wording without a word."""
        unlisted = [task for task in tasks if task not in self._places and self._find(task)]
        for name, place in self._places.items():
            if (
                name not in tasks
                and name not in self.built_ins.tasks
                and (hint := suggestion(name, unlisted, cutoff=0.85))
            ):
                raise UserError(f"{place}: no row has the task {name!r}{hint}")
