"""Finds the results in folders, and groups those that are to be compared."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from mi_fast.evaluation.files import ATTENTION_FILE, PROBES_FILE, SCORES_FILE
from mi_fast.report.documents import STUDY_FILE, STUDY_FORMAT_VERSION, StudyFile, read_document
from mi_fast.report.results import Comparison, Contender, Result
from mi_fast.runtime.errors import UserError
from mi_fast.training.metrics_log import METRICS_FILE

_RESULT_FILES = (METRICS_FILE, SCORES_FILE, ATTENTION_FILE, PROBES_FILE)
_SEARCH_DEPTH = 3


def _is_study(folder: Path) -> bool:
    return (folder / STUDY_FILE).is_file()


def _holds_a_result(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _RESULT_FILES)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*/") if path.is_dir() and not path.name.startswith("."))


def _read_study(folder: Path) -> Comparison:
    study = read_document(folder / STUDY_FILE, StudyFile, STUDY_FORMAT_VERSION)
    contenders: dict[str, Contender] = {}
    for entry in study.entries:
        result = Result(seed=entry.seed)
        for relative in entry.folders:
            result_folder = folder / relative
            if not _holds_a_result(result_folder):
                raise UserError(f"{result_folder.resolve()}: its results are gone; run the study again")
            result.read(result_folder)
        if entry.label not in contenders:
            contenders[entry.label] = Contender(
                entry.label, results=[], published=entry.published, point=entry.point, series=entry.series
            )
        contenders[entry.label].results.append(result)
    return Comparison(study.title, list(contenders.values()), study)


def _search(folder: Path, depth: int = _SEARCH_DEPTH) -> Iterator[Path]:
    """Folders with a study or a result, but not those which a study, a probe or a run made for its own use."""
    if _is_study(folder) or _holds_a_result(folder):
        yield folder
    is_probe = (folder / PROBES_FILE).is_file()
    if depth == 0 or _is_study(folder) or is_probe:
        return
    subfolders = _subfolders(folder)
    is_run = (folder / METRICS_FILE).is_file()
    if is_run:
        subfolders = [path for path in subfolders if path.name != "valid"]
    if any(map(_is_study, subfolders)):  # Then the other folders hold the studies' runs.
        subfolders = [path for path in subfolders if _is_study(path)]
    for path in subfolders:
        yield from _search(path, depth - 1)


def _short_name(folder: Path, among: Sequence[Path], least_parts: int = 1) -> str:
    """The shortest end of its path that no other folder shares."""
    others = [other for other in among if other != folder]
    for length in range(least_parts, len(folder.parts)):
        end = folder.parts[-length:]
        if all(other.parts[-length:] != end for other in others):
            return str(Path(*end))
    return str(folder)


def _place(contender: Contender) -> tuple[str, bool, bool]:
    """Results with the same place would stand in one table under one name."""
    result = contender.results[0]
    return contender.heading, result.scores is None, result.probes is None


def _name_models(contenders: Sequence[Contender]) -> None:
    """Labels each by its model, not its folder, or two decodings of one model would pass for two models."""
    names = [contender.results[0].model_name for contender in contenders]
    paths = [Path(name) for name in names if name]
    for contender, name in zip(contenders, names):
        if name:
            contender.source = contender.label
            contender.label = _short_name(Path(name), among=paths, least_parts=2)

    places = [_place(contender) for contender in contenders]
    for contender, place in zip(contenders, places):
        if contender.source and places.count(place) > 1:
            contender.label = f"{contender.label} ({contender.source})"
            contender.source = None


def _read_loose(paths: Sequence[Path]) -> Comparison:
    """Results that belong to no study."""
    contenders = []
    for path in paths:
        result = Result()
        if path.is_dir():
            result.read(path)
        else:
            result.read_scores(path)
        contenders.append(Contender(_short_name(path, among=paths), [result]))

    if any(contender.scores for contender in contenders):
        _name_models(contenders)
    else:  # Each run's last validation stands in.
        for contender, path in zip(contenders, paths):
            if validations := sorted(path.glob(f"valid/*/{SCORES_FILE}")):
                contender.results[0].read(validations[-1].parent)
                contender.label += " (validation)"
    return Comparison("Runs and evaluations", contenders)


def _results_in(path: Path) -> list[Path]:
    if path.is_file():
        if path.suffix.lower() != ".json":
            raise UserError(f"{path}: not a folder of results, nor the .json that `mi-fast score --json` prints")
        return [path.resolve()]
    if not path.is_dir():
        raise UserError(f"{path}: no such folder or file")
    inside = list(_search(path.resolve()))
    if not inside:
        raise UserError(f"{path}: holds no run, evaluation, analysis or finished study")
    return inside


def find_comparisons(folders: Sequence[Path]) -> list[Comparison]:
    """One for each study, and one for everything else."""
    found: list[Path] = []
    for given in folders:
        found += [path for path in _results_in(given) if path not in found]

    comparisons = [_read_study(folder) for folder in found if _is_study(folder)]
    if loose := [folder for folder in found if not _is_study(folder)]:
        comparisons.append(_read_loose(loose))
    return comparisons
