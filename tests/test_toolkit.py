"""A toolkit under the user's home, from a loopback mirror of NVIDIA's archives."""

import hashlib
import io
import json
import os
import subprocess
import tarfile

import pytest
from lab.commands import COMMAND, gpu_setup, tree
from lab.crashes import die_at, finish, plan_run
from lab.machines import machine
from lab.server import Server, closed_port_url

from wizard.actions.toolkit import BLOCK_END, BLOCK_START
from wizard.catalog import load_catalog
from wizard.choose.toolkit import choose_toolkit
from wizard.flow import Flow, Step
from wizard.support.errors import NoBuildError
from wizard.wishes import MATCHING, Wishes
from wizard.worlds.live import LiveWorld

INSTALL = ("install", "--yes", "--no-verify", "--variant=cu126")
CUDNN_HEADER = "#define CUDNN_MAJOR 9\n#define CUDNN_MINOR 10\n#define CUDNN_PATCHLEVEL 2\n"


def component(folder, name, members):
    """A member's text that starts with -> is a link."""
    path = folder / name / f"{name}-archive.tar.xz"
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:xz") as archive:
        for member, text in members.items():
            entry = tarfile.TarInfo(f"{name}-archive/{member}")
            if text.startswith("->"):
                entry.type, entry.linkname = tarfile.SYMTYPE, text[2:]
            else:
                entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    data = path.read_bytes()
    return {"relative_path": f"{name}/{path.name}", "sha256": hashlib.sha256(data).hexdigest(), "size": str(len(data))}


def publish(root, more=None):
    cuda, cudnn = root / "cuda/redist", root / "cudnn/redist"
    parts = {
        "cuda_nvcc": {"bin/nvcc": "#!/bin/sh\necho nvcc\n", "LICENSE": "one"} | (more or {}),
        "cuda_cudart": {"lib/libcudart.so.12.6": "x", "lib/libcudart.so.12": "->libcudart.so.12.6", "LICENSE": "two"},
        "nvidia_driver": {"bin/nvidia-smi": ""},
    }
    manifest = {
        name: {"version": "1", "linux-x86_64": component(cuda, name, members)} for name, members in parts.items()
    }
    (cuda / "redistrib_12.6.2.json").write_text(json.dumps({"release_label": "12.6.2", **manifest}))
    leaf = component(cudnn, "cudnn", {"include/cudnn_version.h": CUDNN_HEADER, "lib/libcudnn.so.9": "x"})
    (cudnn / "redistrib_9.10.2.json").write_text(
        json.dumps({"cudnn": {"version": "9.10.2.21", "linux-x86_64": {"cuda12": leaf}}})
    )


