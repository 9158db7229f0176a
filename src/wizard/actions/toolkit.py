"""A toolkit under the user's home, and the lines that put it on PATH."""

import contextlib
import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from lzma import LZMAError
from pathlib import Path

import msgspec

from wizard.actions import quarantine
from wizard.actions.base import Action, Workspace
from wizard.actions.packages import sized_lines
from wizard.actions.saved_files import SavedFile
from wizard.sources import Wheel
from wizard.sources.download import wheel_path
from wizard.support.errors import WizardError
from wizard.support.files import SETTINGS_LIMIT_MB, decode, nearest_existing, peek, read_text, write_atomically
from wizard.support.text import short_path

BLOCK_START, BLOCK_END = "# >>> gpu-setup: CUDA toolkit >>>", "# <<< gpu-setup: CUDA toolkit <<<"
_BLOCK = re.compile(rf"^{BLOCK_START}\n(?:.*\n){{0,3}}?{BLOCK_END}\n?", re.MULTILINE)


class Unpack(Action, frozen=True, kw_only=True, tag="unpack"):
    """Merges archives, or NVIDIA's wheels, into one folder. It overwrites nothing."""

    folder: str
    title: str
    files: tuple[Wheel, ...]
    cuda_version: str | None = None

    def summary(self) -> str:
        return f"Unpack {self.title} into {short_path(self.folder)}"

    def details(self) -> list[str]:
        return sized_lines(self.files)

    @property
    def _staging(self) -> Path:
        return Path(self.folder).with_name(f".{Path(self.folder).name}.gpu-setup-part")

    def apply(self, work: Workspace) -> None:
        folder, merged = Path(self.folder), self._staging / "merged"
        write_atomically(work.folder / "existed", os.fsencode(nearest_existing(folder)))
        shutil.rmtree(self._staging, ignore_errors=True)
        merged.mkdir(parents=True)
        done, total = 0, sum(file.bytes or 0 for file in self.files)
        for file in self.files:
            work.log(f"Unpacking {file.name}")
            work.progress(done, total)
            self._merge(wheel_path(file), merged, work)
            done += file.bytes or 0
        self._finish(merged)
        names = [name for name in _files_in(merged) if not os.path.lexists(folder / name)]
        write_atomically(work.folder / "made.json", msgspec.json.encode(names))
        for name in names:
            quarantine.move(merged / name, folder / name)
        shutil.rmtree(self._staging)

    def _merge(self, archive: Path, merged: Path, work: Workspace) -> None:
        raw = self._staging / "raw"
        try:
            (_unzip if archive.suffix == ".whl" else _untar)(archive, raw, work)
        except (tarfile.TarError, zipfile.BadZipFile, LZMAError, EOFError) as error:
            raise WizardError(f"{archive.name} cannot be unpacked safely: {error}.", "Check the mirror.") from None
        # An archive has one top folder; a wheel has nvidia/cu13 or nvidia/cudnn.
        for top in raw.glob("nvidia/*/" if archive.suffix == ".whl" else "*/"):
            for name in _files_in(top) if top.is_dir() and not top.is_symlink() else ():
                place = merged / name
                link = os.readlink(top / name) if (top / name).is_symlink() else "."
                if not (place.parent / link).resolve().is_relative_to(merged.resolve()):
                    raise WizardError(f"{archive.name} has a link that leaves its folder: {name}.", "Check the mirror.")
                if name != "__init__.py":
                    quarantine.move(top / name, place)
        shutil.rmtree(raw, ignore_errors=True)

    def _finish(self, merged: Path) -> None:
        """What nvcc and the linker expect, and the archives or wheels lack."""
        for library in merged.glob("lib/lib*.so.*"):
            if not os.path.lexists(plain := library.with_name(library.name.partition(".so.")[0] + ".so")):
                plain.symlink_to(library.name)
        if not os.path.lexists(merged / "lib64"):
            (merged / "lib64").symlink_to("lib")
        if self.cuda_version:
            if not (merged / "bin/nvcc").exists():
                raise WizardError(
                    f"The files of {self.title} hold no nvcc.", "Check the mirror, or name another version."
                )
            (merged / "version.json").unlink(missing_ok=True)
            (merged / "version.json").write_bytes(msgspec.json.encode({"cuda": {"version": self.cuda_version}}))

    def revert(self, work: Workspace) -> None:
        folder = Path(self.folder)
        shutil.rmtree(self._staging, ignore_errors=True)
        made = [folder / name for name in msgspec.json.decode(peek(work.folder / "made.json") or "[]")]
        for path in made:
            path.unlink(missing_ok=True)
        if existed := peek(work.folder / "existed"):
            quarantine.prune([*made, folder / "version.json"], [Path(existed)])


def _files_in(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        links = (name for name in folders if os.path.islink(Path(parent, name)))
        yield from (str(Path(parent, name).relative_to(folder)) for name in (*files, *links))


def _untar(archive: Path, folder: Path, work: Workspace) -> None:
    if not hasattr(tarfile, "data_filter"):
        raise WizardError(
            "This Python is too old to unpack an archive safely.", "Run gpu-setup on Python 3.12 or newer."
        )
    with tarfile.open(archive) as tar:
        for member in tar:
            work.check_stop()
            tar.extract(member, folder, filter="data")


def _unzip(archive: Path, folder: Path, work: Workspace) -> None:
    with zipfile.ZipFile(archive) as wheel:
        for member in wheel.infolist():
            work.check_stop()
            path = Path(wheel.extract(member, folder))  # which drops `..` and a leading `/`
            if "bin" in Path(member.filename).parts or member.external_attr >> 16 & 0o100:
                path.chmod(0o755)


class WriteShellBlock(Action, frozen=True, kw_only=True, tag="write-shell-block"):
    path: str
    lines: tuple[str, ...]

    def summary(self) -> str:
        return f"Set CUDA_HOME and PATH in {short_path(self.path)}"

    def details(self) -> list[str]:
        return list(self.lines)

    @property
    def block(self) -> str:
        return "\n".join([BLOCK_START, *self.lines, BLOCK_END, ""])

    def apply(self, work: Workspace) -> None:
        path = Path(self.path)
        file = read_text(path, SETTINGS_LIMIT_MB) if path.exists() else decode(b"")
        rest = _BLOCK.sub("", file.text)
        # The block ends in a newline even where the file did not, or an appended line would join its last mark.
        file = msgspec.structs.replace(file, text="\n")
        path.parent.mkdir(parents=True, exist_ok=True)
        # Last, so that it wins over older lines.
        SavedFile(path, work).write(file.encode(rest + ("\n" if rest[-1:] not in ("", "\n") else "") + self.block))

    def revert(self, work: Workspace) -> None:
        path = Path(self.path)
        saved = SavedFile(path, work)
        if not saved.changed_since():
            saved.put_back()
            return
        # The user has edited the rest, so only the block goes back.
        with contextlib.suppress(FileNotFoundError):
            file, earlier = decode(path.read_bytes()), _BLOCK.search(peek(work.folder / path.name) + "\n")
            write_atomically(path, file.encode(file.text.replace(self.block, earlier[0] if earlier else "")))
