"""Pictures inside Parquet, TSV, CSV and JSON stay there, and are read in any order."""

import base64
import gzip
import json
import os
import shutil
import time

import datasets
import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest

from mi_fast.data import row_files
from mi_fast.data.fingerprints import input_files, picture_digests, rows_fingerprint
from mi_fast.data.image_sources import find_image
from mi_fast.data.in_place import record_cache, stretches
from mi_fast.data.in_place.pages import Page
from mi_fast.data.picture_forms import data_uri
from mi_fast.data.pictures import ImageError, open_picture
from mi_fast.runtime.errors import UserError
from mi_fast.schema.values import ImageCodes
from tests.data.forms import opened, photo, pictures_in
from tests.support import write_jsonl

DISTINCT = [photo(seed, side=64 + 24 * (seed % 9), kind=("JPEG", "PNG", "BMP")[seed % 3]) for seed in range(24)]
PICTURES = [*DISTINCT[:9], DISTINCT[8], None, DISTINCT[0], *DISTINCT[9:], DISTINCT[3]]


def in_base64(data, encode=base64.b64encode):
    return encode(data).decode()


def records_with(written, pictures=PICTURES):
    return [{"image": data and written(data), "target": f"row {number}"} for number, data in enumerate(pictures)]


def write_parquet(path, records, **settings):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path, **settings)
    return path


def as_hugging_face(data):
    return {"bytes": data, "path": "a.jpg"}


SMALL_PAGES = {"data_page_size": 100_000, "write_batch_size": 2}
LAYOUTS = {
    "default": {},
    "plain": {"use_dictionary": False},
    "plain pages": {"use_dictionary": False, **SMALL_PAGES},
    "full dictionary": {"dictionary_pagesize_limit": 200_000, **SMALL_PAGES},
    "second version": {"data_page_version": "2.0", "use_dictionary": False, **SMALL_PAGES},
    "row groups": {"row_group_size": 5, "write_page_index": True, "write_page_checksum": True},
    "lengths first": {"use_dictionary": False, "column_encoding": "DELTA_LENGTH_BYTE_ARRAY"},
}


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip", "lz4"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_of_parquet_gives_each_row_its_picture(layout, compression, tmp_path):
    path = tmp_path / "a.parquet"
    write_parquet(path, records_with(as_hugging_face), compression=compression, **LAYOUTS[layout])
    dataset = opened(path)
    for index in np.random.default_rng(0).permutation(len(PICTURES)):
        row = dataset[index]
        assert (row.image and row.image.read()) == PICTURES[index]
        assert row.target.text == f"row {index}"
    assert max(dataset.size_hint(index)[0] for index in range(len(dataset))) < 400  # No picture was copied.


def test_a_picture_in_a_large_snappy_page_costs_little_more_than_its_own_bytes(tmp_path, monkeypatch):
    dataset = opened(write_parquet(tmp_path / "a.parquet", records_with(bytes)))
    sizes = []
    read = stretches.read_stored
    monkeypatch.setattr(stretches, "read_stored", lambda path, at, size: sizes.append(size) or read(path, at, size))
    assert dataset[14].image.read() == PICTURES[14]
    assert sum(sizes) < len(PICTURES[14]) + 2 * 65_536 < sum(map(len, DISTINCT)) / 4


def test_snappy_blocks_that_refer_to_each_other_are_read_together(tmp_path):
    """The format allows it, though its usual compressor never does."""
    noise = np.random.default_rng(0).bytes(70_000)
    literal = bytes([62 << 2]) + (len(noise) - 1).to_bytes(3, "little") + noise
    far_copy = bytes([63 << 2 | 3]) + (69_000).to_bytes(4, "little")
    plain = noise + noise[1000:1064] + noise
    stream = b"\xa0\xc6\x08" + literal + far_copy + literal
    assert pyarrow.decompress(stream, len(plain), "snappy", asbytes=True) == plain
    (tmp_path / "page").write_bytes(stream)
    page = Page(str(tmp_path / "page"), "snappy", 0, len(stream), len(plain))
    assert stretches.read_stretch(page.path, page.stretch(70_010, 100)) == plain[70_010:70_110]


def test_a_codec_that_makes_shuffling_slow_is_named_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(stretches, "_kept_pages", stretches._KeptPages())
    monkeypatch.setattr(stretches, "_SLOW_PAGE_BYTES", 1)
    monkeypatch.setattr(stretches, "_MOST_KEPT_BYTES", 1)
    dataset = opened(write_parquet(tmp_path / "a.parquet", records_with(bytes), compression="zstd", row_group_size=9))
    assert pictures_in(dataset) == PICTURES
    assert not capsys.readouterr().err
    for index in (0, 20) * 3:
        assert dataset[index].image.read() == PICTURES[index]
    assert capsys.readouterr().err.count("slow to read out of order") == 1


