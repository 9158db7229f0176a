"""The plan that writes a build into the project, so that the next `uv run` or `poetry install` keeps it."""

from pathlib import Path

from msgspec.structs import replace

from wizard.actions import AnyAction, EditProject, Lock, Sync
from wizard.catalog import Catalog, Release
from wizard.choose import Decision
from wizard.choose.candidates import Candidate
from wizard.machine import Machine, Project
from wizard.machine.stack import COMPANIONS, name_in, suits_project
from wizard.planning import Plan
from wizard.planning.install import creation, read_only_error
from wizard.planning.request import DEFAULT_COMPANION
from wizard.projects.edit import edited
from wizard.projects.pin import DeclinedError, Pin
from wizard.sources import Stock
from wizard.support.errors import WizardError
from wizard.support.text import short_path
from wizard.support.versions import allows, local_tag, numbers, public
from wizard.wishes import Wishes

# Poetry's `^3.10` reaches to 4.0, so "every Python that the project allows" is judged over these.
_MINORS = range(6, 30)
_LATER = "Run `gpu-setup project` when it can. With --no-lock, it edits the file now."


def stock_for_project(stock: Stock | None, wishes: Wishes) -> Stock | None:
    """A project cannot name a wheel on this disk; and an edit alone fetches nothing, so the catalog will do for it."""
    if stock is None or not (wishes.lock or stock.complete):
        return None
    shared = tuple(offer for offer in stock.offers if offer.origin == "index" or not offer.wheel.is_local)
    return replace(stock, offers=shared) if shared or wishes.lock else None


def held_build(decision: Decision, machine: Machine) -> Candidate | None:
    """Editing a project upgrades nothing: it keeps the release that is installed or locked, where that works."""
    best = decision.recommended
    locked = machine.locked_torch
    alike = [each for each in decision.working if best and each.build.kind == best.build.kind]
    held = [each for each in alike if each.installed] or [each for each in alike if each.version in locked]
    return min(held, key=lambda each: len(each.doubts), default=best)


def plan_project(
    machine: Machine,
    wishes: Wishes,
    chosen: Candidate,
    text: str | None,
    index_root: str,
    stock: Stock | None,
    catalog: Catalog,
    sync: bool,
) -> Plan:
    title, project = f"Write {chosen.name} into the project", machine.project
    if not project:
        return Plan(
            title, notes=(f"There is no pyproject.toml in {short_path(machine.target.folder)}, which is fine.",)
        )
    if text is None:
        return Plan(title, notes=("A snapshot does not hold the project's file. Name a copy with --project.",))
    pin = _pin(machine, project, wishes, chosen, index_root, catalog)
    try:
        if wishes.lock:
            _check_lockable(machine, project, chosen, pin, stock, sync)
        actions = _actions(machine, project, pin, text, wishes.lock, sync)
    except DeclinedError as reason:
        source = f" from {pin.index}" if pin.index else ""
        remedy = reason.remedy or f"To keep this build, edit it by hand to take torch {chosen.version}{source}."
        return Plan(title, blocker=WizardError(f"The project is left as it is: {reason}.", remedy))
    locked = machine.locked_torch
    notes = [] if actions else ["The project already asks for this build."]
    if wishes.lock and locked and chosen.version not in locked:
        notes.append(f"The lock moves from torch {max(locked, key=numbers)} to {chosen.version}.")
    plan = Plan(title, tuple(actions), tuple(notes))
    return Plan(title, plan.actions, plan.notes, read_only_error(machine.target)) if syncs(plan) else plan


def drift_warning(project: Project | None) -> str | None:
    if not project or project.manager not in ("uv", "poetry"):
        return None
    command = "uv sync" if project.manager == "uv" else "poetry install"
    return f"`{command}` may undo this install, until `gpu-setup project` writes the build into the project."


def syncs(plan: Plan) -> bool:
    return any(isinstance(action, Sync) for action in plan.actions)


def with_swap(plan: Plan, install: Plan) -> Plan:
    """The old torch is replaced before the sync: a manager would write the new CUDA libraries over the old ones."""
    *editing, sync = plan.actions
    actions = (*editing, *install.actions, sync)
    return Plan(plan.title, actions, (*plan.notes, *install.notes), plan.blocker or install.blocker)


