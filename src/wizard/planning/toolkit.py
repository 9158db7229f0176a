"""The plan that puts a toolkit and cuDNN under the user's home."""

import shlex
from dataclasses import dataclass
from pathlib import PurePosixPath

from wizard.actions import AnyAction, Download, Unpack, WriteShellBlock
from wizard.choose.toolkit import ToolkitChoice
from wizard.machine import Machine
from wizard.planning import Plan
from wizard.sources.redist import Parts
from wizard.support.errors import WizardError
from wizard.support.text import short_path

_SHELL_FILES = {"bash": ".bashrc", "zsh": ".zshrc", "fish": ".config/fish/config.fish"}


@dataclass(frozen=True)
class Home:
    folder: str
    shell: str

    def toolkit_folder(self, series: str) -> str:
        return f"{self.folder}/.local/cuda-{series}"


def still_needed(choice: ToolkitChoice, machine: Machine, home: Home) -> dict[str, tuple[str, ...]]:
    """Each product that is not in the toolkit's folder yet, with its releases to try."""
    folder, needed = home.toolkit_folder(choice.series), {}
    toolkit = next((each.version for each in machine.toolkits if each.path == folder), None)
    cudnn = next((each.version for each in machine.cudnn if each.path == f"{folder}/include"), None)
    for product, wanted, present in (
        ("cuda", choice.releases, toolkit),
        ("cudnn", tuple(filter(None, [choice.cudnn])), cudnn),
    ):
        if wanted and not present:
            needed[product] = wanted
        elif len(wanted) == 1 and present != wanted[0]:
            raise WizardError(
                f"{short_path(folder)} already holds {product} {present}.",
                f"Remove it first, with `gpu-setup purge --{product} {present}`.",
            )
    return needed


def plan_toolkit(choice: ToolkitChoice, parts: dict[str, Parts], home: Home) -> Plan:
    folder = home.toolkit_folder(choice.series)
    files = tuple(file for each in parts.values() for file in each.files)
    actions: list[AnyAction] = [Download(wheels=files)] if files else []
    notes = [*choice.notes, *(each.note for each in parts.values() if each.note)]
    for product, each in parts.items():
        title = f"{'CUDA' if product == 'cuda' else 'cuDNN'} {each.version}"
        actions.append(
            Unpack(
                folder=folder, title=title, files=each.files, cuda_version=each.version if product == "cuda" else None
            )
        )
    if "cuda" in parts and (file := _SHELL_FILES.get(home.shell)):
        actions.append(WriteShellBlock(path=str(PurePosixPath(home.folder, file)), lines=_lines(folder, home.shell)))
        notes.append("nvcc is on PATH in shells that are opened afterwards.")
    elif "cuda" in parts:
        notes.append(f"Set CUDA_HOME to {folder}, and put its bin folder on PATH.")
    if parts:
        notes.append("Installing these accepts NVIDIA's licence, which comes with them.")
    return Plan("Install the toolkit", tuple(actions), tuple(notes))


def _lines(folder: str, shell: str) -> tuple[str, ...]:
    """Not LD_LIBRARY_PATH: there, the toolkit's libraries would shadow the ones in PyTorch's wheels."""
    if shell == "fish":
        quoted = "'" + folder.replace("\\", "\\\\").replace("'", "\\'") + "'"
        return f"set -gx CUDA_HOME {quoted}", "set -gx PATH $CUDA_HOME/bin $PATH"
    return f"export CUDA_HOME={shlex.quote(folder)}", 'export PATH="$CUDA_HOME/bin:$PATH"'
