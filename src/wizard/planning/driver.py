"""The plan that installs NVIDIA's driver from the system's own packages."""

from wizard.actions import AwaitReboot, InstallDriver
from wizard.machine import Machine
from wizard.machine.system import DriverOffer, Transaction
from wizard.planning import Plan
from wizard.support.errors import WizardError
from wizard.support.text import listed


def requested_packages(machine: Machine, offer: DriverOffer) -> tuple[str, ...]:
    return (*offer.packages, *([offer.fabric_manager] if machine.nvswitch and offer.fabric_manager else []))


def plan_driver(machine: Machine, offer: DriverOffer, simulation: Transaction, hold: bool) -> Plan:
    install = InstallDriver(
        version=offer.version, requested=requested_packages(machine, offer), packages=simulation.install, hold=hold
    )
    notes = [] if hold else ["An automatic upgrade of the driver stops the GPU until a reboot; --hold prevents that."]
    if any(gpu.kernel_driver == "nouveau" for gpu in machine.gpus):
        notes.append("The driver's packages switch nouveau off from the next boot.")
    return Plan(f"Install NVIDIA driver {offer.version}", (install, AwaitReboot()), tuple(notes), _refusal(simulation))


def _refusal(simulation: Transaction) -> WizardError | None:
    if not simulation.remove:
        return None
    return WizardError(
        f"Installing the driver would remove {listed(package.name for package in simulation.remove)}.",
        "Remove those yourself if they can go, or pass --no-driver.",
    )
