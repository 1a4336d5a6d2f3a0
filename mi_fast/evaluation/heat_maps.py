"""Attention weights drawn over their picture."""

import math
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from mi_fast.data.drawings import MARK

_SIDE_PX = 384
_HEAT_OPACITY = 0.55
_PANELS_IN_A_ROW = 5
_PANEL_WIDTH_INCHES = 2.4
_PANEL_HEIGHT_INCHES = 2.5


def _fitted(picture: Image.Image) -> Image.Image:
    scale = _SIDE_PX / max(picture.size)
    width = max(round(picture.width * scale), 1)
    height = max(round(picture.height * scale), 1)
    return picture.resize((width, height))


def overlay(picture: Image.Image, weights: np.ndarray) -> Image.Image:
    """`weights` is [rows, columns] of patches. Colours run from 0 to its largest value, over the picture in grey."""
    grey = ImageOps.grayscale(_fitted(picture)).convert("RGB")
    relative = weights / (weights.max() or 1)
    heat = Image.fromarray(relative.astype(np.float32)).resize(grey.size, Image.Resampling.BILINEAR)
    rgba = colormaps["inferno"](np.asarray(heat), bytes=True)
    return Image.blend(grey, Image.fromarray(rgba[..., :3]), _HEAT_OPACITY)


def draw_layers(picture: Image.Image, layers: np.ndarray, path: Path) -> None:
    """The picture, then a panel for each layer under its share of attention. `layers` is [layers, rows, columns]."""
    picture = _fitted(picture)
    panels = {"picture": picture}
    for number, weights in enumerate(layers, start=1):
        panels[f"layer {number}: {weights.sum():.3f}"] = overlay(picture, weights)

    columns = min(len(panels), _PANELS_IN_A_ROW)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(_PANEL_WIDTH_INCHES * columns, _PANEL_HEIGHT_INCHES * rows), layout="constrained")
    for number, (title, panel) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, number, title=title)
        axes.imshow(panel)
        axes.set_axis_off()
    figure.savefig(path, metadata=dict(MARK))
