"""From a benchmark's rows to tables: on the terminal, against an earlier file, and in bench/results/."""

import argparse
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bench import timing
from mi_fast.runtime.console import print_table, say
from mi_fast.runtime.files import read_json, write_json, write_text

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "bench" / "results"
UNCHECKED = "unchecked"  # The remark on a time whose answers nobody compared.

Row = dict[str, Any]
"""Has a "case" and a "side", and either figures or a "note" that says why there are none."""


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        lines = self.columns, ["---"] * len(self.columns), *self.rows
        return "\n".join("| " + " | ".join(cell.replace("|", "/") for cell in line) + " |" for line in lines)


class Target(NamedTuple):
    text: str
    measured: float | None
    bound: float
    is_ceiling: bool = False

    def cells(self) -> list[str]:
        wanted = f"{'at most' if self.is_ceiling else 'at least'} {self.bound:,g}"
        if self.measured is None:
            return [self.text, wanted, "", "not measured"]
        is_met = self.measured <= self.bound if self.is_ceiling else self.measured >= self.bound
        return [self.text, wanted, figure(self.measured), "met" if is_met else "missed"]


def target_table(targets: Iterable[Target]) -> Table:
    return Table(("target", "wanted", "measured", ""), [target.cells() for target in targets])


def figure(value: float | None) -> str:
    """About three digits."""
    if value is None:
        return ""
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:#.3g}"


def milliseconds(row: Row) -> str:
    """The median, and half the distance between the quartiles."""
    return f"{figure(row['median_ms'])} ± {row['spread_ms'] / 2:,.1f}" if "median_ms" in row else row["note"]


def side_label(row: Row) -> str:
    return f"{row['side']} ({row['remark']})" if "remark" in row else row["side"]


def lookup(rows: Sequence[Row], case: str, side: str, field: str = "median_ms") -> float | None:
    return next((row.get(field) for row in rows if (row["case"], row["side"]) == (case, side)), None)


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def time_over_ours(rows: Sequence[Row], case: str, side: str) -> float | None:
    return ratio(lookup(rows, case, side), lookup(rows, case, "ours"))


def fastest(rows: Sequence[Row], case: str, sides: Iterable[str]) -> float | None:
    """The least time of those sides that were measured."""
    times = [lookup(rows, case, side) for side in sides]
    return min((time for time in times if time), default=None)


def comparison(rows: Sequence[Row], earlier: Sequence[Row]) -> Table:
    cells = []
    for row in rows:
        earlier_ms = lookup(earlier, row["case"], row["side"])
        now_ms = row.get("median_ms")
        cells.append([row["case"], row["side"], figure(earlier_ms), figure(now_ms), figure(ratio(now_ms, earlier_ms))])
    return Table(("case", "side", "earlier ms", "ms", "now / earlier"), cells)


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", type=Path, help="write the results to this file, after each row")
    parser.add_argument("--load", type=Path, nargs="+", help="report these files' results instead of measuring")
    parser.add_argument("--compare", type=Path, help="compare the times with those of this earlier file")
    parser.add_argument("--update-docs", action="store_true", help="store the results and tables in bench/results/")
    return parser


def add_selection(
    parser: argparse.ArgumentParser, grids: Mapping[str, Sequence[str]], sides: Sequence[str], runs: int
) -> None:
    parser.add_argument("--grid", nargs="+", choices=list(grids), help="these groups of cases (default: all)")
    parser.add_argument("--case", nargs="+", default=[], help="these cases")
    parser.add_argument("--runs", type=positive, help=f"timed runs of each side (default: {runs})")
    parser.add_argument("--skip", nargs="+", default=[], choices=sides, metavar="SIDE", help=f"of: {'; '.join(sides)}")
    parser.add_argument("--unchecked", action="store_true", help="time without checking, to try the script itself")
    add_cache(parser)


def add_cache(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cache", type=Path, help="keep models, photos and exports in this folder for later runs")


def selected(arguments: argparse.Namespace, grids: Mapping[str, Sequence[str]]) -> list[str]:
    """The cases of the chosen grids, then the chosen cases. With neither, those of every grid."""
    names = arguments.grid or []
    if not names and not arguments.case:
        names = list(grids)
    return [*(case for name in names for case in grids[name]), *arguments.case]


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


@dataclass(frozen=True)
class Report:
    name: str
    tables: Callable[[Sequence[Row], bool], list[Table]]  # Of the rows, and whether they are a GPU's.
    plot: Callable[[Sequence[Row], Path], None] | None = None

    def run(self, arguments: argparse.Namespace, rows: Iterable[Row]) -> None:
        """`rows` measures as it is read. Exits with 1 if a measurement failed or was wrong; not for a missed target."""
        earlier = read_json(arguments.compare)["rows"] if arguments.compare else None
        results = _merged(arguments.load) if arguments.load else _measured(rows, arguments.json)
        print(_environment_line(results), end="\n\n")
        tables = self.tables(results["rows"], results["gpu"])
        for table in tables:
            print_table(*table)
        if earlier is not None:
            print_table(*comparison(results["rows"], earlier))
        if self.plot and arguments.json and not arguments.load:
            self.plot(results["rows"], arguments.json.with_suffix(".png"))
        if faults := [row for row in results["rows"] if "note" in row]:
            sys.exit("\n".join(f"{row['case']}, {row['side']}: {row['note']}" for row in faults))
        if arguments.update_docs:
            if any(row.get("remark") == UNCHECKED for row in results["rows"]):
                sys.exit("unchecked times are not published")
            self._publish(results, tables)

    def _publish(self, results: dict[str, Any], tables: list[Table]) -> None:
        name = f"{self.name}-{'gpu' if results['gpu'] else 'cpu'}"
        write_json(RESULTS / f"{name}.json", results)
        parts = [f"# {name}", f"Measured on: {_environment_line(results)}.", *(table.markdown() for table in tables)]
        if self.plot:
            self.plot(results["rows"], RESULTS / f"{name}.png")
            parts.append(f"![{name}]({name}.png)")
        write_text(RESULTS / f"{name}.md", "\n\n".join(parts) + "\n")


def _environment_line(results: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in results["environment"].items())


def _measured(rows: Iterable[Row], path: Path | None) -> dict[str, Any]:
    device = timing.default_device()
    results: dict[str, Any] = {"environment": timing.environment(device), "gpu": device.type == "cuda", "rows": []}
    for row in rows:
        results["rows"].append(row)
        outcome = f"{milliseconds(row)} ms" if "median_ms" in row else row.get("note", "done")
        say(f"{row['case']}, {row['side']}: {outcome}")
        if path:  # A run that is cut short keeps what it has.
            write_json(path, results)
    return results


def _merged(paths: Sequence[Path]) -> dict[str, Any]:
    """A later file's row replaces an earlier one's."""
    files = [read_json(path) for path in paths]
    if len(devices := {file["environment"]["device"] for file in files}) > 1:
        sys.exit(f"these files come from different hardware: {', '.join(sorted(devices))}")
    rows = {(row["case"], row["side"]): row for file in files for row in file["rows"]}
    return files[-1] | {"rows": list(rows.values())}
