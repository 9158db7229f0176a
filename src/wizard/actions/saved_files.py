"""A project's files as they were before an action, and as the action left them."""

import hashlib
from pathlib import Path

from wizard.actions.base import Workspace
from wizard.support.files import write_atomically

_ABSENT = b"absent"


def _fingerprint(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode() if path.exists() else _ABSENT


def save(path: Path, work: Workspace) -> None:
    if path.exists():
        write_atomically(work.folder / path.name, path.read_bytes())
    write_atomically(work.folder / f"{path.name}.before", _fingerprint(path))


def seal(path: Path, work: Workspace) -> None:
    """From here on, a change to the file is the user's."""
    write_atomically(work.folder / f"{path.name}.after", _fingerprint(path))


def put_back(path: Path, work: Workspace) -> None:
    copy, before, after = (work.folder / (path.name + suffix) for suffix in ("", ".before", ".after"))
    if not before.exists() or before.read_bytes() == (now := _fingerprint(path)):
        return
    if after.exists() and after.read_bytes() == before.read_bytes():
        return
    if after.exists() and after.read_bytes() != now:
        earlier = f" The earlier one is {copy}." if copy.exists() else ""
        work.note(f"{path} was changed since, so it stays as it is.{earlier}")
    elif copy.exists():
        write_atomically(path, copy.read_bytes())
    else:
        path.unlink()
