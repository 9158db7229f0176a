"""Making a virtual environment."""

import contextlib
import os
from pathlib import Path

from wizard.actions import quarantine
from wizard.actions.base import Action, Workspace, run_tool
from wizard.sources.uv import plain_environment, uv_command
from wizard.support.errors import WizardError
from wizard.support.files import nearest_existing, peek, write_atomically
from wizard.support.text import short_path


class CreateEnvironment(Action, frozen=True, kw_only=True, tag="create-environment"):
    prefix: str
    base: str
    python_version: str

    def summary(self) -> str:
        return f"Create {short_path(self.prefix)} with Python {self.python_version}"

    def apply(self, work: Workspace) -> None:
        prefix = Path(self.prefix)
        if os.path.lexists(prefix) and any(prefix.iterdir()):
            raise WizardError(f"{prefix} has appeared since the plan was made.", "Run gpu-setup again.")
        write_atomically(work.folder / "existed", os.fsencode(nearest_existing(prefix)))
        command = uv_command("venv", "--no-config", "--no-project", "--offline", "--python", self.base, self.prefix)
        failure = WizardError("The environment could not be made.", "Name another Python with --python.")
        run_tool(work, command, work.folder, plain_environment(), failure)

    def revert(self, work: Workspace) -> None:
        prefix = Path(self.prefix)
        if not (existed := peek(work.folder / "existed")):
            return
        if any(prefix.glob("[Ll]ib/**/site-packages/*.dist-info")):
            work.note(f"{short_path(prefix)} stays: it holds packages that were installed since.")
            return
        # Not deleted: the user may have put files of their own there.
        for path in sorted(prefix.rglob("*"), reverse=True):
            if path.is_symlink() or not path.is_dir():
                quarantine.move(path, work.folder / "files" / path.relative_to(prefix))
            else:
                path.rmdir()
        for folder in (prefix, *prefix.parents):
            if not Path(existed).is_relative_to(folder):
                with contextlib.suppress(OSError):
                    folder.rmdir()
