"""The plots of bench/results/."""

from collections.abc import Sequence
from pathlib import Path

from bench.reporting import Row, figure


def throughput(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    timed = [row for row in rows if "samples_per_s" in row]
    sides = list(dict.fromkeys(row["side"] for row in timed))
    canvas = Figure(figsize=(9, 1 + 0.28 * len(timed)), layout="constrained")
    axes = canvas.subplots()
    labels = [f"{row['case']}: {row['side']}" for row in timed]
    rates = [row["samples_per_s"] for row in timed]
    bars = axes.barh(labels, rates, color=[f"C{sides.index(row['side'])}" for row in timed])
    axes.bar_label(bars, list(map(figure, rates)), padding=3)
    axes.set(xlabel="samples/s")
    axes.margins(x=0.12, y=0.02)
    axes.invert_yaxis()
    canvas.savefig(path, dpi=100)


def loss_curves(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    canvas = Figure(figsize=(7, 3.5), layout="constrained")
    axes = canvas.subplots()
    for row in rows:
        if "losses" in row:
            axes.plot(row["steps"], row["losses"], "--" if axes.lines else "-", label=row["side"])
            axes.set(title=row["case"], xlabel="step", ylabel="training loss")
            axes.legend()
    canvas.savefig(path, dpi=100)