@pytest.fixture
def nvidia(tmp_path, home, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/bash")
    monkeypatch.setenv("GPU_SETUP_STATE", str(tmp_path / "state"))
    for variable in ("GPU_SETUP_CACHE", "UV_CACHE_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    (home / ".bashrc").write_text("export EDITOR=nano")
    publish(tmp_path / "nvidia")
    with Server(tmp_path / "nvidia") as server:
        yield server


def test_the_matching_toolkit_and_cudnn_go_under_home_and_come_out_again(index, nvidia, home):
    before, both = tree(home), (*INSTALL, index, f"--nvidia-mirror={nvidia.url}", "--toolkit", "--cudnn")
    gpu_setup(*both)
    toolkit = home / ".local/cuda-12.6"
    shell = subprocess.check_output(["/bin/bash", "-c", '. ~/.bashrc; nvcc; echo "$CUDA_HOME $EDITOR"'], text=True)
    assert shell.split() == ["nvcc", str(toolkit), "nano"]
    assert "LD_LIBRARY_PATH" not in (home / ".bashrc").read_text()
    assert (toolkit / "lib64/libcudart.so").exists() and not (toolkit / "bin/nvidia-smi").exists()
    found = gpu_setup("detect", "--json").json
    assert {"version": "12.6.2", "path": str(toolkit)} in found["toolkits"]
    assert gpu_setup(*both, "--json").json["actions"] == []
    gpu_setup("undo", "--yes")
    assert tree(home) == before


@pytest.mark.throwaway
def test_undo_and_purge_each_take_only_the_block_from_an_edited_file(index, nvidia, home):
    gpu_setup(*INSTALL, index, f"--nvidia-mirror={nvidia.url}", "--toolkit=12.6")
    (home / ".bashrc").write_text((home / ".bashrc").read_text() + "alias l=ls\n")
    gpu_setup("purge", "--cuda=12.6.2", "--yes")
    assert (home / ".bashrc").read_text() == "export EDITOR=nano\nalias l=ls\n"
    for _ in range(2):
        gpu_setup("undo", "--yes")
    assert (home / ".bashrc").read_text() == "export EDITOR=nano\nalias l=ls\n"


@pytest.mark.parametrize(
    "member", [{"../../../../escaped": "x"}, {"out": "->../../.."}, {"out": "->.."}, {"out": "->/etc"}]
)
def test_an_archive_cannot_reach_outside_its_folder(index, nvidia, home, member):
    publish(nvidia.root, member)
    before = tree(home)
    assert "Check the mirror" in gpu_setup(*INSTALL, index, f"--nvidia-mirror={nvidia.url}", "--toolkit", code=1).err
    assert tree(home) == before


def test_without_nvidias_site_cuda_12_is_refused_with_a_way_on(index):
    assert "conda-forge" in gpu_setup(*INSTALL, index, f"--nvidia-mirror={closed_port_url()}", "--toolkit", code=1).err


@pytest.mark.parametrize(
    "event", [pytest.param(n, marks=[] if n in (5, 11, 13) else pytest.mark.slow) for n in range(1, 15)]
)
def test_a_power_cut_at_each_journal_boundary(server, nvidia, home, event):
    before = tree(home)
    run, settings = plan_run(
        Wishes(variant="cu126", torch_index=f"{server.url}/whl", nvidia_mirror=nvidia.url, toolkit=MATCHING)
    )
    assert len(run.record().stages) == 6
    die_at(event, run, "apply", settings)
    assert finish(run, "apply", settings) == "done"
    assert (home / ".bashrc").read_text().count("export CUDA_HOME") == 1
    die_at(event, run, "undo", settings)
    assert (finish(run, "undo", settings), tree(home)) == ("undone", before)


def chosen(subject, toolkit=MATCHING, cudnn=None):
    catalog = load_catalog()
    return choose_toolkit(
        subject, Wishes(toolkit=toolkit, cudnn=cudnn), catalog.build("2.14.1", "cu126", "linux_x86_64"), catalog
    )


@pytest.mark.parametrize(
    ("gcc", "series", "note"),
    [("12.2.0", "12.6", None), ("14.2.0", "12.8", None), ("15.1.0", "12.6", "g++-13"), (None, "12.6", "Install g++")],
)
def test_the_toolkit_suits_the_host_compiler(gcc, series, note):
    choice = chosen(machine("RTX 3090", compiler=gcc))
    assert choice.series == series
    assert note in choice.notes[0] if note else not choice.notes


@pytest.mark.parametrize(
    ("card", "wishes"),
    [("GTX 1080 Ti", {"toolkit": "13"}), ("RTX 5090", {"toolkit": "12.6"}), ("V100", {"cudnn": "9.14.0"})],
)
def test_one_that_cannot_serve_the_card_is_refused(card, wishes):
    with pytest.raises(NoBuildError, match=card):
        chosen(machine(card), **wishes)


@pytest.mark.slow
def test_real_nvcc_compiles_and_links_against_cudnn(outside, home, folder):
    """Downloads about 2 GB, from PyPI."""
    variables = outside | {"HOME": str(home), "SHELL": "/bin/bash", "PATH": os.defpath}
    options = ["--toolkit=13.0", "--cudnn=9.14.0", f"--nvidia-mirror={closed_port_url()}"]
    subprocess.run([*COMMAND, "install", "--yes", "--no-verify", "--venv=.venv", *options], env=variables, check=True)
    (folder / "add.cu").write_text(
        "#include <cstdio>\n#include <cudnn.h>\n__global__ void add(float *x) { x[threadIdx.x] += 1; }\n"
        'int main() { add<<<1, 1>>>(nullptr); printf("%zu", cudnnGetVersion()); }\n'
    )
    script = '. ~/.bashrc && nvcc -arch=sm_86 add.cu -lcudnn -Xlinker -rpath="$CUDA_HOME/lib" -o add && ./add'
    assert subprocess.check_output(["/bin/bash", "-c", script], env=variables, text=True) == "91400"
    gpu_setup("undo", "--yes")
    gpu_setup("clean", "--yes")
    assert not (home / ".local/cuda-13.0").exists()


def test_one_run_can_replace_the_wizards_own_toolkit(server, nvidia, home):
    (old := home / ".local/cuda-12.4").mkdir(parents=True)
    (old / "version.json").write_text('{"cuda": {"version": "12.4.1"}}')
    (home / ".bashrc").write_text(
        f'{BLOCK_START}\nexport CUDA_HOME={old}\nexport PATH="$CUDA_HOME/bin:$PATH"\n{BLOCK_END}\n'
    )
    flow = Flow(
        LiveWorld(),
        Wishes(variant="cu126", torch_index=f"{server.url}/whl", nvidia_mirror=nvidia.url, toolkit=MATCHING),
    )
    flow.prepare()
    while flow.step is not Step.INSTALL:
        flow.toggle(f"cuda {old}")
        flow.advance()
        flow.prepare()
    assert list(flow.start().follow())[-1].state == "done"
    assert subprocess.check_output(["/bin/bash", "-c", ". ~/.bashrc; nvcc"], text=True) == "nvcc\n"
    assert not old.exists()
