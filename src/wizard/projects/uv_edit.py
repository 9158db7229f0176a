"""The edit for a uv project: an explicit index, and a source with a marker for each package."""

from typing import Any

from wizard.projects import table_at
from wizard.projects.pin import DeclinedError, Pin
from wizard.projects.toml_edits import add_source, declare, ensure_table, key_for, set_if_different


def edit_uv(document: Any, pin: Pin) -> None:
    if "project" not in document:
        raise DeclinedError("it has no [project] table")
    sources = table_at(document, "tool", "uv", "sources")
    for name in pin.versions:
        _check_replaceable(name, sources.get(key_for(sources, name), []), pin)
    declare(document, pin)
    if not pin.index:
        return
    sources = ensure_table(document, "tool", "uv", "sources")
    index = add_source(document["tool"]["uv"], "index", pin, {"explicit": True})
    for name in pin.versions:
        sources = document["tool"]["uv"]["sources"]
        set_if_different(sources, key_for(sources, name), [{"index": index, "marker": pin.marker()}])


def _check_replaceable(name: str, source: Any, pin: Pin) -> None:
    entries = source if isinstance(source, list) else [source]
    if any("extra" in entry or "group" in entry for entry in entries):
        raise DeclinedError(f"it picks its {name} build through extras or groups")
    if any("index" not in entry for entry in entries):
        raise DeclinedError(f"it takes {name} from a fixed address")
    if len(entries) > 1:
        raise DeclinedError(f"it has several sources of its own for {name}")
    if entries and not pin.index:
        raise DeclinedError(f"it takes {name} from the index '{entries[0]['index']}', and this build is not from there")
