"""The only ways in which the wizard changes a machine."""

from wizard.actions.environment import CreateEnvironment
from wizard.actions.packages import Download, InstallPackages, RemovePackages
from wizard.actions.project import EditProject, Lock
from wizard.actions.sync import Sync

__all__ = [
    "AnyAction",
    "CreateEnvironment",
    "Download",
    "EditProject",
    "InstallPackages",
    "Lock",
    "RemovePackages",
    "Sync",
]

AnyAction = CreateEnvironment | Download | RemovePackages | InstallPackages | EditProject | Lock | Sync
