"""Regenerates the reference table in `docs/settings.md` from the fields of `Settings`."""

from collections.abc import Iterator
from pathlib import Path

from pydantic.fields import FieldInfo

from nightshelf.schemas.settings import Settings, SettingsSection, get_setting_metadata, list_setting_fields
from nightshelf.schemas.settings_template import format_toml_value

PAGE = Path(__file__).with_name("settings.md")
START_MARKER = "<!-- Generated from schemas/settings.py by `make docs`. -->"
END_MARKER = "<!-- End of the generated table. -->"


def render_page(current_page: str) -> str:
    """Return `current_page` with the text between its markers replaced by the current table."""
    before, rest = current_page.split(START_MARKER)
    _, after = rest.split(END_MARKER)
    rows = ["| Key | Default | Meaning |", "|---|---|---|", *_iterate_rows(Settings(), "", None)]
    return "\n\n".join([before + START_MARKER, "\n".join(rows), END_MARKER + after])


def _iterate_rows(defaults: SettingsSection, key_prefix: str, section_link: str | None) -> Iterator[str]:
    default_values = defaults.model_dump(mode="json")
    for key, field in list_setting_fields(type(defaults)).items():
        metadata = get_setting_metadata(field)
        link = metadata.docs_link or section_link
        if isinstance(field.default, SettingsSection):
            yield from _iterate_rows(field.default, f"{key_prefix}{key}.", link)
            continue
        key_cell = f"[`{key_prefix}{key}`]({link})" if link else f"`{key_prefix}{key}`"
        yield f"| {key_cell} | {_format_default(field, default_values[key])} | {metadata.description} |"


def _format_default(field: FieldInfo, value: object) -> str:
    label = get_setting_metadata(field).default_label
    if label:
        return label
    return "" if value is None else f"`{format_toml_value(value)}`"


if __name__ == "__main__":
    PAGE.write_text(render_page(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
