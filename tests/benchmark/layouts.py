"""A miniature of all 21 raw layouts, small enough to work out every row by hand. Each photo is 100 x 80."""

import json
import pickle

from PIL import Image

VSR = "visual_spatial_reasoning/visual-spatial-reasoning/data"


def write(root, name, content):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def jsonl(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def photos(root, *names):
    for name in names:
        Image.new("RGB", (100, 80)).save(write(root, name, b""))


def coco_photo(image_id, split="train"):
    return f"MSCOCO2014/{split}2014/COCO_{split}2014_{image_id:012d}.jpg"


def read_rows(output, split, task):
    path = output / split / f"{task}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def write_captions(root, by_image):
    captions = [{"image_id": image_id, "caption": text} for image_id, texts in by_image.items() for text in texts]
    write(root, "MSCOCO2014/annotations/captions_train2014.json", {"annotations": captions})
    photos(root, *map(coco_photo, by_image))


def instances(*objects):
    """From (category, xywh, is crowd) on image 1. Annotation ids count from 0."""
    names = sorted({name for name, *_ in objects})
    return {
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
        "annotations": [
            {"id": number, "image_id": 1, "category_id": names.index(name), "bbox": bbox, "iscrowd": crowd}
            for number, (name, bbox, crowd) in enumerate(objects)
        ],
    }


def write_objects(root, *objects):
    write(root, "MSCOCO2014/annotations/instances_train2014.json", instances(*objects))
    photos(root, coco_photo(1))


def write_regions(root, by_image):
    images = [
        {"id": image_id, "regions": [dict(zip(("phrase", "x", "y", "width", "height"), each)) for each in regions]}
        for image_id, regions in by_image.items()
    ]
    write(root, "visual_genome/region_descriptions.json", images)
    photos(root, *(f"visual_genome/VG_100K_2/{image_id}.jpg" for image_id in by_image))


def _write_questions(root, questions_file, annotations_file, *entries):
    numbered = [{"question_id": number, "image_id": 1} | entry for number, entry in enumerate(entries)]
    write(root, questions_file, {"questions": numbered})
    write(root, annotations_file, {"annotations": numbered[::-1]})


def _answers(*texts):
    return [{"answer": text} for text in texts]


def write_tdiuc(root, *entries):
    _write_questions(
        root,
        "TDIUC/Questions/OpenEnded_mscoco_train2014_questions.json",
        "TDIUC/Annotations/mscoco_train2014_annotations.json",
        *(
            {"question": question, "question_type": kind, "answers": _answers(answer), "image_id": image_id}
            for kind, question, answer, image_id in entries
        ),
    )


TDIUC = {
    "color": ("What color is it?", "red", "blue"),
    "object_presence": ("Is there a cat?", "yes", "no"),
    "object_recognition": ("What animal is it?", "cat", "dog"),
    "scene_recognition": ("Where is this?", "indoor", "outdoor"),
    "counting": ("How many cats?", "two", "three"),
    "sentiment_understanding": ("How does it feel?", "happy", "sad"),
    "positional_reasoning": ("What is on the left?", "lamp", "door"),
    "utility_affordance": ("What can be sat on?", "chair", "bench"),
    "sport_recognition": ("What sport is this?", "tennis", "skiing"),
}


def _write_coco_family(root):
    objects = [
        ("cat", [0, 0, 20, 20], 0),
        ("cat", [30, 0, 20, 20], 0),
        ("dog", [60.1, 0, 20.2, 20], 0),
        ("bird", [90, 60, 30, 30], 0),
        ("bird", [0, 60, 20, 20], 1),
    ]
    write_objects(root, *objects)
    write_captions(root, {1: ["Two  cats.\n"], 2: ["A bus."], 9: ["Held out."]})
    _write_questions(
        root,
        "VQA_V2/v2_OpenEnded_mscoco_train2014_questions.json",
        "VQA_V2/v2_mscoco_train2014_annotations.json",
        {"question": "How many cats?", "multiple_choice_answer": "2"},
        {"question": "Is the bus red?", "multiple_choice_answer": "no", "image_id": 2},
    )
    _write_questions(
        root,
        "OK-VQA/train/OpenEnded_mscoco_train2014_questions.json",
        "OK-VQA/train/mscoco_train2014_annotations.json",
        {"question": "What do they eat?", "answers": _answers("mice", "fish", "fish")},
    )
    for_two_photos = [
        (kind, text, *each) for kind, (text, *answers) in TDIUC.items() for each in zip(answers, (1, 404))
    ]
    write_tdiuc(root, *for_two_photos)
    references = [
        {"ref_id": 0, "ann_id": 1, "image_id": 1, "split": "train", "sentences": [{"raw": "right cat"}]},
        {"ref_id": 1, "ann_id": 0, "image_id": 1, "split": "testA", "sentences": [{"raw": "left cat"}]},
    ]
    write(root, "refcoco+/refcoco+/instances.json", instances(*objects))
    write(root, "refcoco+/refcoco+/refs(unc).p", pickle.dumps(references, protocol=2))
    legible = {"legibility": "legible", "class": "machine printed"}
    writings = {
        "1": legible | {"bbox": [0, 0, 50, 30], "utf8_string": "GO"},
        "2": legible | {"bbox": [50, 40, 50, 30], "utf8_string": "IN"},
        "3": legible | {"bbox": [0, 40, 10, 10], "utf8_string": "tiny"},
        "4": {"bbox": [60, 0, 10, 10], "legibility": "illegible", "class": "handwritten"},
    }
    image = {"id": 3, "file_name": "COCO_val2014_000000000003.jpg", "set": "train"}
    write(root, "coco_text/COCO_Text.json", {"imgs": {"3": image}, "imgToAnns": {"3": [1, 2, 3, 4]}, "anns": writings})
    photos(root, coco_photo(3, "val"))
    write(
        root,
        f"{VSR}/splits/zeroshot/test.jsonl",
        jsonl({"image": f"{9:012d}.jpg", "caption": "A is on B.", "label": 0}),
    )
    photos(root, f"{VSR}/images/{9:012d}.jpg")


def _write_genome_family(root):
    catalog = [{"image_id": number, "width": 100, "height": 80, "coco_id": None} for number in (1, 5)]
    write(root, "visual_genome/image_data.json", catalog)
    regions = [("sky", 0, 0, 40, 40), ("tree ", 30, 0, 40, 20), ("wall", 0, 35, 20, 30), ("car", 80, 60, 40, 40)]
    write_regions(root, {1: regions})
    pairs = [{"question": "What color?", "answer": "Green."}, {"question": "Who?", "answer": "Nobody"}]
    write(root, "visual_genome/question_answers.json", [{"id": 1, "qas": pairs}])
    relationship = {
        "predicate": "ON",
        "subject": {"name": "cup", "x": 10, "y": 10, "w": 10, "h": 10},
        "object": {"names": ["table"], "x": 0, "y": 20, "w": 60, "h": 70},
    }
    write(root, "visual_genome/relationships.json", [{"image_id": 1, "relationships": [relationship]}])
    attributes = {"positive_attributes": ["red"], "negative_attributes": ["blue", "Red"]}
    instance = {"image_id": "1", "instance_id": "1001", "instance_bbox": [5, 5, 10, 20]}
    write(root, "VAW/vaw_dataset/data/train_part2.json", [instance | attributes])
    write(root, "GQA/val_balanced_questions.json", {"q1": {"imageId": "1", "question": "Is it tall?", "answer": "yes"}})
    telling = {"qa_id": 1, "question": "When?", "answer": "Noon.", "multiple_choices": ["Dusk.", "noon", "Dawn."]}
    images = [{"image_id": 1, "split": split, "qa_pairs": [telling]} for split in ("train", "test")]
    write(root, "visual7w/dataset_v7w_telling.json", {"images": images})
    pointing = {"qa_id": 2, "question": "Which is red?", "answer": 0, "multiple_choices": [1, 2, 3]}
    images = [
        {"image_id": 5, "split": "test", "qa_pairs": [pointing]},
        {"image_id": 1, "split": "val", "qa_pairs": [pointing]},
    ]
    boxes = [{"box_id": n, "name": "it", "x": 20 * n - 1, "y": -1, "width": 11, "height": 11} for n in range(4)]
    write(root, "visual7w/dataset_v7w_pointing.json", {"images": images, "boxes": boxes})
    photos(root, "GQA/images/1.jpg", "visual7w/images/v7w_1.jpg", "visual7w/images/v7w_5.jpg")


def _write_the_rest(root):
    votes = [{"BLR": 3, "DRK": 1}, {"BLR": 2, "NON": 2}, {"BLR": 0}]
    write(root, "vizwiz_image_quality/val.json", [{"image": f"{n}.jpg", "flaws": each} for n, each in enumerate(votes)])
    photos(root, *(f"vizwiz_image_quality/val/{n}.jpg" for n in range(3)))
    header = "claim_id,Claim,Evidence,cleaned_truthfulness,ruling_outline\n"
    lines = '7,Cats fly.,"<p>Cats lack wings. We rate it False.</p>",refuted,It is wrong.\n'
    lines += "7,Cats fly.,They &amp; dogs walk.,refuted,\n"
    write(root, "mocheg/mocheg/train/Corpus2.csv", f"{header}{lines}70,No proof.,None seen.,NEI,\n")
    write(root, "mocheg/mocheg/val/Corpus2.csv", f"{header}8,Dogs bark.,They were heard.,supported,\n")
    photos(root, "mocheg/mocheg/train/images/7-proof-01.jpg", "mocheg/mocheg/val/images/8-proof-01.jpg")
    steps = [
        {"headline": text, "img": img} for text, img in (("Boil.", ""), ("Pour.", "1.jpg"), ("Stir.", ""), ("Sip.", ""))
    ]
    write(root, "wikihow/data/1_tea/wikihow.json", {"methods": [{"name": "Making tea", "steps": steps}]})
    write(root, "wikihow/data/2_none/wikihow.json", {})
    question = {
        "annot_id": "val-0",
        "img_fn": "film/a.jpg",
        "metadata_fn": "film/a.json",
        "objects": ["person", "car", "person"],
        "question": ["Why", "is", [2], "sad", "?"],
        "answer_choices": [["It", "rains", "."], [[0, 2], "argued", "."]],
        "answer_label": 1,
    }
    write(root, "VCR/val.jsonl", jsonl(question))
    write(
        root, "VCR/vcr1images/film/a.json", {"boxes": [[1, 2, 30, 40, 0.9], [5, 5, 9, 9, 0.8], [50, 10, 101, 70, 0.7]]}
    )
    pair = {
        "Flickr30K_ID": "77",
        "pairID": "77#1",
        "sentence1": "Caption.",
        "sentence2": "He naps.",
        "gold_label": "neutral",
    }
    write(root, "SNLI-VE/SNLI-VE/data/snli_ve_test.jsonl", jsonl(pair))
    statement = {"sentence": "There is a circle.", "label": "false", "identifier": "3-1", "directory": "2"}
    write(root, "nlvr/nlvr/nlvr/test/test.json", jsonl(statement))
    entry = {"question_id": 1, "image_id": "ab", "question": "what brand?", "answers": ["acme co", "acme", "acme"]}
    write(root, "TextVQA/train_val/TextVQA_0.5.1_val.json", {"data": [entry]})
    write(
        root,
        "hateful_memes/test_unseen.jsonl",
        jsonl({"id": "01", "img": "img/01.png", "text": "me on monday", "label": 0}),
    )
    turns = [{"question": 1, "answer": 0, "answer_options": [1, 0]}, {"question": 0, "answer": 1}]
    dialogue = {"image_id": 4, "dialog": turns}
    data = {"questions": ["how many", "any people"], "answers": ["yes", "two"], "dialogs": [dialogue]}
    write(root, "visdial/visdial_1.0_val.json", {"data": data})
    write(root, "MEDIC/MEDIC_test.tsv", "image_id\timage_path\tdisaster_types\nx\tdata/x.jpg\tnot_disaster\n")
    photos(
        root,
        "wikihow/data/1_tea/image/1.jpg",
        "VCR/vcr1images/film/a.jpg",
        "SNLI-VE/SNLI-VE/data/Flickr30K/images/77.jpg",
        "nlvr/nlvr/nlvr/test/images/2/test-3-1-4.png",
        "TextVQA/train_val/train_images/ab.jpg",
        "hateful_memes/img/01.png",
        "visdial/VisualDialog_val2018/VisualDialog_val2018_000000000004.jpg",
        "MEDIC/data/x.jpg",
    )


def write_every_layout(root):
    _write_coco_family(root)
    _write_genome_family(root)
    _write_the_rest(root)
    return root
