"""apt and dpkg. Packages are named exactly: apt takes a wildcard for a regular expression."""

import os
import re
import subprocess
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from wizard.backends.linux.apt_drivers import SEARCH_PREFIXES, is_of_interest, offers_among, track_of
from wizard.backends.linux.repack import repack
from wizard.backends.packages import Run
from wizard.machine.system import DriverOffer, Origin, SystemPackage, Transaction
from wizard.support.errors import WizardError
from wizard.support.folders import cache_folder

VARIABLES = {"LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}
_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_UPDATE_HOOKS = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success", "Post-Invoke-Stats")
_IMPATIENT = ("-oAcquire::Retries=0", "-oAcquire::http::Timeout=10")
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

    def unfinished(self) -> set[str]:
        states = self._ask(["dpkg-query", "--show", "--showformat=${db:Status-Status} ${binary:Package}\n"])
        names = re.findall(r"^(?:half-\w+|unpacked) (\S+)", states, re.MULTILINE)
        return {name.removesuffix(self._own_architecture) for name in names}

    def owners(self, path: Path) -> list[str]:
        pattern = re.sub(r"([*?\[\\])", r"\\\1", str(path))
        lines = self._ask(["dpkg-query", "--search", pattern], check=False).splitlines()
        names = (line.partition(": ")[0].split(", ") for line in lines if not line.startswith(("diversion", "local")))
        return [name.removesuffix(self._own_architecture) for each in names for name in each]

    def removal_command(self, names: Collection[str]) -> list[str]:
        return ["apt-get", "purge", "--no-auto-remove", *names]

    def simulate_removal(self, names: Collection[str]) -> Transaction:
        return self._simulate(["purge", *names])

    @property
    def _own_lists(self) -> list[str]:
        folder = cache_folder() / "apt"
        (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
        return [f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}"]

    def driver_offers(self, kernel: str) -> list[DriverOffer]:
        # The system's hooks would write to the system.
        (settings := cache_folder() / "apt.conf").parent.mkdir(parents=True, exist_ok=True)
        settings.write_text("".join(f"#clear APT::Update::{hook};\n" for hook in _UPDATE_HOOKS))
        self._ask(["apt-get", *self._own_lists, "-c", str(settings), *_IMPATIENT, "update"], check=False)
        track = track_of(kernel, self.installed())
        cache = ["apt-cache", *self._own_lists]
        names = (name for prefix in SEARCH_PREFIXES for name in self._ask([*cache, "pkgnames", prefix]).split())
        if not (wanted := [name for name in names if is_of_interest(name, kernel, track)]):
            return []
        candidates = re.findall(
            r"^(\S+):\n.*\n  Candidate: (\d\S*)", self._ask([*cache, "policy", *wanted]), re.MULTILINE
        )
        return list(offers_among({name: SystemPackage(name, version) for name, version in candidates}, kernel, track))

    def installation_command(self, names: Collection[str]) -> list[str]:
        return ["apt-get", "install", "--no-install-recommends", *names]

    def simulate_installation(self, names: Collection[str], own_lists: bool) -> Transaction:
        return self._simulate([*(self._own_lists if own_lists else []), "install", *names])

    def refresh(self, run: Run) -> None:
        run(["apt-get", "update"])

    def download(self, names: Collection[str], run: Run) -> None:
        run([*_APT_GET, "--yes", "--download-only", "install", *names])

    def install(self, names: Collection[str], run: Run) -> None:
        run([*_APT_GET, "--yes", "--no-remove", "-oDpkg::Options::=--force-confold", "install", *names])

    def held(self) -> set[str]:
        return set(self._ask(["apt-mark", "showhold"]).split())

    def hold(self, names: Collection[str], run: Run) -> None:
        if names:
            run(["apt-mark", "hold", *names])

    def _simulate(self, arguments: Sequence[str]) -> Transaction:
        output, now = self._ask([*_APT_GET, "--simulate", *arguments]), self.installed()
        coming = re.findall(r"^Inst (\S+) (?:\[\S+\] )?\((\S+)", output, re.MULTILINE)
        going = re.findall(r"^(?:Remv|Purg) (\S+)", output, re.MULTILINE)
        return Transaction(
            install=tuple(SystemPackage(name, version) for name, version in sorted(coming)),
            remove=tuple(now[name] for name in sorted(set(going)) if name in now),
        )

    def remove(self, names: Collection[str], run: Run) -> None:
        run([*_APT_GET, "--yes", "--allow-change-held-packages", "purge", *names])

    def keep_copy(self, package: SystemPackage, folder: Path) -> None:
        repack(package.name, self._copy_of(package, folder), self._ask)

    def restore(self, packages: Collection[SystemPackage], folder: Path, run: Run) -> None:
        # dpkg, since apt would fetch a repository's file of the same version in place of the copy.
        whole = [package.name for package in packages if self._is_whole(package)]
        if missing := {each.name: str(self._copy_of(each, folder)) for each in packages if each.name not in whole}:
            dpkg = ["dpkg", "--force-confmiss", "--force-confold"]
            run([*dpkg, "--force-depends", "--unpack", *missing.values()])
            run([*dpkg, "--configure", *missing])
            run([*dpkg, "--triggers-only", "--pending"])
        if whole:
            run(["apt-mark", "install", *whole])  # a failed removal leaves them selected for one

    def _is_whole(self, package: SystemPackage) -> bool:
        state = self._ask(
            ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Version}", package.name], check=False
        )
        return state == f"installed {package.version}"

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