def _check_lockable(
    machine: Machine, project: Project, chosen: Candidate, pin: Pin, stock: Stock | None, sync: bool
) -> None:
    if project.in_workspace:
        raise DeclinedError("it is part of a uv workspace, whose lock it shares")
    if sync and not suits_project(machine.target.python, project):
        raise DeclinedError(f"it does not allow Python {machine.target.python.version}", "Name another with --python.")
    if stock and pin.index:
        on_index = any(each.origin == "index" and (each.release, each.variant) == chosen.key for each in stock.offers)
        if not on_index:
            raise DeclinedError("a lock needs the PyTorch index, and this build cannot be had there now", _LATER)
    elif stock and stock.default_problem:
        raise DeclinedError("a lock needs the default index, which cannot be used now", _LATER)


def _actions(machine: Machine, project: Project, pin: Pin, text: str, lock: bool, sync: bool) -> list[AnyAction]:
    manager, target = project.manager, machine.target
    if manager not in ("uv", "poetry"):
        raise DeclinedError(
            "only uv and Poetry projects can be edited" + (f", and it uses {manager}" if manager else "")
        )
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise DeclinedError("it is not saved as UTF-8")
    after = edited(text, manager, pin)
    actions: list[AnyAction] = [EditProject(path=project.path, before=text, after=after)] if after != text else []
    if not lock:
        return actions
    locked = all(version in map(public, project.locked.get(name, ())) for name, version in pin.versions.items())
    torch = target.package("torch")
    installed = torch is not None and (public(torch.version), torch.variant) == (pin.versions["torch"], pin.variant)
    if not actions and locked and (installed or not sync):
        return []
    folder = str(Path(project.path).parent)
    held = edited(after, manager, pin, hold=True) if manager == "poetry" else None
    actions += creation(target) if sync else []
    prefix = target.prefix if sync else None
    actions.append(Lock(folder=folder, manager=manager, prefix=prefix, pin=pin, held_text=held))
    return [*actions, Sync(folder=folder, manager=manager, prefix=target.prefix, pin=pin)] if sync else actions


def _pin(
    machine: Machine, project: Project, wishes: Wishes, chosen: Candidate, index_root: str, catalog: Catalog
) -> Pin:
    target, python = machine.target, machine.target.python
    release = catalog.release(chosen.version)
    used = {*(limit.name for limit in project.limits), *project.locked, *map(name_in, wishes.packages)}
    if "torch" not in used and target.package(DEFAULT_COMPANION):
        used.add(DEFAULT_COMPANION)
    versions = {"torch": chosen.version}
    for name in (name for name in COMPANIONS if name in used):
        present = target.package(name) if chosen.installed else None
        if version := (public(present.version) if present else release.version_of(name) if release else None):
            versions[name] = version

    torch = target.package("torch") if chosen.installed else None
    wheel_version = torch.version if torch else chosen.offer.wheel.version if chosen.offer else None
    on_default_index = python.os == "macos" or (wheel_version is not None and not local_tag(wheel_version))
    processor = python.platform.partition("_")[2]

    def published_for(platform: str) -> bool:
        return platform == python.platform or catalog.build(chosen.version, chosen.variant, platform) is not None

    python_from, python_below = _python_bounds(project, release, python.platform)
    return Pin(
        versions=versions,
        variant=chosen.variant,
        index=None if on_default_index else f"{index_root}/{chosen.variant}",
        linux=processor if published_for(f"linux_{processor}") else None,
        windows=processor == "x86_64" and published_for("windows_x86_64"),
        python_from=python_from,
        python_below=python_below,
    )


def _python_bounds(project: Project, release: Release | None, platform: str) -> tuple[str | None, str | None]:
    minors = [numbers(each)[1] for each in (release.pythons(platform) if release else ())]
    allowed = [minor for minor in _MINORS if any(allows(project.python, f"3.{minor}.{patch}") for patch in range(30))]
    if not release or not minors or not allowed or (not project.python and project.manager == "uv"):
        return None, None
    below = release.triton_below if project.manager == "poetry" else None
    return (
        f"3.{min(minors)}" if min(allowed) < min(minors) else None,
        below if below and max(allowed) >= numbers(below)[1] else None,
    )
