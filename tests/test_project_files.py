"""Reading and editing pyproject.toml, without running a manager."""

import msgspec
import pytest
from lab.commands import gpu_setup
from packaging.markers import Marker

from wizard.projects import read_project
from wizard.projects.edit import edited
from wizard.projects.pin import DeclinedError, Pin
from wizard.projects.poetry_ranges import poetry_range

PIN = Pin(versions={"torch": "2.7.1"}, variant="cu126", index="http://m/cu126", linux="x86_64", windows=True)
UV = '# mine\n[project]\nname = "p"\nversion = "1"\ndependencies = [\n    "Torch>=2.6",  # why\n    \'tqdm\',\n]\n'
POETRY = '[tool.poetry]\nname = "p"\n\n[tool.poetry.dependencies]\npython = "^3.11"  # why\n'
EDIT_ONLY = ("project", "--no-lock", "--offline", "--yes", "--variant=cu126")


@pytest.mark.parametrize(
    ("poetry", "standard"),
    [
        ("^2.6", ">=2.6,<3"),
        ("^0.21.0", ">=0.21.0,<0.22"),
        ("~2.6.1", ">=2.6.1,<2.7"),
        ("2.6.0", "==2.6.0"),
        ("2.*", "==2.*"),
        ("*", ""),
        (">= 2.0, != 2.0.1 <2.7", ">=2.0,!=2.0.1,<2.7"),
        ("~2.2 || ~=2.4", ">=2.2,<2.3||~=2.4"),
    ],
)
def test_poetry_ranges(poetry, standard):
    assert poetry_range(poetry) == standard


@pytest.mark.parametrize(
    ("text", "lock", "manager"),
    [
        (UV, None, "uv"),
        (UV, "poetry.lock", "poetry"),
        (POETRY, None, "poetry"),
        (UV + '[build-system]\nbuild-backend = "poetry.core.masonry.api"', None, "poetry"),
        (UV + '[build-system]\nbuild-backend = "setuptools.build_meta"', None, "pip"),
        ("[tool.ruff]", None, None),
    ],
)
def test_the_manager_is_told_from_the_lock_and_the_tables(folder, text, lock, manager):
    (folder / "pyproject.toml").write_text(text)
    if lock:
        (folder / lock).touch()
    assert read_project(folder).manager == manager


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[project\n", "line 1"),
        ('[project]\ndependencies = "torch"', "wrong type"),
        ("project = 1", "wrong type"),
        ('[project]\ndependencies = ["torch=>2"]', "malformed requirement"),
        (POETRY + 'torch = "latest"', "malformed requirement"),
        ("a = " + "[" * 70 + "]" * 70, "limit of 64"),
        ("#" * (2**21 + 1), "limit of 2 MB"),
    ],
    ids=range(7),
)
def test_a_broken_file_is_named_and_not_touched(folder, text, problem):
    (folder / "pyproject.toml").write_text(text)
    assert problem in read_project(folder).problem
    assert "pyproject.toml" in gpu_setup(*EDIT_ONLY, code=2).err
    assert (folder / "pyproject.toml").read_text() == text


@pytest.mark.parametrize(
    ("manager", "text"),
    [
        ("uv", UV),
        ("uv", UV + "\n[tool.ruff]\nfix = true\n\n[tool.uv]\npackage = false\n"),
        ("uv", UV + '\n[tool.uv.sources]\ntqdm = {path = "x"}\n\n[[tool.uv.index]]\nname = "a"\nurl = "http://a"\n'),
        ("uv", UV + "\n[tool.ruff]\nfix = true\n\n[dependency-groups]\ndev = []\n\n[tool.mypy]\nstrict = true\n"),
        ("poetry", UV),
        ("poetry", POETRY),
        ("poetry", POETRY + '\n[build-system]\nrequires = []\n\n[tool.poetry.group.dev.dependencies]\ntqdm = "*"\n'),
    ],
)
def test_an_edit_only_adds_and_a_second_changes_nothing(manager, text):
    after = edited(text, manager, PIN)
    remaining = iter(after.splitlines())
    assert all(row in remaining for row in text.splitlines())
    assert after.count("http://m/cu126") == 1
    assert edited(after, manager, PIN) == after


