"""Every family's answers against those of transformers itself."""

import json
from functools import cache
from itertools import pairwise
from string import ascii_letters

import pytest

import mi_fast
from mi_fast.kernels import backend
from mi_fast.models.transformers.answering import heads, ranking, shared
from tests.support import read_jsonl, run_cli
from tests.tiny_vlms import END, FAMILIES
from tests.vlm.library import Library

SHARING = ["llava", "idefics3", "qwen2_5_vl", "gemma3"]
TEXTS = ["What colour is the square?", "What colour is it? Describe the picture, one two three."]
OPTIONS = ["red", "green or blue", "green", "green or red"]


@pytest.fixture(scope="module")
def library(tiny):
    return cache(lambda family: Library(tiny(family)))


def rows_for(model, photos, **more):
    pictures = photos[:2] if model.answerer.inputs.needs_picture else [*photos[:2], None]
    return [{"image": photo, "instruction": text, **more} for photo in pictures for text in TEXTS]


def same_rules(model):
    inputs = model.answerer.inputs
    stops = list(inputs.template.stop_ids)
    return {"eos_token_id": stops, "suppress_tokens": list(inputs.picture_ids), "min_new_tokens": 1}


def logprobs(results):
    return [option["logprob"] for result in results for option in result["options"]]


@pytest.mark.parametrize("family", FAMILIES)
def test_free_answers_are_those_of_generate(family, loaded, library, photos):
    model = loaded(family)
    assert model.answerer.describe()["sharing"] == (family in SHARING)
    rows = rows_for(model, photos)
    results = model.predict(rows, max_tokens=6)
    for row, result in zip(rows, results, strict=True):
        tokens, logprob = library(family).generate(
            row["image"], row["instruction"], max_new_tokens=6, **same_rules(model)
        )
        assert (result["prediction"], result["logprob"]) == (
            library(family).text(tokens),
            pytest.approx(logprob, abs=1e-4),
        )
    assert len({result["logprob"] for result in results}) == len(rows)


@pytest.mark.parametrize("family", FAMILIES)
def test_options_get_the_log_probabilities_of_generate(family, loaded, library, photos):
    model = loaded(family)
    rows = rows_for(model, photos, options=OPTIONS[:3])[::2]
    tokenizer = library(family).processor.tokenizer
    end = "<end>" if library(family).processor.chat_template else "<eos>"
    expected = [
        library(family).logprob(
            row["image"], row["instruction"], tokenizer.encode(option + end, add_special_tokens=False)
        )
        for row in rows
        for option in row["options"]
    ]
    assert logprobs(model.predict(rows)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", ["qwen2_5_vl", "t5gemma2"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"beam": 3, "length_penalty": 0.5}, {"num_beams": 3, "length_penalty": 0.5, "early_stopping": True}),
        ({"sample": True, "top_k": 1}, {}),
    ],
)
def test_search_settings(family, ours, theirs, loaded, library, photos):
    model = loaded(family)
    rows = rows_for(model, photos)[:2]
    for row, result in zip(rows, model.predict(rows, max_tokens=4, **ours)):
        settings = {"max_new_tokens": 4, **same_rules(model), **theirs}
        tokens, logprob = library(family).generate(row["image"], row["instruction"], **settings)
        assert (result["prediction"], result["logprob"]) == (
            library(family).text(tokens),
            pytest.approx(logprob, abs=1e-4),
        )


def test_no_ngram_is_repeated_and_no_answer_is_too_short(loaded, photos, monkeypatch):
    model = loaded("idefics3")
    template = model.answerer.inputs.template
    monkeypatch.setattr(template, "text_of", lambda ids: " ".join(map(str, ids)))

    def tokens(**settings):
        (result,) = model.predict(rows_for(model, photos)[:1], max_tokens=30, **settings)
        return [int(token) for token in result["prediction"].split()]

    usual = tokens()
    assert len(set(pairwise(usual))) < len(usual) - 1
    varied = tokens(no_repeat_ngram=2)
    assert len(set(pairwise(varied))) == len(varied) - 1
    assert len(set(tokens(no_repeat_ngram=1))) == 30

    monkeypatch.setattr(template, "stop_ids", tuple(range(100, 360)))
    assert len(tokens()) < 8 <= len(tokens(min_tokens=8))


def test_sampled_answers_depend_on_the_seed_and_not_on_the_batch_or_the_way(loaded, photos):
    rows = rows_for(loaded("llava"), photos)

    def sampled(model, rows, seed):
        return [result["prediction"] for result in model.predict(rows, sample=True, seed=seed, max_tokens=5)]

    together = sampled(loaded("llava"), rows, seed=1)
    assert together[2:3] == sampled(loaded("llava"), rows[2:3], seed=1)
    assert together == sampled(loaded("llava", sharing=False), rows, seed=1)
    assert together != sampled(loaded("llava"), rows, seed=2)


@pytest.mark.parametrize("family", ["gemma3", "paligemma"])
def test_constrained_answers_are_options_and_a_wide_beam_finds_the_best(family, loaded, photos):
    model = loaded(family)
    rows = rows_for(model, photos, options=OPTIONS)[:2]
    ranked = model.predict(rows)
    for settings in ({}, {"renormalise": True, "beam": 2}, {"sample": True}):
        for result, of_all in zip(model.predict(rows, decode="constrained", **settings), ranked):
            own = of_all["options"][OPTIONS.index(result["prediction"])]
            assert result["logprob"] == pytest.approx(own["logprob"], abs=1e-4)
    widest = model.predict(rows, decode="constrained", beam=4, length_penalty=0)
    assert [result["prediction"] for result in widest] == [result["prediction"] for result in ranked]


