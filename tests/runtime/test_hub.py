"""Fetching from the hub: one commit, one weight format, and a message for each way to fail."""

import json

import pytest
from huggingface_hub import constants

from mi_fast.runtime.errors import UserError
from mi_fast.runtime.hub import commit_of, find_files, find_whole_model
from tests.mock_hub import as_a_new_process, mock_hub

NAME = "lab/model"
FILES = {"config.json": b"{}", "merges.txt": b"a b", "model.safetensors": b"old"}
INDEX = json.dumps({"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}).encode()
SHARDS = {"model.safetensors.index.json": INDEX, "model-1.safetensors": b"1", "model-2.safetensors": b"2"}
COPIES = {"tf_model.h5": b"tf", "consolidated.safetensors": b"c", "onnx/config.json": b"o", "modeling.py": b"p"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with mock_hub(monkeypatch, tmp_path / "cache") as server:
        yield server


@pytest.mark.parametrize(
    ("wanted", "others"),
    [
        ({"model.safetensors": b"s"}, {"pytorch_model.bin": b"b"}),
        (SHARDS, {"pytorch_model.bin": b"b", "pytorch_model.bin.index.json": b"{}"}),
        ({"pytorch_model.bin": b"b"}, {}),
    ],
)
def test_one_weight_format_is_fetched(wanted, others, hub):
    hub.push(NAME, {"config.json": b"{}"} | wanted | others | COPIES)
    folder = find_whole_model(NAME)
    assert sorted(hub.downloads) == sorted(["config.json", *wanted])
    assert {name: (folder / name).read_bytes() for name in wanted} == wanted


def test_all_files_come_from_one_commit_even_if_the_branch_moves(hub):
    old = hub.push(NAME, FILES)
    assert (find_files(NAME, ["config.json", "absent.json"]) / "config.json").exists()
    assert hub.downloads == ["config.json"]
    new = hub.push(NAME, FILES | {"model.safetensors": b"new"})
    assert (find_whole_model(NAME) / "model.safetensors").read_bytes() == b"old"
    assert commit_of(NAME) == old

    as_a_new_process()
    assert commit_of(NAME) == new != old
    assert (find_whole_model(NAME) / "model.safetensors").read_bytes() == b"new"
    assert (find_whole_model(NAME, revision=old) / "model.safetensors").read_bytes() == b"old"


@pytest.mark.parametrize("revision", [None, "refs/pr/1"])
def test_the_cache_serves_without_the_hub_and_says_so(revision, hub, capsys):
    commit = hub.push(NAME, FILES, branch=revision or "main")
    folder = find_whole_model(NAME, revision)
    hub.stop()
    as_a_new_process()
    assert find_whole_model(NAME, revision) == find_whole_model(NAME, commit) == folder
    assert f"Using the cached copy of {NAME}, at commit {commit}, since http" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cached", "message"),
    [([], "its weights are not in"), (list(SHARDS)[:2], "model-2.safetensors is not in")],
)
def test_a_part_in_the_cache_does_not_pass_for_the_whole(cached, message, hub):
    hub.push(NAME, {"config.json": b"{}"} | SHARDS)
    find_files(NAME, ["config.json", *cached])
    hub.stop()
    as_a_new_process()
    with pytest.raises(UserError, match=f"{message} the cache, and .* could not be reached"):
        find_whole_model(NAME)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("mistyped", "lab/modle: no such folder, no copy in the cache, and the hub has no such model"),
        ("revision", "at revision v2: .* no such branch, tag or commit"),
        ("gated", "the model is gated: accept its terms"),
        ("offline", "HF_HUB_OFFLINE is set"),
        ("unreachable", "http://127.0.0.1:.* could not be reached"),
        ("down", "answered with status 503: try again later"),
        ("forbidden", "answered with status 403: check HF_TOKEN"),
        ("unwritable", "cache cannot be written .*: set HF_HUB_CACHE"),
        ("no weights", "has no weights under any of the names"),
    ],
)
def test_faults_are_told_apart(fault, message, hub, monkeypatch, tmp_path):
    hub.push(NAME, {"config.json": b"{}"} if fault == "no weights" else FILES)
    hub.status = {"down": 503, "forbidden": 403}.get(fault)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", fault == "offline")
    if fault == "gated":
        hub.gated.add(NAME)
    if fault == "unreachable":
        hub.stop()
    if fault == "unwritable":
        (tmp_path / "cache").touch()  # A mode would not stop root.
    with pytest.raises(UserError, match=message):
        find_whole_model("lab/modle" if fault == "mistyped" else NAME, "v2" if fault == "revision" else None)


def test_paths_never_reach_the_hub(hub, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    hub.push("runs/b", FILES)
    (tmp_path / "runs/a").mkdir(parents=True)
    assert find_whole_model("runs/a").samefile(tmp_path / "runs/a")
    assert commit_of("runs/a") is None
    with pytest.raises(UserError, match="runs/b: no such file or folder"):
        find_whole_model("runs/b")
    with pytest.raises(UserError, match="only a model on the hub has a revision"):
        find_whole_model("runs/a", "main")
