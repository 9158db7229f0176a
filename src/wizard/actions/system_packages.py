"""Removing the system's packages, as root."""

import shlex
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from wizard.actions.base import Action, Undo, Workspace, run_tool
from wizard.backends import backend
from wizard.backends.packages import PackageManager, Run
from wizard.machine.system import SystemPackage, Transaction, is_driver
from wizard.support.errors import WizardError
from wizard.support.files import write_atomically
from wizard.support.text import counted, listed, size

BUSY_SECONDS = 20


def _free_manager(work: Workspace) -> tuple[PackageManager, Run]:
    if not (manager := backend().package_manager()):
        raise WizardError("The system's package manager is gone.", "Run gpu-setup again.")
    deadline = time.monotonic() + BUSY_SECONDS
    if manager.is_busy():
        work.log("Waiting for another program to finish with the system's packages")
    while manager.is_busy():
        if time.monotonic() > deadline:
            raise WizardError(
                "Another program holds the package manager's lock; often it is an automatic upgrade.",
                "Wait for it to end, then try again. Do not delete the lock.",
            )
        time.sleep(0.5)
    return manager, partial(_run, manager, work)


def _run(manager: PackageManager, work: Workspace, command: Sequence[str]) -> None:
    failure = WizardError(f"{command[0]} failed:", "Mend what it names, then try again.")
    run_tool(work, command, Path("/"), manager.variables, failure)


class RemoveSystemPackages(Action, frozen=True, kw_only=True, tag="remove-system-packages"):
    packages: tuple[SystemPackage, ...]
    """The whole result of the simulation that was shown."""

    @property
    def needs_root(self) -> bool:
        return True

    @property
    def undo(self) -> Undo:
        return "best-effort"  # their files come back, and their own scripts run again

    @property
    def _names(self) -> list[str]:
        return [package.name for package in self.packages]

    def summary(self) -> str:
        return f"Remove {counted(len(self.packages), 'system package')}, keeping a copy of each"

    def details(self) -> list[str]:
        return [
            f"{each.name} {each.version}" + (f", {size(each.bytes)}" if each.bytes else "") for each in self.packages
        ]

    def commands(self) -> list[str]:
        manager = backend().package_manager()
        return [shlex.join(manager.removal_command(self._names))] if manager else []

    def apply(self, work: Workspace) -> None:
        manager, run = _free_manager(work)
        if manager.simulate_removal(self._names) != Transaction(remove=self.packages):
            raise WizardError("The system's packages changed after the plan was made.", "Run gpu-setup again.")
        for package in self.packages:
            work.log(f"Keeping a copy of {package.name}")
            manager.keep_copy(package, work.folder)
        automatic = manager.automatic()
        # A driver that came with a toolkit would go at the next autoremove.
        orphans = [name for name, each in manager.installed().items() if is_driver(each) and name not in self._names]
        marked = sorted(automatic & {*self._names, *orphans})
        write_atomically(work.folder / "automatic.json", msgspec.json.encode(marked))
        manager.mark(automatic.intersection(orphans), False, run)
        manager.remove(self._names, run)

    def revert(self, work: Workspace) -> None:
        if not (marks := work.folder / "automatic.json").exists():
            return
        manager, run = _free_manager(work)
        now = manager.installed()
        newer = [each.name for each in self.packages if each.name in now and now[each.name].version != each.version]
        if newer:
            work.note(f"{listed(newer)} was installed since, and stays.")
        if returning := [package for package in self.packages if package.name not in newer]:
            manager.restore(returning, work.folder, run)
        manager.mark(manager.installed().keys() & set(msgspec.json.decode(marks.read_bytes())), True, run)
