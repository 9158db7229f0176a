"""Editing a project, updating its lock, and bringing the environment in line with it."""

import re
import shutil
from pathlib import Path
from typing import ClassVar, Literal

import msgspec

from wizard.actions import quarantine, saved_files
from wizard.actions.base import Action, Undo, Workspace, run_tool
from wizard.actions.site import Site
from wizard.backends import backend
from wizard.machine.stack import variant_in
from wizard.projects import LIMIT_MB, LOCKS, locked_versions
from wizard.projects.edit import diff
from wizard.projects.managers import poetry_requirement, unactivated
from wizard.projects.pin import Pin
from wizard.sources.urls import host_of
from wizard.sources.uv import network_environment, uv_command
from wizard.support.errors import WizardError
from wizard.support.files import peek, read_text, write_atomically
from wizard.support.text import listed, short_path
from wizard.support.versions import local_tag, numbers, public

_MEND = "Mend what it names, then run `gpu-setup project`. With --no-lock, only the file is edited."


def _rewrite(path: Path, text: str) -> None:
    write_atomically(path, read_text(path, LIMIT_MB).encode(text))


class EditProject(Action, frozen=True, kw_only=True, tag="edit-project"):
    path: str
    before: str
    after: str

    def summary(self) -> str:
        return f"Edit {short_path(self.path)}"

    def diff(self) -> str:
        return diff(self.path, self.before, self.after)

    def apply(self, work: Workspace) -> None:
        path = Path(self.path)
        if read_text(path, LIMIT_MB).text != self.before:
            raise WizardError(f"{path} changed after the plan was made.", "Run `gpu-setup project` again.")
        saved_files.save(path, work)
        _rewrite(path, self.after)
        saved_files.seal(path, work)

    def revert(self, work: Workspace) -> None:
        saved_files.put_back(Path(self.path), work)


class _ManagerAction(Action, frozen=True, kw_only=True):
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
                # Given an interpreter, uv stops where it would otherwise replace the environment.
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
        failure = WizardError(f"`{self.manager} {arguments[0]}` failed:", _MEND)
        return run_tool(work, [*command, *arguments], folder, variables, failure)

    def _may_use(self, mirror: str) -> bool:
        return not self.lock.exists() or host_of(mirror) in peek(self.lock)


class Lock(_ManagerAction, frozen=True, kw_only=True, tag="lock"):
    held_text: str | None = None
    """For Poetry: the project file with exact releases, which is locked first."""

    def summary(self) -> str:
        releases = listed(f"{name} {version}" for name, version in self.pin.versions.items())
        return f"Lock {releases} in {self.lock.name}"

    def apply(self, work: Workspace) -> None:
        project = Path(self.folder) / "pyproject.toml"
        for path in (project, self.lock):
            saved_files.save(path, work)
        if self.manager == "uv":
            where = f"; {' and '.join(self.pin.pythons())}" if self.pin.pythons() else ""
            holds = [f"--upgrade-package={name}=={version}{where}" for name, version in self.pin.versions.items()]
            self.call(work, "lock", *holds)
        else:
            self._lock_with_poetry(project, work)
        locked = locked_versions(self.lock)
        for name, version in self.pin.versions.items():
            if version not in map(public, locked.get(name, ())):
                raise WizardError(f"{self.lock.name} did not get {name} {version}.", _MEND)
        for path in (project, self.lock):
            saved_files.seal(path, work)

    def _lock_with_poetry(self, project: Path, work: Workspace) -> None:
        version = re.search(r"version ([\d.]+)", "\n".join(self.call(work, "--version")))
        # Poetry 1 upgrades everything without this option, and Poetry 2 rejects it.
        keeping = ["--no-update"] if version and numbers(version[1]) < (2,) else []
        if self.held_text:
            original = project.read_bytes()
            _rewrite(project, self.held_text)
            self.call(work, "lock", *keeping)
            write_atomically(project, original)
        self.call(work, "lock", *keeping)

    def revert(self, work: Workspace) -> None:
        for path in (self.lock, Path(self.folder) / "pyproject.toml"):
            saved_files.put_back(path, work)


class Sync(_ManagerAction, frozen=True, kw_only=True, tag="sync"):
    undo: ClassVar[Undo] = "best-effort"
    prefix: str

    @property
    def python(self) -> str:
        return str(backend().python_in(Path(self.prefix)))

    def summary(self) -> str:
        return f"Install the locked packages into {short_path(self.prefix)}"

    def apply(self, work: Workspace) -> None:
        if self.manager == "poetry" and self.prefix not in (used := self.call(work, "env", "info", "--path")):
            raise WizardError(
                f"Poetry uses another environment: {used[-1]}.", "Leave out --venv and --python to set up that one."
            )
        site = Site(self.python)
        self._back_up(site, work)
        write_atomically(work.folder / "before.json", msgspec.json.encode(self._folders(site)))
        if self.manager == "uv":
            # Without --inexact, uv would remove what the user installed by hand.
            self.call(work, "sync", "--frozen", "--inexact")
        else:
            self.call(work, "install", "--no-root")
        after = self._folders(site)
        write_atomically(work.folder / "after.json", msgspec.json.encode(after))
        for unchanged in after:
            shutil.rmtree(work.folder / "packages" / unchanged, ignore_errors=True)
        self._check_build(site)

    @staticmethod
    def _folders(site: Site) -> list[str]:
        return [each.folder.name for each in site.installed()]

    def _back_up(self, site: Site, work: Workspace) -> None:
        locked = locked_versions(self.lock)
        for each in site.installed():
            if each.name in locked:
                work.check_stop()
                right = each.version in locked[each.name] and (len(locked[each.name]) == 1 or local_tag(each.version))
                files = quarantine.files_below(site.root, each.files())
                quarantine.keep_copies(site.root, files, work.folder / "packages" / each.folder.name, bool(right))

    def _check_build(self, site: Site) -> None:
        """A manager's success often hides the wrong build."""
        if not (version := site.versions().get("torch")):
            return  # an optional dependency
        variant = variant_in(peek(Path(site.python.site_packages[-1]) / "torch/version.py"))
        if (public(version), variant) != (self.pin.versions["torch"], self.pin.variant):
            raise WizardError(
                f"{self.manager} installed torch {version} ({variant}), not the {self.pin.variant} build.",
                "Look for another source or override of torch in the project.",
            )

    def revert(self, work: Workspace) -> None:
        before_file, after_file = work.folder / "before.json", work.folder / "after.json"
        if not before_file.exists() or not Path(self.python).exists():
            return
        site = Site(self.python)
        before = set(msgspec.json.decode(before_file.read_bytes()))
        after = set(msgspec.json.decode(after_file.read_bytes()) if after_file.exists() else self._folders(site))
        added = [each for each in site.installed() if each.folder.name in after - before]
        for files in site.own_files(added).values():
            site.delete(files)
        site.restore_packages(work.folder / "packages", work)
