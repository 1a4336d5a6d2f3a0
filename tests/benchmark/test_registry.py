import subprocess
import sys
from collections import Counter

import pytest

from mi_fast.benchmark.registry import CLUSTERS, TASKS, is_paper_text_task, is_text_task
from mi_fast.benchmark.tasks import DERIVATIONS
from mi_fast.schema.templates import Template

RESERVED = {
    "task",
    "id",
    "image",
    "instruction",
    "target",
    "references",
    "output",
    "metric",
    "box_format",
    "orientation",
}


def test_tasks_fall_into_the_papers_groups_and_clusters():
    assert Counter(task.cluster for task in TASKS.values()) == {1: 14, 2: 16, 3: 11, 4: 6, 5: 6, None: 9}
    assert all((task.split == "train") == (task.cluster in CLUSTERS) for task in TASKS.values())
    assert len({task.group for task in TASKS.values()}) == 10


def test_each_task_has_a_derivation_from_the_source_that_it_names():
    sources = {name: ", ".join(each.dataset for each in found.sources) for name, found in DERIVATIONS.items()}
    assert sources == {name: task.source for name, task in TASKS.items()}


def test_no_instruction_is_repeated():
    assert len({text for task in TASKS.values() for text in task.instructions}) == 310


@pytest.mark.parametrize("name", TASKS)
def test_five_instructions_carry_the_same_information(name):
    templates = [Template.parse(text) for text in TASKS[name].instructions]
    assert len(templates) == 5
    assert len({tuple(sorted(template.slots)) for template in templates}) == 1
    assert not RESERVED.intersection(templates[0].slots)
    for text, template in zip(TASKS[name].instructions, templates):
        assert "options" not in template.slots or text.endswith("\n\n<OPTION>")
        assert all(before.endswith(" ") for before, slot in zip(template.texts, template.slots) if "region" in slot)


def test_metrics_follow_from_the_kind_of_answer():
    names = ("GC", "VG", "VG_selection", "region_generation", "commonsense_VQA")
    assert [(TASKS[name].output, TASKS[name].metric, *TASKS[name].other_metrics) for name in names] == [
        ("text", "rouge_l"),
        ("box", "box_accuracy"),
        ("box", "accuracy"),
        ("boxes", "box_f1", "box_map"),
        ("text", "rouge_l", "accuracy"),
    ]


def test_text_tasks_are_known_by_their_number():
    names = ("task050_multirc_answerability", "task1333_check_validity", "task_list", "VG")
    assert [is_text_task(name) for name in names] == [True, True, False, False]
    assert [is_paper_text_task(name) for name in names] == [True, False, False, False]


def test_importing_the_registry_loads_nothing_heavy():
    heavy = "{'torch', 'numpy', 'PIL', 'mi_fast.benchmark.readers'}"
    code = f"import sys, mi_fast.benchmark.registry; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
