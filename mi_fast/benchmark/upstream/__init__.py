"""Rows in MultiInstruct's own two formats, per task and assembled, become records in ours."""

import hashlib

import msgspec

from mi_fast.benchmark.fields import ignores_exif
from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.upstream.known_tasks import known_task_fields
from mi_fast.benchmark.upstream.prompts import prompt_fields
from mi_fast.benchmark.upstream.stored import StoredRow, read_stored_row
from mi_fast.schema.rows import Record

# Upstream files several datasets under this task. The start of a row's id tells them apart.
_SHARED_TASK = "open-domain_VQA"
_TASK_BY_ID_PREFIX = {"GQA_": "compositional_VQA", "ok_vqa_": "outside_knowledge_VQA"}
_ID_HASH_BYTES = 4


def is_upstream_row(record: Record) -> bool:
    return "task_name" in record and "task" not in record and "instruction" not in record


def convert(upstream_record: Record) -> Record:
    """Raises Dropped for a row that gives away its answer or has no sound form, and UserError for a malformed one."""
    stored = read_stored_row(upstream_record)
    name = _task_name(stored)
    fields = known_task_fields(name, stored) if name in TASKS else prompt_fields(stored)

    record = {"task": name, "id": _distinct_id(stored), "image": stored.image_path}
    has_boxes = stored.region or stored.meta_data.object_regions
    if has_boxes or ignores_exif(stored.image_path):
        record["orientation"] = "stored"
    # The trip through JSON turns boxes into lists, as they are in a record that was read from a file.
    return msgspec.json.decode(msgspec.json.encode(record | fields))


def _task_name(stored: StoredRow) -> str:
    if stored.task_name == _SHARED_TASK:
        for prefix, name in _TASK_BY_ID_PREFIX.items():
            if str(stored.unique_id).startswith(prefix):
                return name
    return stored.task_name


def _distinct_id(stored: StoredRow) -> str:
    """Upstream's ids repeat within a task, so a hash of the row is added."""
    digest = hashlib.blake2b(msgspec.json.encode(stored), digest_size=_ID_HASH_BYTES).hexdigest()
    return f"{stored.unique_id}-{digest}"