def test_pictures_that_are_stored_in_pieces_are_refused(tmp_path):
    settings = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    path = write_parquet(tmp_path / "a.parquet", records_with(bytes, [photo(1), photo(2)]), **settings)
    with pytest.raises(UserError, match=r"a\.parquet:2: .*in one piece.*write the file again"):
        opened(path)


def frame(written):
    return pandas.DataFrame(records_with(written))


WRITERS = {
    "bytes.parquet": lambda path: frame(bytes).to_parquet(path),
    "list.parquet": lambda path: frame(lambda data: [as_hugging_face(data)]).to_parquet(path),
    "base64.parquet": lambda path: frame(in_base64).to_parquet(path),
    "uri.parquet": lambda path: frame(data_uri).to_parquet(path),
    "uri.jsonl": lambda path: write_jsonl(path, records_with(data_uri)),
    "list.jsonl": lambda path: write_jsonl(path, records_with(lambda data: [data_uri(data)])),
    "wrapped.jsonl": lambda path: write_jsonl(path, records_with(lambda data: in_base64(data, base64.encodebytes))),
    "struct.jsonl": lambda path: write_jsonl(path, records_with(lambda data: as_hugging_face(in_base64(data)))),
    "escaped.jsonl": lambda path: frame(data_uri).to_json(path, orient="records", lines=True),
    "array.json": lambda path: path.write_text("\ufeff" + json.dumps(records_with(data_uri), indent=1)),
    "uri.csv": lambda path: frame(data_uri).to_csv(path, encoding="utf-8-sig", lineterminator="\r\n"),
    "base64.tsv": lambda path: frame(in_base64).to_csv(path, sep="\t"),
    "unpadded.tsv": lambda path: frame(lambda data: in_base64(data, base64.urlsafe_b64encode).rstrip("=")).to_csv(
        path, sep="\t"
    ),
}


