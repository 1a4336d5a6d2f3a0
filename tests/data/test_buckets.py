"""Cutting and padding, played on the host with lengths like MultiInstruct's and Natural Instructions'."""

import random

import pytest

from bench.workloads import MULTI_INSTRUCT, NATURAL_INSTRUCTIONS, _real_length
from mi_fast.data.sampling import balanced_shares
from mi_fast.models.ofa.batches.buckets import GRAPH_LIMIT, rounded
from mi_fast.models.ofa.batches.cutting import Cutter, Forecast
from mi_fast.models.ofa.batches.packing import Example

PATCHES = 576
BLACK = 0


def drawn(draw, count, text_share):
    examples = []
    for _ in range(count):
        is_text = draw.random() < text_share
        prompt, target = (_real_length(draw, *law) for law in (NATURAL_INSTRUCTIONS if is_text else MULTI_INSTRUCT))
        examples.append(Example(range(prompt), BLACK if is_text else draw.getrandbits(40), range(target)))
    return examples


def play(ranks, rows_per_rank, text_share, steps):
    """The share of steps in which some rank misses its graph, the padding's share, and the planned graphs."""
    draw = random.Random(0)
    forecast = Forecast(drawn(draw, 2000, text_share), rows_per_rank, steps)
    planner = Cutter(PATCHES, most_rows=32, forecasts=[forecast])
    planned = planner.plan_buckets()
    cutters = [Cutter(PATCHES, most_rows=32) for _ in range(ranks)]
    for cutter in cutters:
        cutter.plan_buckets()
        cutter.buckets.shapes = list(planned)
    captured = [set(planned) for _ in range(ranks)]

    missed_steps = needed_cost = padded_cost = 0
    for _ in range(steps):
        examples = drawn(draw, ranks * rows_per_rank, text_share)
        costs = [len(example.prompt) + PATCHES * (1 if example.image == BLACK else 4 / 3) for example in examples]
        is_missed = False
        for cutter, graphs, share in zip(cutters, captured, balanced_shares(costs, ranks)):
            for part in cutter.cut([examples[index] for index in share]):
                needed = cutter.needed(part.examples)
                assert part.shape.covering(needed) == part.shape
                needed_cost += cutter.cost(needed)
                padded_cost += cutter.cost(part.shape)
                is_missed |= part.shape not in graphs
                if len(graphs) < GRAPH_LIMIT:
                    graphs.add(part.shape)
        missed_steps += is_missed
    return missed_steps / steps, padded_cost / needed_cost - 1, len(planned)


@pytest.mark.parametrize(
    ("rows_per_rank", "text_share", "most_padding"), [(32, 0, 0.05), (32, 0.5, 0.08), (8, 0.5, 0.12)]
)
def test_one_of_eight_ranks_misses_its_graph_in_under_one_step_of_a_hundred(rows_per_rank, text_share, most_padding):
    missed, padding, _ = play(ranks=8, rows_per_rank=rows_per_rank, text_share=text_share, steps=3000)
    assert missed < 0.01
    assert padding < most_padding


def test_a_short_run_plans_few_graphs():
    assert play(ranks=1, rows_per_rank=32, text_share=0.5, steps=20)[2] <= 2


def test_rows_are_cut_evenly_and_in_order_within_the_budget():
    examples = [Example(range(900), image, range(100)) for image in range(64)]
    cutter = Cutter(PATCHES, most_rows=32)
    assert [len(part.examples) for part in cutter.cut(examples)] == [32, 32]
    cutter.token_budget = 40_000
    parts = cutter.cut(examples)
    assert [len(part.examples) for part in parts] == [16] * 4
    assert [example for part in parts for example in part.examples] == examples
    assert all(cutter.cost(rounded(part.shape)) <= 40_000 for part in parts)
    cutter.token_budget = 1
    assert [len(part.examples) for part in cutter.cut(examples)] == [1] * 64


def test_no_bucket_is_above_the_budget():
    draw = random.Random(0)
    long = [Example(range(draw.randint(20, 1024)), image, range(draw.randint(2, 200))) for image in range(500)]
    cutter = Cutter(PATCHES, most_rows=32, token_budget=20_000, forecasts=[Forecast(long[:100], 64, 1000)])
    cutter.plan_buckets()
    shapes = {part.shape for _ in range(200) for part in cutter.cut(draw.sample(long, 64))}
    assert max(map(cutter.cost, shapes)) <= 20_000
    assert len(shapes) < GRAPH_LIMIT
