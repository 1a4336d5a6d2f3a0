"""Input past a limit is refused by a process that has far less memory than the input would take."""

import gzip
import resource
import subprocess

from PIL import Image

from tests.processes import MI_FAST, environment
from tests.support import write_jsonl

MEMORY_CAP = 1200 << 20  # Of the heap. Importing torch takes a good part of it.


def test_bombs_are_refused_under_a_memory_cap(tmp_path):
    row = {"instruction": "Hi", "target": "a"}
    (tmp_path / "line.jsonl.gz").write_bytes(gzip.compress(b"x" * (1 << 24)) * 256)
    (tmp_path / "cell.csv.gz").write_bytes(gzip.compress(b"x" * (1 << 24)) * 256)
    (tmp_path / "deep.jsonl").write_text('{"a": ' + "[" * 5_000_000)
    write_jsonl(tmp_path / "options.jsonl", [row | {"options": ["a"] * 1_000_000}])
    Image.new("1", (25_000, 25_000)).save(tmp_path / "huge.png")
    write_jsonl(tmp_path / "pixels.jsonl", [row | {"image": "huge.png"}])
    write_jsonl(tmp_path / "prompt.jsonl", [row | {"instruction": "a " * 7_000_000}])
    write_jsonl(tmp_path / "within.jsonl", [{"instruction": "<A>", "a": "a " * 3_000_000, "target": "b " * 3_000_000}])
    done = subprocess.run(
        [*MI_FAST, "check", tmp_path],
        env=environment() | {"TOKENIZERS_PARALLELISM": "false"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
        capture_output=True,
        text=True,
    )
    assert done.stderr == f"error: {tmp_path}: 6 faults, listed above\n"
    for name, cause in {
        "line.jsonl.gz": "longer than the limit",
        "cell.csv.gz": "longer than the limit",
        "deep.jsonl": "nested too deeply",
        "options.jsonl": "the limit is 10,000",
        "pixels.jsonl": "limit",
        "prompt.jsonl": "a prompt holds 1,024",
    }.items():
        assert any(line.startswith(f"{tmp_path / name}:1: ") and cause in line for line in done.stdout.splitlines()), (
            name
        )
