"""CUDA graphs: for real on a GPU, and on a CPU with a stand-in that keeps a graph's fixed inputs and outputs."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import mi_fast
from mi_fast.kernels import backend
from mi_fast.models.ofa.batches.buckets import rounded
from mi_fast.models.ofa.batches.packing import Example, Shape
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.runtime.graphs import Graphed
from mi_fast.runtime.prefetch import prefetched
from mi_fast.training import preparation
from tests.support import largest_difference, make_batch, quick_train, read_jsonl, weights_of

TUNING = {"bins": None, "bpe_size": None, "log_every": 1, "steps": 8, "batch_size": 6, "micro_batch": 3, "eps": 1e-3}


@pytest.fixture
def replays(monkeypatch):
    """Lists the replays. As in a real graph, each overwrites the last one's result."""
    done = []

    def capture(self, arguments):
        results = []

        def replay():
            done.append(self)
            results.append(self._function(*arguments))
            for fixed, new in zip(tree_leaves(results[0]), tree_leaves(results[-1])):
                if isinstance(fixed, torch.Tensor):
                    fixed.copy_(new)
            return results[0]

        return replay

    for method in ("_run_plainly", "_run_in_pool"):
        monkeypatch.setattr(Graphed, method, lambda self, arguments: self._function(*arguments))
    monkeypatch.setattr(Graphed, "_capture", capture)
    return done


def test_a_shape_gets_a_graph_on_its_second_use_up_to_the_limit(replays):
    scaled = Graphed(lambda x, factor: x * factor, limit=2)
    calls = [
        (torch.full((size,), float(value)), factor) for value in range(3) for size, factor in ((1, 2), (1, 3), (2, 2))
    ]
    results = [scaled(*call) for call in calls]
    assert [result.tolist() for result in results] == [(x * factor).tolist() for x, factor in calls]
    assert (scaled.count, len(replays)) == (2, 4)


def losses(model):
    return [line["loss"] for line in read_jsonl(model.parent / "metrics.jsonl")]


def test_training_on_buckets_and_graphs_gives_the_same_weights(replays, squares, start, tmp_path, monkeypatch):
    keys = TUNING | {"model": str(start), "dropout": 0, "missing_image": "omit"}
    plain = quick_train(squares, tmp_path / "plain", **keys)
    monkeypatch.setattr(preparation, "uses_graphs", lambda *_: True)
    graphed = quick_train(squares, tmp_path / "graphed", **keys)
    assert len(replays) > 8
    assert losses(graphed) == pytest.approx(losses(plain), rel=1e-5)
    assert largest_difference(weights_of(graphed), weights_of(plain)) < 2e-6


def assert_graphs_answer_alike(tuned, squares):
    rows = read_jsonl(squares / "test.jsonl")
    plain, graphed = (
        mi_fast.load(tuned, cuda_graphs=switch, precision="fp32", batch_size=2) for switch in (False, True)
    )
    for settings in ({}, {"beam": 2, "min_tokens": 20, "max_tokens": 20}):
        wanted, found = (model.predict(rows, image_root=squares, **settings) for model in (plain, graphed))
        assert [result["prediction"] for result in found] == [result["prediction"] for result in wanted]
        assert [result["logprob"] for result in found] == pytest.approx(
            [result["logprob"] for result in wanted], abs=1e-2
        )


def test_decoding_from_graphs_gives_the_same_answers(replays, tuned, squares):
    assert_graphs_answer_alike(tuned, squares)
    assert len(set(replays)) == 3


@pytest.mark.parametrize("target_tokens", [3, 70])
def test_a_training_pass_never_reads_from_the_device_or_sends_it_constants(target_tokens, tuned):
    seen = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.add(op.overloadpacket.__name__)
            return op(*args, **kwargs or {})

    model = read_model(str(tuned)).build()
    examples = [Example([0, 5, 2], 0, [5] * target_tokens), Example([0, 2], -1, [2], True)]
    shape = rounded(Shape.of(examples, 2, 4)._replace(samples=3))
    batch = make_batch(examples, torch.zeros(shape.images, 32, 32, 3, dtype=torch.uint8), 2, shape)
    with backend.use("triton"), Recorder():
        model(batch, 0.1).backward()
    assert "convolution_backward" in seen
    assert not seen & {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "_unique2", "equal"}


def test_prefetching_keeps_the_order_stays_near_and_passes_on_errors():
    started = []

    def prepare(job):
        started.append(job)
        return 1 / (5 - job)

    items = prefetched(prepare, range(100), torch.device("cpu"), depth=2)
    assert [next(items) for _ in range(5)] == [1 / n for n in (5, 4, 3, 2, 1)]
    with pytest.raises(ZeroDivisionError):
        next(items)
    assert max(started) <= 7


@pytest.mark.gpu
@pytest.mark.parametrize("kernels", ["auto", "triton"])
@pytest.mark.parametrize("ds_config", ["zero0", "zero1", "zero2", "zero2_offload", "zero3"])
def test_the_tuned_path_follows_the_plain_one(ds_config, kernels, squares, start, tmp_path):
    """DALI, the kernels, graphs and bf16 together, against Pillow and the references in fp32."""
    keys = TUNING | {"model": str(start), "dropout": 0}
    plain = quick_train(
        squares, tmp_path / "plain", decoder="pillow", kernels="reference", cuda_graphs=False, precision="fp32", **keys
    )
    fast = quick_train(
        squares,
        tmp_path / "fast",
        ds_config,
        kernels=kernels,
        **keys | {"micro_batch": "auto" if ds_config == "zero1" else 3},
    )
    assert losses(fast) == pytest.approx(losses(plain), rel=0.03)


@pytest.mark.gpu
@pytest.mark.parametrize("kernels", ["auto", "triton"])
def test_dropout_differs_between_replays_and_follows_the_seed(kernels, tuned):
    from mi_fast.models.ofa.batches.batch import to_device
    from mi_fast.models.ofa.network.layers import Dropping

    cuda = torch.device("cuda")
    model = read_model(str(tuned)).build().cast(cuda, torch.bfloat16)
    for module in model.parts(Dropping):
        module.dropout = 0.1
    batch = to_device(
        make_batch([Example([0, 5, 2], 0, [5, 6, 2])], torch.zeros(1, 32, 32, 3, dtype=torch.uint8), 2), cuda
    )
    graphed, results = Graphed(lambda batch: model(batch, 0.1).detach(), 1), []
    with backend.use(kernels):
        for seed in (0, 0, 1, None, 1):
            if seed is not None:
                torch.manual_seed(seed)
            results.append(graphed(batch).item())
    assert graphed.count == 1
    assert len(set(results[1:4])) == 3
    assert results[4] == results[2]


@pytest.mark.gpu
def test_decoding_from_real_graphs_gives_the_same_answers(tuned, squares):
    assert_graphs_answer_alike(tuned, squares)
