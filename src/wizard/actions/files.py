"""Setting a toolkit's files aside, and taking its lines out of settings files."""

import os
import shlex
import shutil
from pathlib import Path

from msgspec import Struct

from wizard.actions.base import Action, Workspace
from wizard.actions.quarantine import move_whole
from wizard.actions.saved_files import SavedFile
from wizard.backends import backend
from wizard.support.errors import WizardError
from wizard.support.files import SETTINGS_LIMIT_MB, read_text
from wizard.support.text import counted, short_path


class _FileAction(Action, frozen=True, kw_only=True):
    as_root: bool

    @property
    def needs_root(self) -> bool:
        return self.as_root

    def _refresh(self) -> None:
        if self.as_root:
            backend().refresh_libraries()


class SetAside(_FileAction, frozen=True, kw_only=True, tag="set-aside"):
    paths: tuple[str, ...]

    def summary(self) -> str:
        more = f" and {len(self.paths) - 1} more" if self.paths[1:] else ""
        return f"Move {short_path(self.paths[0])}{more} to quarantine"

    def details(self) -> list[str]:
        return list(map(short_path, self.paths)) if self.paths[1:] else []

    def commands(self) -> list[str]:
        return [shlex.join(["rm", "-rf", "--", *self.paths]), "ldconfig"]

    def apply(self, work: Workspace) -> None:
        for number, path in enumerate(map(Path, self.paths)):
            if owners := backend().owners(path):
                work.note(f"{path} stays: the package {owners[0]} has files there.")
            elif os.path.lexists(path):  # its package may have taken it along
                move_whole(path, work.folder / str(number))
        self._refresh()

    def revert(self, work: Workspace) -> None:
        for number, path in enumerate(map(Path, self.paths)):
            if not os.path.lexists(kept := work.folder / str(number)):
                continue
            if not os.path.lexists(path):
                move_whole(kept, path)
                continue
            # Outside the action's own folder, which a second try empties.
            spare = work.folder.parent / f"earlier-{work.folder.name}-{number}"
            shutil.rmtree(spare, ignore_errors=True)
            kept.replace(spare)
            work.note(f"{path} is there again, and stays as it is. The earlier one is {spare}.")
        self._refresh()


class LineEdit(Struct, frozen=True):
    old: str
    new: str | None


class EditLines(_FileAction, frozen=True, kw_only=True, tag="edit-lines"):
    """Holds only the lines that change: the rest of a shell's file may hold secrets."""

    path: str
    edits: tuple[LineEdit, ...]

    def summary(self) -> str:
        return f"Take CUDA out of {counted(len(self.edits), 'line')} of {short_path(self.path)}"

    def details(self) -> list[str]:
        return [row for edit in self.edits for row in (f"- {edit.old}", *([f"+ {edit.new}"] if edit.new else []))]

    def commands(self) -> list[str]:
        return [f"# In {self.path}:", *(f"#   {row}" for row in self.details())]

    def apply(self, work: Workspace) -> None:
        path = Path(self.path)
        if not path.exists():
            return  # its package has taken it along
        file, replacements = read_text(path, SETTINGS_LIMIT_MB), {edit.old: edit.new for edit in self.edits}
        if not replacements.keys() <= set(lines := file.text.split("\n")):
            raise WizardError(f"{path} changed after the plan was made.", "Run gpu-setup again.")
        kept = (replacements.get(line, line) for line in lines)
        SavedFile(path, work).write(file.encode("\n".join(line for line in kept if line is not None)))
        self._refresh()

    def revert(self, work: Workspace) -> None:
        SavedFile(Path(self.path), work).put_back()
        self._refresh()