def test_a_new_variant_replaces_the_earlier_one_and_its_tag():
    first = edited(POETRY + 'torch = {version = "2.7.1+cu118", optional = true}\n', "poetry", PIN)
    second = edited(first, "poetry", msgspec.structs.replace(PIN, variant="cu130", index="http://m/cu130"))
    here, elsewhere = msgspec.toml.decode(second)["tool"]["poetry"]["dependencies"]["torch"]
    assert here == {"version": "2.7.1", "optional": True, "source": "pytorch-cu130", "markers": PIN.marker()}
    assert elsewhere["source"] == "PyPI"


@pytest.mark.parametrize(
    "fields", [{}, {"windows": False}, {"linux": None}, {"python_from": "3.10", "python_below": "3.15"}]
)
def test_every_machine_takes_exactly_one_branch(fields):
    pin = msgspec.structs.replace(PIN, **fields)
    for system, processor in (("linux", "x86_64"), ("linux", "aarch64"), ("win32", "AMD64"), ("darwin", "arm64")):
        for python in ("3.9", "3.12", "3.15"):
            where = {"sys_platform": system, "platform_machine": processor, "python_version": python}
            takes_it = Marker(pin.marker()).evaluate(where)
            assert takes_it != Marker(pin.other_marker()).evaluate(where)
            assert not (takes_it and processor in ("arm64", "aarch64"))


@pytest.mark.parametrize(
    ("manager", "text", "reason"),
    [
        ("uv", UV + '[tool.uv.sources]\ntorch = [{index = "a", extra = "gpu"}]', "extras"),
        ("uv", UV + "\n[tool]\nuv.package = false\n", "could not be kept"),
        ("uv", UV.replace("Torch>=2.6", "torch @ http://m/t.whl"), "fixed address"),
        ("poetry", POETRY + 'torch = {url = "http://m/t.whl"}', "fixed address"),
        (
            "poetry",
            POETRY + 'torch = [{version = "2", platform = "linux"}, {version = "1", platform = "darwin"}]',
            "conditions",
        ),
    ],
)
def test_a_shape_that_could_be_broken_is_declined(manager, text, reason):
    with pytest.raises(DeclinedError, match=reason):
        edited(text, manager, PIN)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")])
def test_encoding_line_ends_mode_and_link_stay(folder, home, encoding, newline):
    real = home / "real.toml"
    real.write_text(UV.rstrip(), encoding=encoding, newline=newline)
    real.chmod(0o640)
    (folder / "pyproject.toml").symlink_to(real)
    before = real.read_bytes()
    gpu_setup(*EDIT_ONLY)
    after = real.read_bytes()
    assert after.startswith(before) and "pytorch-cu126" in after.decode(encoding)
    assert after.decode(encoding).count("\n") == after.decode(encoding).count(newline)
    assert real.stat().st_mode & 0o777 == 0o640
    gpu_setup("undo", "--yes")
    assert real.read_bytes() == before


def test_undo_does_not_overwrite_a_later_edit(folder):
    (path := folder / "pyproject.toml").write_text(UV)
    gpu_setup(*EDIT_ONLY)
    path.write_text(mine := path.read_text() + "# later\n")
    assert "was changed since" in gpu_setup("undo", "--yes").out
    assert path.read_text() == mine


def test_no_project_is_fine():
    assert "which is fine" in gpu_setup(*EDIT_ONLY).out


def test_ranges_in_extras_count_as_alternatives(folder):
    extras = '[project.optional-dependencies]\ncpu = ["torch==2.6.0"]\ngpu = ["torch==2.7.1"]\n'
    (folder / "pyproject.toml").write_text(f'[project]\nname = "p"\n{extras}')
    assert [(limit.name, limit.range) for limit in read_project(folder).limits] == [("torch", "==2.6.0||==2.7.1")]