@pytest.fixture(scope="module")
def loose(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loose")
    for number, data in enumerate(DISTINCT):
        (folder / f"{number}.img").write_bytes(data)
    return opened(write_jsonl(folder / "a.jsonl", records_with(lambda data: f"{DISTINCT.index(data)}.img")))


@pytest.mark.parametrize("name", WRITERS)
def test_each_form_gives_the_pictures_and_digests_of_loose_files(name, loose, tmp_path):
    WRITERS[name](tmp_path / name)
    dataset = opened(tmp_path / name)
    rows = np.arange(len(PICTURES))
    assert pictures_in(dataset) == PICTURES
    assert picture_digests(dataset, rows).tolist() == picture_digests(loose, rows).tolist()
    assert max(dataset.size_hint(index)[0] for index in rows) < 400
    assert set(map(str, input_files(dataset))) == {str(tmp_path / name)}


def test_copies_of_a_picture_are_one_source_and_are_asked_together(tmp_path):
    dataset = opened(write_parquet(tmp_path / "a.parquet", records_with(bytes), row_group_size=4))
    assert len({row.image for row in dataset if row.image}) == len(DISTINCT)
    keys = dataset.image_keys(np.arange(len(dataset))).tolist()
    assert (keys[:10], keys[11], keys[-1]) == ([*range(9), 8], 0, 3)


def test_a_result_names_the_picture_from_any_folder_and_never_a_later_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    same_size = [photo(seed, kind="BMP") for seed in (1, 2)]
    path = write_parquet(tmp_path / "a.parquet", records_with(bytes, same_size), compression="none")
    written = opened(path.relative_to(tmp_path))[1].image.to_json()
    monkeypatch.chdir(tmp_path.parent)
    assert find_image(written, "elsewhere").read() == same_size[1]
    write_parquet(path, records_with(bytes, same_size[::-1]), compression="none")
    with pytest.raises(ImageError, match=r"a\.parquet:2: the file has changed"):
        open_picture(find_image(written))


def test_fingerprints_follow_the_content_and_not_the_place_or_the_packing(tmp_path):
    def prints(folder, pictures=PICTURES, **settings):
        (tmp_path / folder).mkdir()
        dataset = opened(write_parquet(tmp_path / folder / "a.parquet", records_with(bytes, pictures), **settings))
        rows = np.arange(len(dataset))
        return rows_fingerprint(dataset, rows), picture_digests(dataset, rows).tolist(), dataset.fingerprint

    first = prints("first")
    assert prints("moved") == first
    assert prints("packed", compression="zstd", row_group_size=3)[:2] == first[:2]
    same = [one == other for one, other in zip(first, prints("other", [DISTINCT[1], *PICTURES[1:]]))]
    assert same == [True, False, False]


def test_a_bad_picture_is_the_fault_of_its_own_row(tmp_path):
    cells = ["data:image/png;base64,!!!!!!!!", data_uri(b"no picture at all"), data_uri(DISTINCT[0])]
    dataset = opened(write_jsonl(tmp_path / "a.jsonl", [{"image": cell, "target": "a"} for cell in cells]))
    for index, cause in enumerate((":1: its base64 is damaged", ":2: not a picture")):
        with pytest.raises(ImageError, match=cause):
            open_picture(dataset[index].image)
    assert open_picture(dataset[2].image).size == (64, 64)


@pytest.mark.parametrize("written", ["https://example.invalid/a.jpg", [{"bytes": None, "path": "hf://a/b.jpg"}]])
def test_a_url_is_refused_by_name(written, tmp_path):
    (row,) = opened(write_parquet(tmp_path / "a.parquet", [{"image": written, "target": "a"}]))
    with pytest.raises(ImageError, match=r"://.*jpg: URLs are not fetched"):
        open_picture(row.image)


def test_pictures_inside_gzip_are_refused_with_the_way_out(tmp_path):
    path = tmp_path / "a.jsonl.gz"
    path.write_bytes(gzip.compress(json.dumps(records_with(data_uri)[0]).encode()))
    with pytest.raises(UserError, match=r"gz:1: pictures inside a gzip file .* gunzip"):
        opened(path)


def test_pictures_may_be_fields_options_and_targets(tmp_path):
    before, after, other = DISTINCT[:3]
    record = {"before": as_hugging_face(before), "options": [other, after], "target": after, "raw": b"no picture"}
    (row,) = opened(write_parquet(tmp_path / "a.parquet", [record | {"image": before}]), instruction="<BEFORE>")
    parts = [value.parts[0] for value in (row.fields["before"], *row.options, row.target)]
    assert all(isinstance(part, ImageCodes) for part in parts)
    assert [find_image(part.path).read() for part in parts] == [before, other, after, after]


def turns(picture):
    question = [{"type": "image_url", "image_url": {"url": picture}}, {"type": "text", "text": "What?"}]
    answer = [{"type": "text", "text": "Noise."}]
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_conversations_keep_their_pictures_in_place(suffix, tmp_path):
    more = [{"role": role, "content": [{"type": "text", "text": "More"}]} for role in ("user", "assistant")]
    records = [{"messages": turns(data_uri(data)) + more} for data in DISTINCT[:3]]
    dataset = opened((write_jsonl if suffix == "jsonl" else write_parquet)(tmp_path / f"a.{suffix}", records))
    assert pictures_in(dataset) == [data for data in DISTINCT[:3] for _ in range(2)]
    assert [row.target.text for row in dataset][:2] == ["Noise.", "More"]
    assert dataset.size_hint(1)[0] < 600


def test_turns_that_datasets_stores_as_json_are_read_as_turns(tmp_path):
    records = [{"messages": [turns(data_uri(data))[0], {"role": "assistant", "content": "Né"}]} for data in DISTINCT]
    lines = write_jsonl(tmp_path / "a.jsonl", records)
    datasets.Dataset.from_json(str(lines), cache_dir=str(tmp_path / "cache")).to_parquet(tmp_path / "a.parquet")
    dataset = opened(tmp_path / "a.parquet")
    assert pictures_in(dataset) == DISTINCT
    assert (dataset[3].fields["user_turn"].text, dataset[3].target.text) == ("What?", "Né")
    assert dataset.size_hint(3)[0] < 600


def test_a_large_file_is_read_once_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(record_cache, "_LEAST_BYTES_WORTH_REMEMBERING", 0)
    monkeypatch.setattr(record_cache, "SETTLING_NS", 0)
    readings = []
    read = row_files.row_groups
    monkeypatch.setattr(row_files, "row_groups", lambda path: readings.append(path) or read(path))
    path = write_parquet(tmp_path / "a.parquet", records_with(bytes))

    first, second = opened(path), opened(path)
    assert (len(readings), second.fingerprint, pictures_in(second)) == (1, first.fingerprint, PICTURES)
    (entry,) = (tmp_path / "cache/mi_fast/rows").iterdir()
    assert entry.stat().st_size < 400 * len(PICTURES)

    os.truncate(entry, entry.stat().st_size // 2)
    assert pictures_in(opened(path)) == PICTURES
    time.sleep(0.02)
    write_parquet(path, records_with(bytes, PICTURES[::-1]))
    assert pictures_in(opened(path)) == PICTURES[::-1]
    assert opened(path, "answer=target", "<ANSWER>", needs_target=False)[0].fields["answer"].text == "row 0"
    assert len(readings) == 4

    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("A file, so nothing can be kept.")
    assert pictures_in(opened(path)) == PICTURES[::-1]


def test_a_damaged_parquet_file_is_one_fault(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", records_with(bytes))
    content = path.read_bytes()
    path.write_bytes(content[:4] + bytes(len(content) // 2) + content[4 + len(content) // 2 :])
    with pytest.raises(UserError, match=r"a\.parquet: not a readable Parquet file"):
        opened(path)