@pytest.mark.parametrize("family", SHARING)
def test_a_gpus_batching_and_attention_change_nothing(family, loaded, photos, monkeypatch):
    """Heads of several pictures at once, torch's attention, and everything cut into small parts."""
    model = loaded(family)
    rows = [
        {"image": photo, "instruction": text * 3, "options": OPTIONS} for photo in [*photos, None] for text in TEXTS
    ]
    expected = logprobs(model.predict(rows))
    monkeypatch.setattr(shared.SharedWay, "_heads_at_once", lambda *_: 4)
    with backend.use("reference"):
        assert logprobs(model.predict(rows)) == pytest.approx(expected, abs=1e-4)
        monkeypatch.setattr(shared, "_LANE_TOKENS", 1)
        monkeypatch.setattr(ranking, "_NODES_PER_PASS", 3)
        assert logprobs(model.predict(rows)) == pytest.approx(expected, abs=1e-4)


def test_long_answers_outgrow_their_first_slots(loaded, photos):
    rows = rows_for(loaded("gemma3"), photos)[:2]
    ways = loaded("gemma3"), loaded("gemma3", sharing=False)
    ours, plain = (model.predict(rows, min_tokens=90, max_tokens=90) for model in ways)
    assert [result["logprob"] for result in ours] == pytest.approx([result["logprob"] for result in plain], abs=1e-3)


@pytest.mark.parametrize("sharing", [True, False])
def test_the_tower_runs_once_a_picture_however_many_batches_ask_about_it(sharing, loaded, photos):
    model = loaded("llava", batch_size=3, sharing=sharing)
    rows = [
        {"image": photo, "instruction": f"Is it {n}?", "options": OPTIONS[:2]} for n in range(7) for photo in photos
    ]
    seen = []
    with model.answerer.model.model.vision_tower.register_forward_hook(lambda *_: seen.append(1)):
        results = model.predict(rows)
    assert len(seen) == len(photos)
    assert logprobs(results) == pytest.approx(logprobs(loaded("llava").predict(rows)), abs=1e-4)


def test_the_best_options_are_found_without_scoring_all(loaded, photos):
    model = loaded("llava")
    options = list(ascii_letters)
    rows = [{"image": photos[0], "instruction": "Which?", "options": options}]
    head = model.answerer.model.lm_head
    nodes = []

    def sure_to_end(_, inputs, logits):
        """As a trained model is, after a whole option."""
        if logits.shape[1] > 1:
            logits[..., END] += 10
        nodes.append(logits.shape[1])

    with head.register_forward_hook(sure_to_end):
        (of_all,) = model.predict(rows)
        all_nodes = sum(nodes)
        (best,) = model.predict(rows, top=2)
    expected = sorted(of_all["options"], key=lambda option: -option["logprob"])[:2]
    assert [option["option"] for option in best["options"]] == [option["option"] for option in expected]
    assert logprobs([best]) == pytest.approx([option["logprob"] for option in expected], abs=1e-3)
    assert sum(nodes) - all_nodes < all_nodes / 2


def test_a_model_that_cannot_share_says_so_or_is_refused(tiny, capsys):
    mi_fast.load(tiny("paligemma"), precision="bf16")
    assert "Each prompt runs alone" in "".join(capsys.readouterr())
    with pytest.raises(mi_fast.UserError, match=r"cannot share its work.*look ahead"):
        mi_fast.load(tiny("paligemma"), sharing=True)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_trial_notices_wrong_positions(precision, tiny, monkeypatch):
    right = heads.Head
    monkeypatch.setattr(heads, "Head", lambda length, position, states: right(length, length, states))
    assert not mi_fast.load(tiny("qwen2_5_vl"), precision=precision).answerer.describe()["sharing"]


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.1), ("int8", 0.3)])
def test_lower_precisions_share_and_stay_close(precision, tolerance, loaded, photos):
    model = loaded("idefics3", precision=precision)
    assert model.answerer.describe()["sharing"]
    rows = rows_for(model, photos, options=["red", "no"])
    assert logprobs(model.predict(rows)) == pytest.approx(logprobs(loaded("idefics3").predict(rows)), abs=tolerance)


def test_evaluate_and_probe_take_options_boxes_and_rows_without_a_picture(tiny, squares, tmp_path, capsys):
    common = "--model", tiny("qwen2_5_vl"), "--data", squares, "--box-convention", "pixels"
    status, _, error = run_cli(capsys, "evaluate", *common, "--max-tokens", 3, "--output", tmp_path / "e")
    assert status == 0, error
    lines = read_jsonl(tmp_path / "e/predictions.jsonl")
    assert {line["task"] for line in lines} == {"colour", "find", "echo"}
    assert all(line["ranked"] in line["options"] for line in lines if line["task"] == "colour")
    recorded = json.loads((tmp_path / "e/scores.json").read_text())["model"]
    assert (recorded["sharing"], recorded["box_convention"], recorded["precision"]) == (True, "pixels", "fp32")

    status, _, error = run_cli(
        capsys, "probe", *common, "--tasks", "colour", "--decode", "rank", "--output", tmp_path / "p"
    )
    assert status == 0, error
    assert json.loads((tmp_path / "p/probes.json").read_text())["option_order"]["tasks"]["colour"]["rows"] == 4


def test_a_written_box_comes_back_in_pixels(loaded, photos, monkeypatch):
    model = loaded("llava")
    monkeypatch.setattr(model.answerer.inputs.template, "text_of", lambda ids: "It is at [100, 500, 500, 1000].")
    (result,) = model.predict([{"image": photos[0], "instruction": "Where?", "output": "box"}], max_tokens=1)
    assert result["prediction"] == [3, 20, 15, 40]
