"""What `check` says about the good rows of one task."""

import hashlib
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from random import Random

import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.metrics.baselines import BlindRow, blind_baselines
from mi_fast.metrics.registry import METRICS
from mi_fast.runtime.errors import brief, brief_list, counted
from mi_fast.schema.rows import Row

_MAX_LABELS = 10_000  # More different targets than this are no labels.
_LABELS_SHOWN = 3
_LABEL_CHARS = 24
_BASELINE_ROWS = 2000  # A sample of this size puts a score within about two points.


def _digest(row: Row) -> int:
    """A number that repeated rows share, in whatever order they list their options."""
    image = hash(row.image)  # Copies of an embedded picture are equal sources, though each has its own name.
    content = repr((row.templates, image, row.fields, sorted(map(repr, row.options)), row.target))
    return int.from_bytes(hashlib.blake2b(content.encode(), digest_size=8).digest())


def _spread(tokens: array) -> str:
    lengths = np.asarray(tokens)
    return f"{lengths.mean():.0f} / {np.percentile(lengths, 90):.0f} / {lengths.max()}"


@dataclass
class TaskStatistics:
    prompt_tokens: array = field(default_factory=lambda: array("I"))
    target_tokens: array = field(default_factory=lambda: array("I"))
    digests: array = field(default_factory=lambda: array("Q"))
    labels: Counter[str] = field(default_factory=Counter)
    # The indices of the rows that have an answer, by their metric and whether they have options.
    scored: dict[tuple[str, bool], array] = field(default_factory=lambda: defaultdict(partial(array, "I")))
    unused_keys: set[str] = field(default_factory=set)
    with_image: int = 0
    cut: int = 0

    def add(self, index: int, row: Row, prompt_tokens: int, target_tokens: int, was_cut: bool) -> None:
        self.prompt_tokens.append(prompt_tokens)
        self.target_tokens.append(target_tokens)
        self.digests.append(_digest(row))
        self.unused_keys.update(row.unused_keys)
        self.with_image += row.image is not None
        self.cut += was_cut
        if row.target is None:
            return
        self.scored[row.metric, bool(row.options)].append(index)
        if row.target.kind == "text" and (len(self.labels) < _MAX_LABELS or row.target.text in self.labels):
            self.labels[row.target.text] += 1

    def summary(self) -> str:
        rows = len(self.digests)
        counts = {
            "with an image": self.with_image,
            "cut to fit": self.cut,
            "repeated": rows - len(np.unique(self.digests)),
        }
        remarks = [f"{count:,} {what}" for what, count in counts.items() if count]
        return ", ".join([counted(rows, "good row"), *remarks])

    def _has_recurring_target(self) -> bool:
        return max(self.labels.values(), default=0) > 1

    def _baselines(self, dataset: Dataset, metric: str, has_options: bool) -> str | None:
        """None for free text in which no answer recurs, where there is nothing to guess."""
        if not has_options and self.labels and not self._has_recurring_target():
            return None
        indices = self.scored[metric, has_options]
        sample = sorted(Random(0).sample(indices, min(len(indices), _BASELINE_ROWS)))
        rows = [BlindRow(row.references, row.options) for row in map(dataset.__getitem__, sample)]
        if any(row.references[0].kind == "image" for row in rows):
            return None
        scores = blind_baselines(METRICS[metric], rows)
        scope = f" on {counted(len(rows), 'row')}" if len(rows) < len(self.digests) else ""
        return f"blind {metric}{scope}: " + ", ".join(f"{rule} {score:.1f}" for rule, score in scores.items())

    def details(self, dataset: Dataset) -> list[str]:
        """Takes the dataset that the rows were added from."""
        rows = len(self.digests)
        lines = [f"tokens (mean / p90 / max): prompt {_spread(self.prompt_tokens)}"]
        if self.scored:
            lines[0] += f", target {_spread(self.target_tokens)}"
            lines.append(f"scored by: {', '.join(sorted({metric for metric, _ in self.scored}))}")
        if self._has_recurring_target():
            commonest = self.labels.most_common(_LABELS_SHOWN)
            shares = (f"{brief(label, _LABEL_CHARS)} {count / rows:.0%}" for label, count in commonest)
            lines.append(f"commonest targets: {', '.join(shares)}")
        lines += filter(None, (self._baselines(dataset, *kind) for kind in self.scored))
        if self.unused_keys:
            lines.append(f"fields that the model does not see: {brief_list(sorted(self.unused_keys))}")
        return lines
