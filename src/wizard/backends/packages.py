"""What the wizard asks of a system's package manager."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Protocol

from wizard.machine.system import Origin, SystemPackage, Transaction

Run = Callable[[Sequence[str]], object]


class PackageManager(Protocol):
    """Those that take a `run` need root."""

    origin: Origin

    @property
    def variables(self) -> dict[str, str]: ...

    def installed(self) -> dict[str, SystemPackage]: ...

    def owners(self, path: Path) -> list[str]: ...

    def removal_command(self, names: Collection[str]) -> list[str]:
        """For an administrator to type."""

    def simulate_removal(self, names: Collection[str]) -> Transaction: ...

    def remove(self, names: Collection[str], run: Run) -> None: ...

    def keep_copy(self, package: SystemPackage, folder: Path) -> None: ...

    def restore(self, packages: Collection[SystemPackage], folder: Path, run: Run) -> None: ...

    def automatic(self) -> set[str]: ...

    def mark(self, names: Collection[str], automatic: bool, run: Run) -> None: ...

    def is_busy(self) -> bool: ...
