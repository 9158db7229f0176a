"""The edits that uv and Poetry projects share. tomlkit keeps comments, order and quoting."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import tomlkit
from tomlkit.items import AoT, Array, InlineTable

from wizard.machine.stack import canonical, name_in
from wizard.projects import requirement_lists
from wizard.projects.pin import DeclinedError, Pin

_BUILD_TAG = re.compile(r"\+(cpu|xpu|cu\d+|rocm[\d.]+)")


def ensure_table(document: Any, *keys: str) -> Any:
    table = document
    for key in keys:
        if key not in table:
            inline = isinstance(table, InlineTable)
            table[key] = tomlkit.inline_table() if inline else tomlkit.table(is_super_table=key != keys[-1])
        table = table[key]
    return table


def key_for(table: Mapping[str, Any], name: str) -> str:
    """The key as the project spells it: `Torch` is torch."""
    return next((key for key in table if canonical(key) == name), name)


def without_build_tag(text: str) -> str:
    """A tag such as +cu118 would hold the old build, and no other platform has it."""
    return _BUILD_TAG.sub("", text)


def inline_tables(entries: Iterable[Mapping[str, Any]]) -> Array:
    array = tomlkit.array()
    for entry in entries:
        table = tomlkit.inline_table()
        table.update(entry)
        array.append(table)
    return array.multiline(True)


def set_if_different(table: Any, key: str, entries: list[dict[str, Any]]) -> None:
    if table.get(key) != entries:
        table[key] = inline_tables(entries)


def same_url(first: str, second: str) -> bool:
    return first.rstrip("/") == second.rstrip("/")


def add_source(parent: Any, key: str, pin: Pin, fields: Mapping[str, Any]) -> str:
    """The name of the project's source for the pin's index, which is added unless it is there."""
    sources = parent.get(key, [])
    for source in sources:
        if same_url(source.get("url", ""), pin.index or "") and "name" in source:
            return str(source["name"])
    taken = {source.get("name") for source in sources}
    name = next(
        name for name in (pin.index_name, *(f"{pin.index_name}-{n}" for n in range(2, 99))) if name not in taken
    )
    entry = {"name": name, "url": pin.index, **fields}
    if key not in parent:
        parent[key] = tomlkit.array() if isinstance(parent, InlineTable) else tomlkit.aot()
    parent[key].append(entry if isinstance(parent[key], AoT) else inline_tables([entry])[0])
    return name


def declare(document: Any, pin: Pin) -> None:
    """Name each package among the standard dependencies: a source does nothing for one that is only transitive."""
    declared = set()
    for lines in requirement_lists(document):
        for position, line in enumerate(lines):
            if isinstance(line, str) and (name := name_in(line)) in pin.versions:
                if "@" in line.partition(";")[0]:
                    raise DeclinedError(f"it takes {name} from a fixed address")
                if without_build_tag(line) != line:
                    lines[position] = without_build_tag(line)
                declared.add(name)
    standard = document["project"]
    for name in (name for name in pin.versions if name not in declared):
        if "dependencies" in standard.get("dynamic", []):
            raise DeclinedError("its dependencies are dynamic")
        if "dependencies" not in standard:
            standard["dependencies"] = tomlkit.array().multiline(True)
        standard["dependencies"].append(name + pin.first_range(name))
