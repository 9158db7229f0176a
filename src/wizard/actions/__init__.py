"""The only ways in which the wizard changes a machine."""

from wizard.actions.environment import CreateEnvironment
from wizard.actions.files import EditLines, SetAside
from wizard.actions.packages import Download, InstallPackages, RemovePackages
from wizard.actions.project import EditProject, Lock
from wizard.actions.reboot import AwaitReboot
from wizard.actions.sync import Sync
from wizard.actions.system_packages import InstallDriver, RemoveSystemPackages
from wizard.actions.toolkit import Unpack, WriteShellBlock

__all__ = [
    "AnyAction",
    "AwaitReboot",
    "CreateEnvironment",
    "Download",
    "EditLines",
    "EditProject",
    "InstallDriver",
    "InstallPackages",
    "Lock",
    "RemovePackages",
    "RemoveSystemPackages",
    "SetAside",
    "Sync",
    "Unpack",
    "WriteShellBlock",
]

AnyAction = (
    CreateEnvironment
    | Download
    | EditLines
    | EditProject
    | InstallPackages
    | Lock
    | RemovePackages
    | RemoveSystemPackages
    | SetAside
    | Sync
    | InstallDriver
    | AwaitReboot
    | Unpack
    | WriteShellBlock
)
