"""The training keys as `train --help` lists them."""

from pydantic.fields import FieldInfo

from mi_fast.training.keys import SECTIONS, SHOWN_DEFAULT


def _spelt(value: object) -> str:
    """As it would be typed."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple | list):
        return ",".join(map(_spelt, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _entry(name: str, key: FieldInfo) -> tuple[str, str]:
    assert isinstance(key.json_schema_extra, dict)
    if shown := key.json_schema_extra[SHOWN_DEFAULT]:
        return name, f"{key.description}  [default: {shown}]"
    if key.default in (None, []):
        return name, f"{key.description}  [default: none]"
    return name, f"{key.description}  [default: {_spelt(key.default)}]"


def key_sections() -> dict[str, list[tuple[str, str]]]:
    """By heading: each key, with its meaning and default."""
    return {
        str(section.__doc__): [_entry(name, key) for name, key in section.model_fields.items()] for section in SECTIONS
    }
