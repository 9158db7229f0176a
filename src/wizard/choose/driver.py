"""Which driver a choice must work with: the installed one, or the one that the cards call for."""

from msgspec import Struct

from wizard.catalog import Architecture, Catalog
from wizard.machine import Gpu, Machine, Modules
from wizard.support.versions import numbers

# On Windows a branch spans several numbers: R470 reaches 475.
_BRANCH_WIDTH = 10


class DriverChange(Struct, frozen=True):
    branch: int
    modules: Modules


def architecture_of(gpu: Gpu, catalog: Catalog) -> Architecture | None:
    named = (each for each in catalog.architectures if each.name == gpu.architecture)
    return catalog.architecture(gpu.sm) or next(named, None)


def _architectures(machine: Machine, catalog: Catalog) -> list[Architecture]:
    """Of the cards that one driver can serve together; the newest cards win."""
    known = [architecture for gpu in machine.cuda_cards if (architecture := architecture_of(gpu, catalog))]
    oldest_branch = max((architecture.first_branch for architecture in known), default=0)
    return [each for each in known if (each.last_branch or oldest_branch) >= oldest_branch]


def last_branch(machine: Machine, catalog: Catalog) -> int | None:
    return min((each.last_branch for each in _architectures(machine, catalog) if each.last_branch), default=None)


def driver_for(machine: Machine, catalog: Catalog, at_least: int = 0) -> DriverChange:
    architectures = _architectures(machine, catalog)
    branch = max(catalog.default_branch, at_least, *(each.first_branch for each in architectures))
    modules: Modules = "open" if all(each.open_modules for each in architectures) else "proprietary"
    return DriverChange(min(branch, last_branch(machine, catalog) or branch), modules)


def usable_driver(machine: Machine, catalog: Catalog) -> str | None:
    """The installed driver's version, if it serves the cards now or would once it is loaded."""
    driver = machine.driver
    if not driver or not driver.version:
        return None
    branch = numbers(driver.version)[0]
    architectures = _architectures(machine, catalog)
    covers = all(each.first_branch <= branch < (each.last_branch or branch) + _BRANCH_WIDTH for each in architectures)
    wrong_modules = any(
        (driver.modules == "open" and not each.open_modules) or (driver.modules == "proprietary" and each.open_only)
        for each in architectures
    )
    return driver.version if driver.state == "working" or (covers and not wrong_modules) else None


def driver_is_elsewhere(machine: Machine) -> bool:
    return machine.context.wsl or machine.context.container
