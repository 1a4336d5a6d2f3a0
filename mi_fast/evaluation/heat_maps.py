"""Attention weights drawn over their picture."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from mi_fast.data.drawings import MARK

_SIDE_PX = 384
_HEAT_OPACITY = 0.55
_PANELS_IN_A_ROW = 5


def _fitted(picture: Image.Image) -> Image.Image:
    scale = _SIDE_PX / max(picture.size)
    return picture.resize((max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)))


def overlay(picture: Image.Image, weights: np.ndarray) -> Image.Image:
    """`weights` is [rows, columns] of patches. Colours run from 0 to its largest value, over the picture in grey."""
    grey = ImageOps.grayscale(_fitted(picture)).convert("RGB")
    heat = Image.fromarray((weights / (weights.max() or 1)).astype(np.float32))
    colours = colormaps["inferno"](np.asarray(heat.resize(grey.size, Image.Resampling.BILINEAR)), bytes=True)
    return Image.blend(grey, Image.fromarray(colours[..., :3]), _HEAT_OPACITY)


def draw_layers(picture: Image.Image, layers: np.ndarray, path: Path) -> None:
    """The picture, then a panel for each layer under its share of attention. `layers` is [layers, rows, columns]."""
    picture = _fitted(picture)
    panels = {"picture": picture} | {
        f"layer {number}: {weights.sum():.3f}": overlay(picture, weights) for number, weights in enumerate(layers, 1)
    }
    columns = min(len(panels), _PANELS_IN_A_ROW)
    rows = -(-len(panels) // columns)
    figure = Figure((2.4 * columns, 2.5 * rows), layout="constrained")
    for number, (title, panel) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number, title=title)
        axes.imshow(panel)
        axes.set_axis_off()
    figure.savefig(path, metadata=dict(MARK))
