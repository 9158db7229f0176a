"""A project file's text before and after the choice is written into it."""

import difflib
from pathlib import Path

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError

from wizard.machine import Manager
from wizard.projects.pin import DeclinedError, Pin
from wizard.projects.poetry_edit import edit_poetry
from wizard.projects.uv_edit import edit_uv


def edited(text: str, manager: Manager, pin: Pin, hold: bool = False) -> str:
    """Raises DeclinedError for a project that is better left to its owner."""
    try:
        # Without a final newline, what is added would join the last line.
        document = tomlkit.parse(text if text.endswith("\n") else text + "\n")
        meaning = document.unwrap()
        if manager == "uv":
            edit_uv(document, pin)
        else:
            edit_poetry(document, pin, hold)
        result = tomlkit.dumps(document)
        # tomlkit can misplace a table among dotted keys, so what it wrote is read back.
        if msgspec.toml.decode(result) == document.unwrap():
            return text if document.unwrap() == meaning else result
    except (TOMLKitError, msgspec.DecodeError, AttributeError, KeyError, TypeError, ValueError):
        pass
    raise DeclinedError("its tables are laid out in a way that could not be kept")


def diff(path: str, before: str, after: str) -> str:
    name = Path(path).name
    return "\n".join(difflib.unified_diff(before.splitlines(), after.splitlines(), name, name, lineterm="", n=2))
