"""MultiInstruct, as the code that reads rows is handed it."""

from mi_fast.benchmark import upstream
from mi_fast.benchmark.instruction_sets import earlier_instructions
from mi_fast.benchmark.registry import TASKS, TEXT_TEMPLATE, is_text_task
from mi_fast.schema.tasks import BuiltIns

BUILT_INS = BuiltIns(
    name="MultiInstruct",
    tasks=TASKS,
    is_text_task=is_text_task,
    text_template=TEXT_TEMPLATE,
    is_upstream_row=upstream.is_upstream_row,
    convert=upstream.convert,
    earlier_instructions=earlier_instructions,
)
