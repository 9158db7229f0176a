"""apt and dpkg. Packages are named exactly: apt takes a wildcard for a regular expression."""

import os
import re
import subprocess
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from wizard.backends.linux.repack import repack
from wizard.backends.packages import Run
from wizard.machine.system import Origin, SystemPackage, Transaction
from wizard.support.errors import WizardError

VARIABLES = {"LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}
_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_LOCKS = ("/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock")
_APT_GET = ("apt-get", "--no-install-recommends", "--no-auto-remove", "-oDpkg::Use-Pty=0")


class Apt:
    origin: Origin = "deb"

    @property
    def variables(self) -> dict[str, str]:
        return os.environ | VARIABLES | {"PATH": _SYSTEM_PATH}

    def _ask(self, command: Sequence[str], check: bool = True) -> str:
        done = subprocess.run(command, env=self.variables, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if check and done.returncode:
            said = "\n".join(os.fsdecode(done.stdout + done.stderr).strip().splitlines()[-8:])
            raise WizardError(f"{command[0]} failed:\n{said}", "Mend what it names, then try again.")
        return os.fsdecode(done.stdout)

    @cached_property
    def _own_architecture(self) -> str:
        return ":" + self._ask(["dpkg", "--print-architecture"]).strip()

    def installed(self) -> dict[str, SystemPackage]:
        fields = "${db:Status-Status}\t${binary:Package}\t${Version}\t${Installed-Size}\n"
        packages = {}
        for line in self._ask(["dpkg-query", "--show", f"--showformat={fields}"]).splitlines():
            status, name, version, kilobytes = line.split("\t")
            if status not in ("not-installed", "config-files"):
                name = name.removesuffix(self._own_architecture)
                packages[name] = SystemPackage(name, version, int(kilobytes) * 1024 if kilobytes else None)
        return packages

    def owners(self, path: Path) -> list[str]:
        pattern = re.sub(r"([*?\[\\])", r"\\\1", str(path))
        lines = self._ask(["dpkg-query", "--search", pattern], check=False).splitlines()
        names = (line.partition(": ")[0].split(", ") for line in lines if not line.startswith(("diversion", "local")))
        return [name.removesuffix(self._own_architecture) for each in names for name in each]

    def removal_command(self, names: Collection[str]) -> list[str]:
        return ["apt-get", "purge", "--no-auto-remove", *names]

    def simulate_removal(self, names: Collection[str]) -> Transaction:
        return self._simulate(["purge", *names])

    def _simulate(self, arguments: Sequence[str]) -> Transaction:
        output, now = self._ask([*_APT_GET, "--simulate", *arguments]), self.installed()
        coming = re.findall(r"^Inst (\S+) (?:\[\S+\] )?\((\S+)", output, re.MULTILINE)
        going = re.findall(r"^(?:Remv|Purg) (\S+)", output, re.MULTILINE)
        return Transaction(
            install=tuple(SystemPackage(name, version) for name, version in sorted(coming)),
            remove=tuple(now[name] for name in sorted(set(going)) if name in now),
        )

    def remove(self, names: Collection[str], run: Run) -> None:
        run([*_APT_GET, "--yes", "purge", *names])

    def keep_copy(self, package: SystemPackage, folder: Path) -> None:
        repack(package.name, self._copy_of(package, folder), self._ask)

    def restore(self, packages: Collection[SystemPackage], folder: Path, run: Run) -> None:
        # dpkg, since apt would fetch a repository's file of the same version in place of the copy.
        whole = [package.name for package in packages if self._is_whole(package.name)]
        if files := [str(self._copy_of(package, folder)) for package in packages if package.name not in whole]:
            run(["dpkg", "--force-confmiss", "--force-confold", "--force-depends", "--unpack", *files])
        if whole:
            run(["apt-mark", "install", *whole])  # a failed removal leaves them selected for one
        run(["dpkg", "--force-confmiss", "--force-confold", "--configure", "--pending"])

    def _is_whole(self, name: str) -> bool:
        return self._ask(["dpkg-query", "--show", "--showformat=${db:Status-Status}", name], check=False) == "installed"

    def _copy_of(self, package: SystemPackage, folder: Path) -> Path:
        return folder / f"{package.name.replace(':', '_')}.deb"

    def automatic(self) -> set[str]:
        """The packages that an autoremove may take."""
        return set(self._ask(["apt-mark", "showauto"]).split())

    def mark(self, names: Collection[str], automatic: bool, run: Run) -> None:
        if names:
            run(["apt-mark", "auto" if automatic else "manual", *names])

    def is_busy(self) -> bool:
        import fcntl

        for path in _LOCKS:
            with open(path, "ab") as lock:
                try:
                    fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError:
                    return True
        return False
