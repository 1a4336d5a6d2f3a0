"""The C++ entry points against plain Python, and on arbitrary input. `make asan` runs these under AddressSanitizer."""

import contextlib
import sys
import threading
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from mi_fast import _native

BOS, PAD, EOS = 0, 1, 2
sequences = st.lists(st.lists(st.integers(3, 6), max_size=5), min_size=1, max_size=6)
small = st.integers(-2, 40)


@given(sequences, st.data(), st.integers(0, 4), st.integers(0, 3))
def test_packed_prompts_unpack_to_their_patches_and_ids(prompts, data, patches, spare):
    images = data.draw(st.lists(st.integers(-1, 2), min_size=len(prompts), max_size=len(prompts)))
    text = sum(map(len, prompts))
    slots = len(prompts) + spare, 3, text + spare, text + patches * sum(i >= 0 for i in images) + spare
    ids, source, starts, offsets = _native.pack_prompts(prompts, images, patches, slots, PAD)
    assert (len(offsets), len(starts) - 1, len(ids), len(source)) == (slots[0], slots[0], *slots[2:])
    table = [(image, patch) for image in range(3) for patch in range(patches)] + ids.tolist()
    unpacked = [[table[row] for row in source[first:end]] for first, end in pairwise(starts)]
    wanted = [
        [(image, patch) for patch in range(patches * (image >= 0))] + prompt for prompt, image in zip(prompts, images)
    ]
    assert unpacked == wanted + [[]] * spare
    assert offsets.tolist() == [patches * (image < 0) for image in images] + [0] * spare


@given(sequences, st.integers(0, 3))
def test_packed_targets_are_shifted_by_one(targets, spare):
    count = sum(map(len, targets))
    ids, labels, positions, starts = _native.pack_targets(targets, len(targets) + spare, count + spare, BOS, PAD)
    assert ids.tolist() == [i for target in targets for i in [BOS, *target][:-1]] + [PAD] * spare
    assert labels.tolist() == [i for target in targets for i in target] + [-1] * spare
    assert positions.tolist() == [i for target in targets for i in range(len(target))] + [0] * spare
    assert np.diff(starts).tolist() == [*map(len, targets), *[0] * spare]


@given(st.lists(sequences, min_size=1, max_size=3))
def test_a_trie_has_one_node_for_each_prefix_and_spells_each_option(samples):
    samples = [[[*option, EOS] for option in options] for options in samples]
    tries = _native.build_tries(samples, BOS, EOS)
    prefixes = [tuple(tries["node_tokens"][path[path >= 0]]) for path in tries["paths"]]
    assert tries["node_depths"].tolist() == [len(prefix) - 1 for prefix in prefixes]
    option_edges = iter(tries["option_edges"])
    for options, first, end in zip(samples, tries["starts"], tries["starts"][1:]):
        assert sorted(prefixes[first:end]) == sorted({(BOS, *o[:n]) for o in options for n in range(len(o))})
        for option, edges in zip(options, option_edges):
            edges = edges[edges >= 0]
            assert tries["edge_tokens"][edges].tolist() == option
            assert [*tries["edge_nodes"][edges], -1] == [first, *tries["edge_children"][edges]]
    assert np.repeat(range(len(prefixes)), np.diff(tries["first_edges"])).tolist() == tries["edge_nodes"].tolist()


@given(arrays(np.float32, (5, 7), elements=st.integers(-3, 3)), arrays(np.float32, 7, elements=st.integers(-1, 1)))
def test_the_best_code_is_the_first_largest(products, offsets):
    assert _native.best_codes(products, offsets).tolist() == (products + offsets).argmax(1).tolist()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("bin_boxes", (np.full((1, 4), np.nan), np.ones((1, 2)), 64, 64, 10)),
        ("bin_boxes", (np.ones((1, 4)), np.zeros((1, 2)), 64, 64, 10)),
        ("bin_boxes", (np.ones((2, 4)), np.ones((1, 2)), 64, 64, 10)),
        ("bin_boxes", (np.ones((1, 4)), np.ones((1, 2)), 65, 64, 10)),
        ("unbin_boxes", (np.full((1, 4), 10, np.int32), np.ones((1, 2)), 64, 64, 10)),
        ("pack_prompts", ([[5]], [1], 4, (1, 1, 1, 9), PAD)),
        ("pack_prompts", ([[5]], [0], 2**31 - 1, (1, 1, 1, 9), PAD)),
        ("pack_targets", ([[5, 5]], 1, 1, BOS, PAD)),
        ("build_tries", ([[[5]]], BOS, EOS)),
        ("build_tries", ([[[EOS, EOS]]], BOS, EOS)),
        ("build_tries", ([[]], BOS, EOS)),
        ("best_codes", (np.full((1, 2), np.nan, np.float32), np.zeros(2, np.float32))),
        ("shift_range", (np.array([8], np.int32), 0, 100, 8)),
    ],
)
def test_bad_arguments_are_refused(name, arguments):
    with pytest.raises(ValueError, match=r"\w"):
        getattr(_native, name)(*arguments)


def any_array(dtype, columns):
    return arrays(dtype, array_shapes(min_dims=0, min_side=0, max_side=4) | st.tuples(st.just(2), st.just(columns)))


any_ids = st.lists(st.lists(small, max_size=4), max_size=4)
any_int = small | st.integers(-(2**31), 2**31 - 1)
ARBITRARY_CALLS = {
    "bin_boxes": st.tuples(any_array(np.float64, 4), any_array(np.float64, 2), any_int, any_int, any_int),
    "unbin_boxes": st.tuples(any_array(np.int32, 4), any_array(np.float64, 2), any_int, any_int, any_int),
    "pack_prompts": st.tuples(
        any_ids, st.lists(small, max_size=4), any_int, st.tuples(small, any_int, small, small), small
    ),
    "pack_targets": st.tuples(any_ids, small, small, small, small),
    "build_tries": st.tuples(st.lists(any_ids, max_size=3), small, small),
    "best_codes": st.tuples(any_array(np.float32, 3), arrays(np.float32, st.integers(0, 4))),
    "shift_range": st.tuples(any_array(np.int32, 1), any_int, any_int, any_int),
}


@pytest.mark.parametrize("name", ARBITRARY_CALLS)
@given(data=st.data())
def test_arbitrary_arguments_give_finite_results_or_a_value_error(name, data):
    with contextlib.suppress(ValueError):
        result = getattr(_native, name)(*data.draw(ARBITRARY_CALLS[name]))
        results = result.values() if isinstance(result, dict) else result if isinstance(result, tuple) else [result]
        assert all(np.isfinite(array).all() for array in results)


def test_other_threads_run_during_a_call():
    boxes, sizes, events = np.ones((500_000, 4)), np.ones((500_000, 2)), []
    go = threading.Event()
    other = threading.Thread(target=lambda: go.wait() and events.append("other"))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Only a call that gives up the GIL now lets the other thread in.
    try:
        go.set()
        for _ in range(200):
            if not events:
                _native.bin_boxes(boxes, sizes, 64, 64, 10)
        assert events == ["other"]
    finally:
        sys.setswitchinterval(interval)
        other.join()
