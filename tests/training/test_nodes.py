"""Two nodes: CPU ranks in two network namespaces, joined by a virtual cable and to nothing else."""

import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from tests.processes import MI_FAST, environment, key_values, wait_until
from tests.ranks import run_together
from tests.support import QUICK, largest_difference, quick_train, weights_of

ADDRESSES = "10.77.0.1", "10.77.0.2"
CABLE = "cable"
KEYS = {"steps": 3, "dropout": 0, "eps": 1e-3, "precision": "fp32", "valid_rows_per_task": 2}


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True)


@pytest.fixture(scope="module")
def nodes():
    """For each node, the words that run a command on it."""
    if not shutil.which("ip"):
        pytest.skip("two nodes need `ip`, from iproute2")
    names = [f"mi-fast-{os.getpid()}-{number}" for number in range(2)]
    with ExitStack() as stack:
        try:
            for name in names:
                ip("netns", "add", name)
                stack.callback(ip, "netns", "delete", name)
            ip("-n", names[0], "link", "add", CABLE, "type", "veth", "peer", "name", CABLE, "netns", names[1])
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces cannot be made here: {error.stderr.strip()}")
        for name, address in zip(names, ADDRESSES):
            ip("-n", name, "address", "add", f"{address}/24", "dev", CABLE)
            for link in ("lo", CABLE):
                ip("-n", name, "link", "set", link, "up")
        yield [["ip", "netns", "exec", name] for name in names]


def node_environment():
    return environment() | {"GLOO_SOCKET_IFNAME": CABLE}


def as_slurm_starts_them():
    shared = {"MASTER_ADDR": ADDRESSES[0], "MASTER_PORT": "29500", "WORLD_SIZE": "2", "LOCAL_RANK": "0"}
    return [node_environment() | shared | {"RANK": str(rank)} for rank in range(2)]


def with_its_own(folder, original=None):
    """The words that give a command a disk of its own at `folder`, empty or with the files of `original`."""
    mount = f"mount --bind '{original}'" if original else "mount -t tmpfs none"
    return ["sh", "-c", f"{mount} '{folder}' && exec \"$@\"", "sh"]


def training(squares, output, **keys):
    return key_values(QUICK | KEYS | {"data": squares, "valid_data": squares / "test.jsonl", "output": output} | keys)


def test_two_nodes_train_and_validate_as_one_does(nodes, squares, tmp_path):
    hostfile = tmp_path / "hostfile"
    hostfile.write_text("".join(f"{address} slots=1\n" for address in ADDRESSES))
    launcher = "deepspeed", "--hostfile", hostfile, "--no_ssh", "--master_addr", ADDRESSES[0]
    commands = [
        [*node, *launcher, "--node_rank", rank, "--module", "mi_fast.train", *training(squares, tmp_path / "two")]
        for rank, node in enumerate(nodes)
    ]
    ended = run_together(commands, [node_environment()] * 2, timeout_s=600)
    assert [status for status, _ in ended] == [0, 0], ended
    assert "on 2 x cpu" in ended[0][1]
    assert (tmp_path / "two/valid/step-00000003/scores.json").exists()
    one = quick_train(squares, tmp_path / "one", **KEYS)
    assert largest_difference(weights_of(one), weights_of(tmp_path / "two/model")) < 2e-6


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_an_output_that_the_nodes_do_not_share_is_refused_at_the_start(command, nodes, squares, start, tmp_path):
    output = tmp_path / "output"
    flags = ["--model", start, "--data", squares, "--output", output]
    arguments = [*MI_FAST, command, *(training(squares, output) if command == "train" else flags)]
    commands = [[*nodes[0], *arguments], [*nodes[1], *with_its_own(tmp_path), *arguments]]
    ended = run_together(commands, as_slurm_starts_them(), timeout_s=600)
    assert [status for status, _ in ended] == [1, 1], ended
    assert "does not see what rank 0 writes there" in ended[0][1]
    assert [path.name for path in output.iterdir() if not path.name.startswith(".lock")] == []


def test_nodes_with_different_data_are_refused(nodes, squares, tmp_path):
    other = shutil.copytree(squares, tmp_path / "other")
    (other / "train.jsonl").write_text((squares / "train.jsonl").read_text().partition("\n")[2])
    arguments = [*MI_FAST, "train", *training(squares, tmp_path / "run")]
    commands = [[*nodes[0], *arguments], [*nodes[1], *with_its_own(squares, other), *arguments]]
    ended = run_together(commands, as_slurm_starts_them(), timeout_s=600)
    assert [status for status, _ in ended] == [1, 1], ended
    assert "differs from rank 0 in its data" in ended[0][1]


def test_a_killed_node_ends_the_job(nodes, squares, tmp_path):
    arguments = [*MI_FAST, "train", *training(squares, tmp_path, steps=1_000_000, save_every=2)]

    def kill_the_second(processes):
        wait_until(lambda: any(tmp_path.glob("checkpoints/step-*")), processes[0])
        processes[1].kill()

    commands = [[*node, *arguments] for node in nodes]
    (status, output), _ = run_together(commands, as_slurm_starts_them(), timeout_s=60, meanwhile=kill_the_second)
    assert status == 1
    assert output.splitlines()[-1].startswith("error: ")
