"""Puts a COCO file's boxes into the pixels of the picture as it lies on disk."""

from math import isclose

from mi_fast.data.box_input import looks_like_fractions
from mi_fast.data.image_sources.file import ImageFile
from mi_fast.data.pictures import open_picture
from mi_fast.importers.coco_files import Annotated, Thing
from mi_fast.importers.notes import Notes
from mi_fast.importers.pictures import Labelled
from mi_fast.runtime.errors import UnusableRow
from mi_fast.schema.geometry import Box, Size, area, check_inside, clip

_SAME_SHAPE = 0.02  # Resizing rounds each side to whole pixels.


def _scaled(thing: Thing, source: Size, target: Size) -> Thing:
    x_scale, y_scale = target[0] / source[0], target[1] / source[1]
    x0, y0, x1, y1 = thing.box
    return thing._replace(box=Box(x0 * x_scale, y0 * y_scale, x1 * x_scale, y1 * y_scale))


def _match_frames(picture: Labelled[Annotated], notes: Notes) -> bool:
    """Goes by the size that the file states. False if nothing explains why that is not the picture's."""
    label = picture.label
    stated = label.stated_size
    if stated is None or stated == picture.size:
        return True
    if stated == open_picture(ImageFile(picture.path, upright=False)).size:
        if label.is_from_label_studio:
            # It shows the picture upright, but states its size as stored, and stretches polygons over that size.
            label.things = [_scaled(each, stated, picture.size) if each.is_polygon else each for each in label.things]
        else:
            label.is_as_stored = True
            picture.size = stated
            notes.count("Ignored the EXIF rotation of", "picture", "labelled without it", picture.path)
        return True

    sizes = "{}, which is {} x {} and not {} x {}".format(picture.path, *picture.size, *stated)
    if not isclose(stated[0] / stated[1], picture.size[0] / picture.size[1], rel_tol=_SAME_SHAPE):
        notes.left_out("picture", "of another shape than was labelled", sizes)
        return False
    label.things = [_scaled(thing, stated, picture.size) for thing in label.things]
    notes.count("Scaled the boxes of", "picture", "of another size than was labelled", sizes)
    return True


def _is_usable(thing: Thing, picture: Labelled[Annotated], notes: Notes) -> bool:
    inside = clip(thing.box, *picture.size)
    example = f"the {thing.category} of {picture.path}"
    if area(inside) < 1 or looks_like_fractions(inside):
        notes.left_out("annotation", "whose box covers less than a pixel of the picture", example)
        return False
    try:
        check_inside(thing.box, picture.size)
    except UnusableRow:
        notes.count("Clipped", "annotation", "whose box reaches far outside the picture", example)
    return True


def fit_boxes(picture: Labelled[Annotated], notes: Notes) -> None:
    """Leaves the picture only the boxes that lie in it."""
    label = picture.label
    if label.things and not _match_frames(picture, notes):
        label.things = []
    label.things = [thing for thing in dict.fromkeys(label.things) if _is_usable(thing, picture, notes)]
