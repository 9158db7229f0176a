"""The one state machine. The screens, the plain prompts and the unattended commands all drive it."""

import contextlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from pathlib import Path

import msgspec

from wizard.catalog import load_catalog
from wizard.choose import Decision, decide
from wizard.choose.candidates import Candidate
from wizard.choose.driver import pick_driver, wants_driver
from wizard.choose.toolkit import choose_toolkit
from wizard.machine import Machine
from wizard.machine.system import Removable
from wizard.planning import Plan
from wizard.planning.driver import plan_driver, requested_packages
from wizard.planning.install import plan_install, unavailable_error
from wizard.planning.project import drift_warning, held_build, plan_project, stock_for_project, syncs, with_swap
from wizard.planning.purge import Leftover, find_leftovers, system_leftover
from wizard.planning.removal import plan_removal, removable_torch, select, without_root
from wizard.planning.request import build_request, estimate
from wizard.runs import Run, Status
from wizard.runs.history import check_none_unfinished
from wizard.smoke import Listener, Report, skipped_report
from wizard.sources import Request, Resolution, Stock
from wizard.sources.settings import torch_index_root
from wizard.support.errors import BadInputError, WaitingError, WizardError
from wizard.support.jobs import Job
from wizard.wishes import MATCHING, Wishes
from wizard.worlds import World

SIZING_SECONDS = 10


class Step(Enum):
    DETECT = "Detect"
    CHOOSE = "Choose"
    PURGE = "Purge"
    INSTALL = "Install"
    PROJECT = "Project"
    TEST = "Test"


@dataclass
class Findings:
    """What is known so far. `prepare` works out whatever the step needs and is still None."""

    machine: Machine | None = None
    surveyed: bool = False
    stock: Stock | None = None
    decision: Decision | None = None
    chosen: Candidate | None = None
    resolved: dict[tuple[str, str], tuple[Request, Resolution]] = field(default_factory=dict)
    leftovers: tuple[Leftover, ...] | None = None
    removable: tuple[Removable, ...] = ()
    ticked: frozenset[str] = frozenset()
    plan: Plan | None = None
    report: Report | None = None


