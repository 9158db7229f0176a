"""Calling a project's manager, on the target environment and with the user's network settings."""

import re
import shutil
from pathlib import Path
from typing import Literal

from wizard.actions.base import Action, Workspace, run_tool
from wizard.backends import backend
from wizard.projects import LOCKS
from wizard.projects.managers import poetry_requirement, unactivated
from wizard.projects.pin import Pin
from wizard.sources.urls import host_of
from wizard.sources.uv import network_environment, uv_command
from wizard.support.errors import WizardError
from wizard.support.files import peek

MEND = "Mend what it names, then run `gpu-setup project`. With --no-lock, only the file is edited."


class ManagerAction(Action, frozen=True, kw_only=True):
    folder: str
    manager: Literal["uv", "poetry"]
    prefix: str | None
    """None when the choice is for another machine."""
    pin: Pin

    @property
    def lock(self) -> Path:
        return Path(self.folder) / LOCKS[self.manager]

    def call(self, work: Workspace, *arguments: str) -> list[str]:
        folder, settings = Path(self.folder), work.settings
        variables = unactivated(network_environment(settings))
        if self.manager == "uv":
            command = uv_command()
            if self.prefix:
                python = backend().python_in(Path(self.prefix))
                variables |= {"UV_PROJECT_ENVIRONMENT": self.prefix, "UV_PYTHON": str(python)}
            # A lock names its index, so pip's mirror is used only where there is no lock to keep.
            if (mirror := settings.from_pip.get("UV_DEFAULT_INDEX")) and self._may_use(mirror):
                variables["UV_DEFAULT_INDEX"] = mirror
        else:
            fetched = uv_command("tool", "run", "--from", poetry_requirement(folder), "poetry")
            command = [*([found] if (found := shutil.which("poetry")) else fetched), "--no-interaction", "--no-ansi"]
            variables |= settings.from_pip | ({"VIRTUAL_ENV": self.prefix} if self.prefix else {})
        if settings.offline:
            variables["UV_OFFLINE"] = "true"
        if login := settings.logins.get(host_of(self.pin.index or "")):
            name = re.sub(r"\W", "_", self.pin.index_name).upper()
            for stem in (f"UV_INDEX_{name}", f"POETRY_HTTP_BASIC_{name}"):
                variables |= {f"{stem}_USERNAME": login[0], f"{stem}_PASSWORD": login[1]}
        failure = WizardError(f"`{self.manager} {arguments[0]}` failed:", MEND)
        return run_tool(work, [*command, *arguments], folder, variables, failure)

    def _may_use(self, mirror: str) -> bool:
        return not self.lock.exists() or host_of(mirror) in peek(self.lock)
