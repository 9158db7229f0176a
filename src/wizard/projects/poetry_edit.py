"""The edit for a Poetry project, in either table form: an explicit source, and two branches for each package."""

from typing import Any

from wizard.machine.stack import name_in
from wizard.projects import Table, poetry_entries, poetry_group_tables, requirement_lists, table_at
from wizard.projects.pin import DeclinedError, Pin
from wizard.projects.toml_edits import (
    add_source,
    declare,
    ensure_table,
    inline_tables,
    key_for,
    set_if_different,
    without_build_tag,
)

_OWN_KEYS = {"source", "markers"}


def edit_poetry(document: Any, pin: Pin, hold: bool) -> None:
    """With `hold`, the releases are exact: Poetry has no other way to lock a given one."""
    standard = table_at(document, "project")
    in_standard_table = "dependencies" in standard or (
        bool(standard) and not table_at(document, "tool", "poetry", "dependencies").keys() - {"python"}
    )
    if in_standard_table:
        _check_not_in_groups(document, pin)
        declare(document, pin)
    if in_standard_table and not pin.index and not hold:
        for name in pin.versions:
            _shared_entry(name, _table_for(document, name), pin)
        return
    ensure_table(document, "tool", "poetry", "dependencies")
    fallback = _fallback_source(document)
    source = add_source(document["tool"]["poetry"], "source", pin, {"priority": "explicit"}) if pin.index else None
    for name, release in pin.versions.items():
        table = _table_for(document, name)
        key = key_for(table, name)
        shared = _shared_entry(name, table, pin)
        if "version" not in shared and not in_standard_table:
            shared = {"version": pin.first_range(name) or "*"} | shared
        held = shared | {"version": release} if hold else shared
        # Other machines keep what is locked for them: with one release held from two sources, Poetry 1.8 never ends.
        if source:
            here = held | {"source": source, "markers": pin.marker()}
            set_if_different(table, key, [here, shared | {"source": fallback, "markers": pin.other_marker()}])
        elif hold and pin.pythons():
            here = held | {"markers": " and ".join(pin.pythons())}
            set_if_different(table, key, [here, shared | {"markers": " or ".join(pin.other_pythons())}])
        elif poetry_entries(table.get(key, [])) != [held]:
            table[key] = held["version"] if held.keys() == {"version"} else inline_tables([held])[0]


def _check_not_in_groups(document: Any, pin: Pin) -> None:
    for name in pin.versions:
        in_groups = any(
            name_in(line) == name
            for lines in table_at(document, "dependency-groups").values()
            for line in lines
            if isinstance(line, str)
        )
        in_main = any(name_in(line) == name for line in requirement_lists(document)[0])
        if not in_main and (in_groups or _groups_with(document, name)):
            raise DeclinedError(f"it names {name} only in a dependency group")


def _groups_with(document: Any, name: str) -> list[Any]:
    return [table for table in poetry_group_tables(document) if key_for(table, name) in table]


def _table_for(document: Any, name: str) -> Any:
    main = table_at(document, "tool", "poetry", "dependencies")
    tables = [*([main] if key_for(main, name) in main else []), *_groups_with(document, name)]
    if len(tables) > 1:
        raise DeclinedError(f"it names {name} in several groups")
    return tables[0] if tables else main


def _shared_entry(name: str, table: Any, pin: Pin) -> Table:
    """What both branches keep of the present entry: its range, its extras, whether it is optional."""
    entries = poetry_entries(table.get(key_for(table, name), []))
    if any(entry.keys() & {"url", "path", "git", "file"} for entry in entries):
        raise DeclinedError(f"it takes {name} from a fixed address")
    kept = [{key: value for key, value in entry.items() if key not in _OWN_KEYS} for entry in entries]
    conditional = any(entry.keys() & {"markers", "platform", "python"} for entry in entries)
    if len(entries) == 2 and kept[0] == kept[1] and all(entry.keys() >= _OWN_KEYS for entry in entries):
        conditional = not all("sys_platform" in str(entry.get("markers")) for entry in entries)  # this edit's own shape
    if conditional or len(entries) > 2:
        raise DeclinedError(f"it has conditions of its own on {name}")
    if not pin.index and any(str(entry.get("source", "pypi")).lower() != "pypi" for entry in entries):
        raise DeclinedError(
            f"it takes {name} from the source '{entries[0]['source']}', and this build is not from there"
        )
    shared = kept[0] if kept else {}
    return shared | {"version": without_build_tag(shared["version"])} if "version" in shared else shared


def _fallback_source(document: Any) -> str:
    """A primary source switches PyPI off, so the other branch must name that source."""
    sources = table_at(document, "tool", "poetry").get("source", [])
    primary = [
        source
        for source in sources
        if source.get("priority", "primary") in ("primary", "default") and not source.get("secondary")
    ]
    if not primary or any(source["name"].lower() == "pypi" for source in sources):
        return "PyPI"
    return str(primary[0]["name"])
