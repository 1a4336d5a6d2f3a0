"""Times `openai:NAME` and `render`, start-up included.

    python bench/endpoint.py [--rows 200] [--concurrency 1 8 64] [--latency-ms 50] [--json FILE] [--update-docs]

The server is a stand-in on this machine that takes a fixed time for each reply, however many it has in hand. So the
least possible time is prompts x latency / concurrency. Each row has five instructions, and a JPEG of 640 x 480.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import tempfile
import time
from collections.abc import Iterator, Sequence

import msgspec

from bench import workloads
from bench.commands import tables, time_command
from bench.reporting import Report, Row, parser_for, positive
from mi_fast.runtime.files import write_lines
from tests.endpoint.fake_server import serving

INSTRUCTIONS = [f"{verb} this a photo of a dog?\n<OPTION>" for verb in ("Is", "Was", "Isn't", "Wasn't", "Call")]


def _write_rows(root: Path, count: int) -> Path:
    shared = {"instruction": INSTRUCTIONS, "options": ["yes", "no"], "target": "yes"}
    lines = [msgspec.json.encode(shared | {"image": photo}) + b"\n" for photo in workloads.photos(root, count)]
    write_lines(root / "rows.jsonl", lines)
    return root / "rows.jsonl"


def measure_all(root: Path, rows: int, concurrencies: Sequence[int], latency_ms: int) -> Iterator[Row]:
    def timed(case: str, side: str, *arguments: object) -> Row:
        seconds, peak_mb = time_command([sys.executable, "-m", "mi_fast", *arguments], root / "log")
        return {"case": case, "side": side, "median_ms": 1e3 * seconds, "spread_ms": 0, "peak_mb": peak_mb}

    def reply(_: object) -> str:
        time.sleep(latency_ms / 1e3)
        return "yes"

    data = _write_rows(root, rows)
    prompts = rows * len(INSTRUCTIONS)
    for line_format in ("prompts", "messages"):
        rendering = "--data", data, "--format", line_format, "--output", root / f"{line_format}.jsonl"
        yield timed(f"render --format {line_format}", f"{rows:,} rows", "render", *rendering)
    with serving(reply) as server:
        model = "--model", "openai:stand-in", "--endpoint", server.url
        yield timed("predict --model openai:NAME", "one question", "predict", *model, "--instruction", "Hello?")
        for concurrency in concurrencies:
            least_s = prompts * latency_ms / concurrency / 1e3
            flags = "--data", data, "--output", root / f"scores{concurrency}"
            case = f"evaluate --model openai:NAME --concurrency {concurrency}"
            side = f"{prompts:,} prompts; the server alone takes {least_s:.1f} s"
            yield timed(case, side, "evaluate", *model, *flags, "--concurrency", concurrency)
            server.seen.clear()


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rows", type=positive, default=200)
    parser.add_argument("--concurrency", nargs="+", type=positive, default=[1, 8, 64])
    parser.add_argument("--latency-ms", type=positive, default=50, help="what the server takes for each reply")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="mi-fast-bench-") as folder:
        rows = measure_all(Path(folder), arguments.rows, arguments.concurrency, arguments.latency_ms)
        Report("endpoint", tables).run(arguments, rows)


if __name__ == "__main__":
    main()