class Flow:
    def __init__(
        self, world: World, wishes: Wishes, steps: Sequence[Step] = tuple(Step), dry_run: bool = False
    ) -> None:
        self.world, self.wishes, self.steps, self.dry_run = world, wishes, tuple(steps), dry_run
        self.step = self.steps[0]
        self.found = Findings()
        self.runs: list[Run] = []
        self.project_warning: str | None = None
        """Set while the environment holds a torch that the project does not ask for."""
        self._ready = False
        self._visit = 0
        self._group = secrets.token_hex(4)

    @property
    def machine(self) -> Machine:
        assert self.found.machine, "prepare() comes first"
        return self.found.machine

    @property
    def plan(self) -> Plan:
        assert self.found.plan, "only the Install and Project steps have a plan"
        return self.found.plan

    @property
    def will_change(self) -> bool:
        """Whether approving this step's plan changes this machine."""
        allowed = self.world.installs if self.step is Step.INSTALL else self.world.edits
        return allowed and not self.dry_run and bool(self.plan.actions) and not self.plan.blocker

    def prepare(self, listener: Listener = lambda results: None) -> None:
        """Does the step's slow work. If the user leaves the step meanwhile, the outcome is dropped."""
        visit, step, found = self._visit, self.step, replace(self.found)
        try:
            machine = found.machine = found.machine or self.world.probe(self.wishes)
            if step is not Step.DETECT and Step.CHOOSE in self.steps:
                if not found.decision and Step.INSTALL in self.steps:
                    machine = found.machine = self._with_driver_offer(machine)
                self._decide(found, machine)
            if step in (Step.PURGE, Step.INSTALL) and Step.CHOOSE not in self.steps:
                found.plan = self._plan_purge(found, machine)
            elif step in (Step.PURGE, Step.INSTALL):
                found.plan = self._plan_install(found, machine)
            elif step is Step.PROJECT:
                found.plan = self._plan_project(found, machine)
            elif step is Step.TEST:
                self._test(found, machine, listener)
        finally:
            if visit == self._visit:
                self.found = found
        self._ready = self._ready or visit == self._visit

    def blocker(self) -> WizardError | None:
        """What keeps the prepared step from going on."""
        project = self.found.machine.project if self.found.machine else None
        if self.step is Step.DETECT and Step.CHOOSE in self.steps and project and project.problem:
            return BadInputError(project.problem, "Correct the file, then try again.")
        if self.step is Step.CHOOSE and self.found.decision and not self.found.chosen:
            return self.found.decision.blocked
        return self.plan.blocker if self.step is Step.INSTALL and not self.dry_run else None

    def advance(self) -> bool:
        """False after the last step."""
        assert self._ready, "prepare() comes first"
        if blocker := self.blocker():
            raise blocker
        if self.step is Step.INSTALL and self.plan.for_administrator and not self.dry_run:
            commands = "".join(f"\n  {command}" for command in self.plan.for_administrator)
            raise WaitingError(
                "The rest needs root, and there is no sudo here.", f"Ask an administrator to run:{commands}"
            )
        return self._move(1)

    def back(self) -> bool:
        """False at the first step."""
        moved = self._move(-1)
        if self.step is Step.DETECT:
            self.look_again()
        return moved

    def _move(self, distance: int) -> bool:
        position = self.steps.index(self.step) + distance
        if not 0 <= position < len(self.steps):
            return False
        self.step, self._ready, self._visit = self.steps[position], False, self._visit + 1
        self.found = replace(self.found, plan=None, report=None)
        return True

    def look_again(self) -> None:
        """For another try at this step, after the user has mended something. A build that was picked stays."""
        keep = self.step not in (Step.DETECT, Step.CHOOSE)
        self.found, self._ready = Findings(chosen=self.found.chosen if keep else None), False

    def use_folder(self, folder: Path) -> None:
        self.wishes = msgspec.structs.replace(self.wishes, project=folder)
        self.look_again()

    def pick(self, candidate: Candidate) -> None:
        if candidate != self.found.chosen:
            self.found = replace(self.found, chosen=candidate, leftovers=None)

    def toggle_toolkit(self) -> None:
        """The toolkit and cuDNN that match the build, for those who compile."""
        wanted = None if self.wishes.toolkit or self.wishes.cudnn else MATCHING
        self.wishes = msgspec.structs.replace(self.wishes, toolkit=wanted, cudnn=wanted)

    def toggle(self, name: str) -> None:
        if any(each.key == name and not each.required for each in self.found.leftovers or ()):
            self.found.ticked ^= {name}

    def start(self) -> Run:
        """Hands the approved plan to a runner."""
        assert self.will_change
        check_none_unfinished()
        settings = self.world.settings(self.machine, self.wishes)
        run = Run.create(self.plan.title, self._group, self.machine.target.prefix, self.plan.actions)
        try:
            run.start("apply", settings)
        finally:
            run.discard_if_unstarted()
        self.runs.append(run)
        return run

    def finish(self, outcome: Status) -> None:
        """Raises the run's failure. Either way, the machine is looked at again by the next `prepare`."""
        project = self.machine.project
        if outcome.state == "done":
            self.wishes = msgspec.structs.replace(self.wishes, reinstall=False)
        self.found = replace(self.found, machine=None, decision=None, resolved={}, leftovers=None)
        if error := outcome.error():
            raise error
        self.project_warning = drift_warning(project) if self.step is Step.INSTALL and self.found.chosen else None

    def download_bytes(self, candidate: Candidate) -> int | None:
        resolved = self.found.resolved.get(candidate.key)
        return (resolved[1].bytes or None) if resolved and not candidate.installed else None

    def _with_driver_offer(self, machine: Machine) -> Machine:
        """The driver that can be had limits the builds, so it is settled first."""
        offers = self.world.driver_offers(machine) if wants_driver(machine, self.wishes) else ()
        return msgspec.structs.replace(machine, driver_offer=pick_driver(machine, offers, load_catalog()))

    def _decide(self, found: Findings, machine: Machine) -> None:
        if found.decision:
            return
        installing, first_time = Step.INSTALL in self.steps, not found.surveyed
        if first_time:
            stock = self.world.survey(machine, self.wishes)
            found.stock, found.surveyed = stock if installing else stock_for_project(stock, self.wishes), True
        decision = found.decision = decide(machine, self.wishes, load_catalog(), found.stock)
        if earlier := found.chosen:
            out_of_reach = msgspec.structs.replace(earlier, offer=None, installed=False)
            found.chosen = next((each for each in decision.working if each.key == earlier.key), out_of_reach)
        else:
            found.chosen = decision.recommended if installing else held_build(decision, machine)
        if first_time and installing:
            self._size_fallbacks(found, machine, decision)

    def _size_fallbacks(self, found: Findings, machine: Machine, decision: Decision) -> None:
        """Builds from elsewhere than the PyTorch index differ by gigabytes, so they are offered with their size."""
        others = [each for each in decision.shortlist if each.offer and each.offer.origin != "index"]
        for job in [Job(partial(self._resolve, found, machine, each), SIZING_SECONDS) for each in others]:
            with contextlib.suppress(WizardError, TimeoutError):  # said again if that build is picked
                job.result()

    def _resolve(self, found: Findings, machine: Machine, chosen: Candidate) -> tuple[Request, Resolution]:
        resolved = found.resolved
        if chosen.key not in resolved:
            request = build_request(
                machine, self.wishes, chosen, found.stock, load_catalog(), Step.INSTALL in self.steps
            )
            if chosen.at_hand:
                resolved[chosen.key] = request, self.world.resolve(machine, self.wishes, request, found.stock)
            else:
                resolved[chosen.key] = request, estimate(request, machine)
        return resolved[chosen.key]

    def _plan_install(self, found: Findings, machine: Machine) -> Plan:
        assert found.chosen
        request, resolution = self._resolve(found, machine, found.chosen)
        if found.leftovers is None:
            # Only the whole wizard lets the user tick, and a driver is no leftover.
            offered = self.world.removable(machine) if self.steps == tuple(Step) else ()
            found.removable = tuple(each for each in offered if each.kind != "driver" and not each.by_hand)
            found.leftovers = (*find_leftovers(machine.target, resolution), *map(system_leftover, found.removable))
            found.ticked = frozenset(each.key for each in found.leftovers if each.ticked)
        plan = plan_install(machine, found.chosen, request, resolution, found.ticked)
        if removing := [each for each in found.removable if each.key in found.ticked]:
            plan = plan.then(plan_removal(removing, machine.target, self.world.surroundings(removing)))
        if self.step is Step.INSTALL and (self.wishes.toolkit or self.wishes.cudnn):
            choice = choose_toolkit(machine, self.wishes, found.chosen.build, load_catalog())
            plan = plan.then(self.world.toolkit_plan(machine, self.wishes, choice, found.stock))
        if self.step is Step.INSTALL and (offer := machine.driver_offer) and found.chosen.build.cuda:
            simulation = self.world.simulate_installation(requested_packages(machine, offer))
            plan = plan.then(plan_driver(machine, offer, simulation, self.wishes.hold))
        plan = self._within_reach(plan)
        if found.stock and not found.chosen.at_hand:
            return replace(plan, blocker=plan.blocker or unavailable_error(found.chosen, found.stock))
        return replace(plan, blocker=plan.blocker or self.world.lack_of_room(machine, resolution))

    def _plan_purge(self, found: Findings, machine: Machine) -> Plan:
        found.removable = (*self.world.removable(machine), *removable_torch(machine.target))
        chosen = select(found.removable, self.wishes.remove)
        return self._within_reach(plan_removal(chosen, machine.target, self.world.surroundings(chosen)))

    def _within_reach(self, plan: Plan) -> Plan:
        return plan if self.world.has_root() else without_root(plan)

    def _plan_project(self, found: Findings, machine: Machine) -> Plan:
        assert found.chosen
        text = self.world.project_text(Path(machine.project.path)) if machine.project else None
        index_root, sync = torch_index_root(self.wishes), self.world.installs or not self.world.edits
        plan = plan_project(machine, self.wishes, found.chosen, text, index_root, found.stock, load_catalog(), sync)
        if not plan.actions and not plan.blocker:
            self.project_warning = None
        swapping = Step.INSTALL not in self.steps and machine.target.package("torch") and not found.chosen.installed
        return with_swap(plan, self._plan_install(found, machine)) if swapping and syncs(plan) else plan

    def _test(self, found: Findings, machine: Machine, listener: Listener) -> None:
        # A Mac's "cpu" build is also its GPU build.
        picked_cpu = found.chosen is not None and found.chosen.variant == "cpu" and bool(machine.cuda_cards)
        cpu_only = picked_cpu or self.wishes.variant == "cpu"
        found.report = skipped_report("a dry run") if self.dry_run else self.world.test(machine, cpu_only, listener)
