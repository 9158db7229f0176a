"""The user's project: what it asks of PyTorch, and the edit that makes it ask for the right build."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wizard.machine import Limit, Manager, Project
from wizard.machine.stack import FAMILY, canonical, name_in
from wizard.projects.poetry_ranges import poetry_marker, poetry_range
from wizard.support.errors import BadInputError
from wizard.support.files import parse_toml, peek, read_text
from wizard.support.versions import alternatives

LIMIT_MB = 2
LOCK_LIMIT_MB = 50
LOCKS: dict[Manager, str] = {"poetry": "poetry.lock", "pixi": "pixi.lock", "uv": "uv.lock", "pdm": "pdm.lock"}
LIMITED = (*FAMILY, "numpy")
Table = dict[str, Any]


def is_own_source(folder: Path) -> bool:
    return '\nname = "gpu-setup"\n' in peek(folder / "pyproject.toml") and (folder / "src/wizard").is_dir()


def table_at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key, {})
    return table


def read_project(folder: Path) -> Project | None:
    """A file that cannot be understood gives a project with a `problem`."""
    path = folder / "pyproject.toml"
    if not os.path.isfile(path):
        return None
    try:
        return _project(path, parse_toml(read_text(path, LIMIT_MB).text, path))
    except BadInputError as error:
        return Project(path=str(path), problem=error.message)
    except ValueError as error:
        return Project(path=str(path), problem=f"{path} has a malformed requirement: {str(error).splitlines()[0]}.")
    except (AttributeError, TypeError):
        return Project(path=str(path), problem=f"{path} has a table or list of dependencies of the wrong type.")


def _project(path: Path, document: Table) -> Project:
    standard, poetry = table_at(document, "project"), table_at(document, "tool", "poetry")
    python = standard.get("requires-python") or poetry_range(table_at(poetry, "dependencies").get("python", "*"))
    limits = tuple(_limits(document))
    for version_range in (python, *(limit.range for limit in limits)):
        alternatives(version_range)
    manager = _manager(path.parent, document)
    pinned = re.match(r"(?:cpython[-@])?(3\.\d+)", peek(path.parent / ".python-version"))
    name = standard.get("name") or poetry.get("name")
    return Project(
        path=str(path),
        name=str(name) if name else None,
        manager=manager,
        python=python,
        pinned_python=pinned[1] if pinned else None,
        limits=limits,
        locked=locked_versions(path.parent / LOCKS[manager], FAMILY) if manager in ("uv", "poetry") else {},
        in_workspace=manager == "uv" and any(map(_is_workspace, path.parent.parents)),
    )


def requirement_lists(document: Any) -> list[Any]:
    """Each list of standard requirements; the main one comes first."""
    standard = table_at(document, "project")
    groups = [*table_at(standard, "optional-dependencies").values(), *table_at(document, "dependency-groups").values()]
    return [standard.get("dependencies", []), *groups, table_at(document, "tool", "uv").get("dev-dependencies", [])]


def poetry_group_tables(document: Any) -> list[Any]:
    poetry = table_at(document, "tool", "poetry")
    tables = [table_at(group, "dependencies") for group in table_at(poetry, "group").values()]
    return [*tables, table_at(poetry, "dev-dependencies")]


def _is_workspace(folder: Path) -> bool:
    return re.search(r"^\s*\[tool\.uv\.workspace\]", peek(folder / "pyproject.toml"), re.MULTILINE) is not None


def _manager(folder: Path, document: Table) -> Manager | None:
    tools = table_at(document, "tool")
    locked = [manager for manager, lock in LOCKS.items() if (folder / lock).exists()]
    configured = [manager for manager in LOCKS if manager in tools]
    if evident := [manager for manager in configured if manager in locked] or locked or configured:
        return evident[0]
    if "project" not in document:
        return None
    builder = str(table_at(document, "build-system").get("build-backend", ""))
    if builder.startswith("poetry"):
        return "poetry"
    # What `uv init` leaves before the first lock.
    return "uv" if builder in ("", "uv_build") or "dependency-groups" in document else "pip"


def _limits(document: Table) -> Iterator[Limit]:
    main, *others = requirement_lists(document)
    required = [*_standard_limits(main), *_poetry_limits(table_at(document, "tool", "poetry", "dependencies"))]
    for key in ("override-dependencies", "constraint-dependencies"):
        required += _standard_limits(table_at(document, "tool", "uv").get(key, []))
    optional = [limit for lines in others for limit in _standard_limits(lines)]
    optional += [limit for table in poetry_group_tables(document) for limit in _poetry_limits(table)]
    yield from required
    # Extras and groups can be alternatives, such as cpu and gpu, so any of their ranges will do.
    for name in FAMILY:
        ranges = dict.fromkeys(limit.range for limit in optional if limit.name == name)
        if ranges and all(limit.name != name for limit in required):
            yield Limit(name=name, range="" if "" in ranges else "||".join(ranges))


def _standard_limits(lines: object) -> Iterator[Limit]:
    from packaging.requirements import Requirement

    if not isinstance(lines, list):
        raise TypeError
    for line in lines:
        if isinstance(line, str) and (name := name_in(line)) in LIMITED:
            requirement = Requirement(line)
            yield Limit(name=name, range=str(requirement.specifier), marker=str(requirement.marker or ""))


def _poetry_limits(table: Table) -> Iterator[Limit]:
    for key, value in table.items():
        for entry in poetry_entries(value) if canonical(key) in LIMITED else ():
            yield Limit(name=canonical(key), range=poetry_range(entry.get("version", "*")), marker=poetry_marker(entry))


def poetry_entries(value: Any) -> list[Table]:
    """A Poetry dependency in its longest form: a list of tables."""
    entries = value if isinstance(value, list) else [value]
    return [{"version": str(entry)} if isinstance(entry, str) else dict(entry.items()) for entry in entries]


def locked_versions(lock: Path, names: tuple[str, ...] | None = None) -> dict[str, tuple[str, ...]]:
    """The versions in a uv or Poetry lock. One that cannot be read has none: its manager will say why."""
    try:
        packages = parse_toml(read_text(lock, LOCK_LIMIT_MB).text, lock)["package"]
        pairs = [(canonical(package["name"]), str(package.get("version", ""))) for package in packages]
    except (BadInputError, AttributeError, KeyError, TypeError):
        return {}
    versions: dict[str, tuple[str, ...]] = {}
    for name, version in pairs:
        if version and (names is None or name in names):
            versions[name] = (*versions.get(name, ()), version)
    return versions
