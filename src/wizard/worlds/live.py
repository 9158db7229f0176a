"""This machine."""

import os
from collections.abc import Sequence
from pathlib import Path

from wizard.backends import backend
from wizard.catalog import load_catalog
from wizard.choose import variants_to_look_for, with_best_python
from wizard.choose.toolkit import ToolkitChoice
from wizard.machine import Machine
from wizard.machine.system import DriverOffer, Removable, Transaction
from wizard.monitor import LiveMonitor, Monitor
from wizard.planning import Plan
from wizard.planning.removal import Surroundings
from wizard.planning.toolkit import Home, plan_toolkit, still_needed
from wizard.probe import probe
from wizard.probe.removable import find_removable
from wizard.projects import LIMIT_MB
from wizard.smoke import Listener, Report, run_smoke_tests
from wizard.sources import Request, Resolution, Stock
from wizard.sources.download import missing_bytes
from wizard.sources.redist import find_parts
from wizard.sources.resolve import resolve
from wizard.sources.settings import Settings, load_settings
from wizard.sources.survey import survey
from wizard.support.errors import FREE_SPACE, WizardError
from wizard.support.files import free_bytes, nearest_existing, read_text
from wizard.support.folders import downloads_folder
from wizard.support.text import short_path, size
from wizard.wishes import Wishes
from wizard.worlds.surroundings import look_around

# A low estimate, so as not to refuse what would fit; the exact size is checked before unpacking.
UNPACKED_PER_BYTE = 1.5


def survey_for(machine: Machine, wishes: Wishes, settings: Settings) -> Stock:
    catalog = load_catalog()
    variants = variants_to_look_for(machine, wishes, catalog)
    return survey(settings, machine.target.python, variants, catalog)


class LiveWorld:
    label: str | None = None
    installs = True
    edits = True

    def probe(self, wishes: Wishes) -> Machine:
        return with_best_python(probe(wishes), wishes, load_catalog())

    def survey(self, machine: Machine, wishes: Wishes) -> Stock | None:
        return survey_for(machine, wishes, self.settings(machine, wishes))

    def resolve(self, machine: Machine, wishes: Wishes, request: Request, stock: Stock | None) -> Resolution:
        return resolve(request, machine.target, self.settings(machine, wishes), stock or Stock())

    def settings(self, machine: Machine, wishes: Wishes) -> Settings:
        return load_settings(wishes, Path(machine.target.folder), Path(machine.target.prefix))

    def removable(self, machine: Machine) -> tuple[Removable, ...]:
        return find_removable(machine)

    def surroundings(self, chosen: Sequence[Removable]) -> Surroundings:
        return look_around(chosen)

    def toolkit_plan(self, machine: Machine, wishes: Wishes, choice: ToolkitChoice, stock: Stock | None) -> Plan:
        home, settings = (
            Home(str(Path.home().resolve()), Path(os.environ.get("SHELL", "")).name),
            self.settings(machine, wishes),
        )
        parts = {
            product: find_parts(product, labels, choice.series, machine.target, settings, stock or Stock())
            for product, labels in still_needed(choice, machine, home).items()
        }
        return plan_toolkit(choice, parts, home)

    def driver_offers(self, machine: Machine) -> Sequence[DriverOffer]:
        manager = backend().package_manager()
        return manager.driver_offers(machine.system.kernel) if manager else ()

    def simulate_installation(self, names: Sequence[str]) -> Transaction:
        manager = backend().package_manager()
        return manager.simulate_installation(names, own_lists=True) if manager else Transaction()

    def has_root(self) -> bool:
        return backend().as_root([], may_ask=False) is not None

    def lack_of_room(self, machine: Machine, resolution: Resolution) -> WizardError | None:
        downloads = (downloads_folder(), missing_bytes(resolution.wheels))
        unpacked = (Path(machine.target.prefix), int(resolution.bytes * UNPACKED_PER_BYTE))
        same_disk = len({nearest_existing(folder).stat().st_dev for folder, _ in (downloads, unpacked)}) == 1
        for folder, needed in [(unpacked[0], unpacked[1] + downloads[1])] if same_disk else [unpacked, downloads]:
            if needed > (free := free_bytes(folder)):
                remedy = FREE_SPACE if folder == unpacked[0] else "Set GPU_SETUP_CACHE to a folder on a larger disk."
                return WizardError(
                    f"{short_path(folder)} needs at least {size(needed)}, and has {size(free)} free.", remedy
                )
        return None

    def project_text(self, path: Path) -> str | None:
        return read_text(path, LIMIT_MB).text

    def test(self, machine: Machine, cpu_only: bool, listener: Listener) -> Report:
        return run_smoke_tests(machine, cpu_only, listener)

    def monitor(self) -> Monitor:
        return LiveMonitor()
