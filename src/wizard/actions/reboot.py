"""Waiting for a reboot. The wizard never starts one."""

import psutil

from wizard.actions.base import Action, Workspace
from wizard.backends import backend
from wizard.support.errors import WaitingError
from wizard.support.files import peek, write_atomically
from wizard.support.text import listed


class AwaitReboot(Action, frozen=True, kw_only=True, tag="await-reboot"):
    def summary(self) -> str:
        return "Wait for you to reboot, which loads the driver"

    def apply(self, work: Workspace) -> None:
        system = backend()
        # Outside the action's own folder, which each try empties.
        if not (first_boot := work.folder.parent / "boot").exists():
            write_atomically(first_boot, system.boot_id().encode())
        if peek(first_boot) != system.boot_id() or system.driver_files().loaded:
            return
        others = sorted({user.name for user in psutil.users()} - {psutil.Process().username()})
        raise WaitingError(
            "The driver is installed, and needs a reboot." + (f" Also logged in: {listed(others)}." if others else ""),
            "Run `sudo reboot` when it suits. Afterwards, run `gpu-setup resume`.",
        )

    def revert(self, work: Workspace) -> None:
        """It changes nothing."""
