"""Asking this machine what a removal would touch."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from wizard.backends import backend
from wizard.machine.system import Removable, Transaction
from wizard.planning.removal import Surroundings
from wizard.support.errors import BadInputError
from wizard.support.files import SETTINGS_LIMIT_MB, read_text


def look_around(chosen: Sequence[Removable]) -> Surroundings:
    system, manager = backend(), backend().package_manager()
    names = [name for each in chosen if manager and each.origin == manager.origin for name in each.packages]
    leaving = {path for each in chosen for path in each.paths}
    others = {
        os.path.realpath(folder) for folder in system.toolkit_folders() if (folder / "bin/nvcc").exists()
    } - leaving
    # update-alternatives turns its links to another toolkit by itself.
    own_links = (link for link in system.toolkit_links() if not (others and "alternatives" in os.readlink(link)))
    links = {str(link): os.path.realpath(link) for link in own_links}
    shell_files, library_lists = _texts(system.shell_files()), _texts(system.library_lists())
    moved = (*links, *leaving)
    needing_root = {path for path in moved if not _is_users(Path(path))}
    needing_root |= {path for path in (*shell_files, *library_lists) if not _is_users(Path(path).resolve())}
    return Surroundings(
        simulation=manager.simulate_removal(names) if manager and names else Transaction(),
        links=links,
        shell_files=shell_files,
        library_lists=library_lists,
        display_settings=_texts(system.display_settings() if any(each.kind == "driver" for each in chosen) else ()),
        needing_root=frozenset(needing_root),
        home=str(Path.home()),
    )


def _is_users(path: Path) -> bool:
    """Root's changes outside its home go through the helper too, which keeps their quarantine and runs ldconfig."""
    if backend().is_root():
        return path.is_relative_to(Path.home())
    return os.access(path.parent, os.W_OK) and (path.is_symlink() or os.access(path, os.W_OK))


def _texts(paths: Iterable[Path]) -> dict[str, str]:
    texts = {}
    # Two names may be links to one file.
    for path in {path.resolve(): path for path in paths if os.path.isfile(path)}.values():
        with contextlib.suppress(BadInputError):
            texts[str(path)] = read_text(path, SETTINGS_LIMIT_MB).text
    return texts
