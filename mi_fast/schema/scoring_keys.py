"""A row's `scoring`: what a dataset's own metric needs beyond the right answers. The model never sees it."""

from typing import Any, NamedTuple

from mi_fast.runtime.errors import UserError, brief, suggestion
from mi_fast.schema.values import Value, scalar_text


def _texts(raw: object, key: str) -> tuple[Value, ...]:
    if raw is None:
        return ()
    texts = [scalar_text(item) for item in raw] if isinstance(raw, list | tuple) else [None]
    if None in texts:
        raise UserError(f"scoring.{key} is a list of texts, not {brief(raw)}")
    return tuple(Value("text", (text,)) for text in texts if text is not None)


class ScoringKeys(NamedTuple):
    votes: tuple[Value, ...] = ()  # Every person's answer, with repeats, for `vqa_accuracy`.
    group: str | None = None  # For `consistency`, the rows of one group must all be right.
    candidates: tuple[Value, ...] = ()  # Answers that are ranked for `mrr`, and not shown.

    @staticmethod
    def parse(raw: object) -> "ScoringKeys":
        if raw is None or raw == "":
            return NO_SCORING_KEYS
        if not isinstance(raw, dict):
            raise UserError(f"scoring is an object with votes, group or candidates, not {brief(raw)}")
        for key in raw:
            if key not in ScoringKeys._fields:
                raise UserError(f"scoring has the unknown key {brief(key)}{suggestion(str(key), ScoringKeys._fields)}")
        group = scalar_text(raw.get("group"))
        if group is None and raw.get("group") is not None:
            raise UserError(f"scoring.group is a name or a number, not {brief(raw['group'])}")
        return ScoringKeys(
            votes=_texts(raw.get("votes"), "votes"),
            group=group,
            candidates=_texts(raw.get("candidates"), "candidates"),
        )

    def for_line(self) -> dict[str, Any]:
        """What a line of predictions needs. It has the right answer's rank in place of the candidates."""
        written: dict[str, Any] = {}
        if self.votes:
            written["votes"] = [vote.to_json() for vote in self.votes]
        if self.group is not None:
            written["group"] = self.group
        return written


NO_SCORING_KEYS = ScoringKeys()
