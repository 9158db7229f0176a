"""Removing and installing the system's packages, as root."""

import contextlib
import shlex
import time
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import msgspec

from wizard.actions.base import Action, Undo, Workspace, run_tool
from wizard.actions.packages import sized_line
from wizard.backends import backend
from wizard.backends.packages import PackageManager, Run
from wizard.machine.system import SystemPackage, Transaction, is_driver, vital_role
from wizard.support.errors import WizardError
from wizard.support.files import peek, write_atomically
from wizard.support.text import counted, listed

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


def _check_settled(manager: PackageManager, leaving: Collection[str]) -> None:
    """Any change would also try to finish these, and fail with them."""
    if unfinished := sorted(manager.unfinished() - set(leaving)):
        raise WizardError(
            f"An earlier install left {listed(unfinished)} half done.",
            "Finish it with `sudo dpkg --configure -a`, or remove it, then try again.",
        )


def _run(manager: PackageManager, work: Workspace, command: Sequence[str]) -> None:
    failure = WizardError(f"{command[0]} failed:", "Mend what it names, then try again.")
    run_tool(work, command, Path("/"), manager.variables, failure)


class _SystemAction(Action, frozen=True, kw_only=True):
    packages: tuple[SystemPackage, ...]
    """The whole result of the simulation that was shown."""

    @property
    def needs_root(self) -> bool:
        return True

    @property
    def undo(self) -> Undo:
        return "best-effort"  # packages run scripts of their own

    @property
    def _names(self) -> list[str]:
        return [package.name for package in self.packages]

    def details(self) -> list[str]:
        return list(map(sized_line, self.packages))


class RemoveSystemPackages(_SystemAction, frozen=True, kw_only=True, tag="remove-system-packages"):
    def summary(self) -> str:
        return f"Remove {counted(len(self.packages), 'system package')}, keeping a copy of each"

    def commands(self) -> list[str]:
        manager = backend().package_manager()
        return [shlex.join(manager.removal_command(self._names))] if manager else []

    def apply(self, work: Workspace) -> None:
        manager, run = _free_manager(work)
        _check_settled(manager, self._names)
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
        write_atomically(work.folder / "held.json", msgspec.json.encode(sorted(manager.held() & set(self._names))))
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
        try:
            manager.restore([package for package in self.packages if package.name not in newer], work.folder, run)
        finally:
            present = manager.installed().keys()
            manager.mark(present & set(msgspec.json.decode(marks.read_bytes())), True, run)
            manager.hold(present & set(msgspec.json.decode(peek(work.folder / "held.json") or "[]")), run)


class InstallDriver(_SystemAction, frozen=True, kw_only=True, tag="install-driver"):
    version: str
    requested: tuple[str, ...]
    hold: bool = False

    def summary(self) -> str:
        held = ", and hold it" if self.hold else ""
        return f"Install NVIDIA driver {self.version} ({counted(len(self.packages), 'system package')}){held}"

    def commands(self) -> list[str]:
        manager = backend().package_manager()
        return [shlex.join(manager.installation_command(self.requested)), "reboot"] if manager else []

    def apply(self, work: Workspace) -> None:
        manager, run = _free_manager(work)
        _check_settled(manager, ())
        with contextlib.suppress(WizardError):  # one dead source fails it; the simulation shows whether that matters
            manager.refresh(run)
        if manager.simulate_installation(self.requested, own_lists=False) != Transaction(install=self.packages):
            raise WizardError("The system's packages changed after the plan was made.", "Run gpu-setup again.")
        manager.download(self.requested, run)
        upgraded = [package for name, package in manager.installed().items() if name in self._names]
        for package in upgraded:
            manager.keep_copy(package, work.folder)
        write_atomically(work.folder / "upgraded.json", msgspec.json.encode(upgraded))
        manager.install(self.requested, run)
        if problem := backend().boot_problem():
            raise WizardError(
                f"A reboot would not be safe: {problem}.",
                "Bring the kernel's packages up to date, reboot, and try again.",
            )
        manager.hold([package.name for package in self.packages if self.hold and is_driver(package)], run)

    def revert(self, work: Workspace) -> None:
        if not (saved := work.folder / "upgraded.json").exists():
            return
        manager, run = _free_manager(work)
        upgraded, now = msgspec.json.decode(saved.read_bytes(), type=list[SystemPackage]), manager.installed()
        added = now.keys() & set(self._names) - {package.name for package in upgraded}
        if vital := _relied_on([now[name] for name in added]):
            work.note(f"Kept {listed(sorted(vital))}: the system may rely on them by now.")
            added -= vital
        # What was installed since may need some of them, such as the compiler.
        if others := _taken_along(manager, added):
            work.note(f"Only the driver's own packages are removed: the rest would take {listed(others)} along.")
            added, upgraded = {name for name in added if is_driver(now[name])}, []
            if others := _taken_along(manager, added):
                raise WizardError(
                    f"Removing the driver would also remove {listed(others)}.", "Use `gpu-setup purge --driver`."
                )
        if added:
            manager.remove(added, run)
        ours = {package.name: package.version for package in self.packages}
        if returning := [each for each in upgraded if each.name in now and now[each.name].version == ours[each.name]]:
            manager.restore(returning, work.folder, run)


def _relied_on(added: Sequence[SystemPackage]) -> set[str]:
    """Signed modules can bring a newer kernel. It stays once it is running; until then it may be unfit to boot."""
    vital = {package.name for package in added if vital_role(package)}
    kernels = {name for name in vital if name.startswith("linux-")}
    running = backend().system().kernel
    return vital if any(name.endswith(running) for name in kernels) else vital - kernels


def _taken_along(manager: PackageManager, names: Collection[str]) -> list[str]:
    return [each.name for each in manager.simulate_removal(names).remove if each.name not in names] if names else []
