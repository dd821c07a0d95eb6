"""CUDA 12 and 13 side by side, and code that an old driver takes."""

import importlib.machinery
import re
import sys

import pytest

import jaxplug as jp
from jaxplug._code import installations, ptxas, toolkit
from jaxplug._code.unit import make_unit
from tests.kernel import sources

WHEELS = {
    12: "cuda_nvrtc/lib/libnvrtc.so.12 cuda_runtime/include/cuda_runtime.h cuda_nvcc/include/crt "
    "cuda_nvcc/bin/ptxas cuda_cccl/include/cub",
    13: "cu13/lib/libnvrtc.so.13 cu13/include/cuda_runtime.h cu13/include/crt cu13/bin/ptxas "
    "cu13/include/cccl/cub",
}


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Leaves only empty files for these CUDAs, and for JAX's plugin for one, to be found."""

    def install(*cudas, jax=None):
        for path in (tmp_path / "nvidia" / name for c in cudas for name in WHEELS[c].split()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        monkeypatch.setattr(sys, "path", [str(tmp_path)])
        monkeypatch.setattr(installations, "find_spec", lambda name: f"cuda{jax}_" in name)

    monkeypatch.delenv("JAXPLUG_CUDA", raising=False)
    monkeypatch.setattr(installations, "major", installations.major.__wrapped__)
    monkeypatch.setattr(toolkit, "pathfinder", None)  # whole wheels need no search
    return install


@pytest.mark.parametrize(
    ("cudas", "jax", "expected"),
    [((12, 13), 12, 12), ((12, 13), 13, 13), ((12, 13), None, 13), ((12,), None, 12)],
)
def test_the_compiler_its_headers_and_ptxas_are_of_one_cuda(install, cudas, jax, expected):
    install(*cudas, jax=jax)
    library, folders = installations.nvrtc_library(), toolkit.core_include_dirs.__wrapped__()
    assert library.name == f"libnvrtc.so.{expected}"
    parts = library, toolkit.ptxas(installations.major()), *folders
    assert {"cu13" in path.parts for path in parts} == {expected == 13}
    assert any((folder / "cub").exists() for folder in folders)


def test_the_environment_chooses_first(install, monkeypatch):
    install(12, 13, jax=13)
    monkeypatch.setenv("JAXPLUG_CUDA", "12")
    assert installations.nvrtc_library().name == "libnvrtc.so.12"
    assert toolkit.advice_on_missing("cudnn.h").endswith("pip install nvidia-cudnn-cu12")
    monkeypatch.setenv("JAXPLUG_CUDA", "12.4")
    with pytest.raises(ValueError, match="Set it to 12 or 13"):
        installations.major()


def test_a_folder_named_torch_is_not_pytorch(monkeypatch):
    monkeypatch.setattr(toolkit, "find_spec", lambda _: importlib.machinery.ModuleSpec("t", None))
    unit = make_unit("#include <torch/extension.h>", "k.cu", None, (), ())
    assert toolkit.library_include_dirs(unit) == []


def ptx_versions(body, architectures=None):
    kernel = jp.Kernel.from_source(f"__global__ void k(float* y) {{ {body} }}", "k")
    images = [image for image in kernel._code.build(architectures, None).images if image.is_ptx]
    return {i.architecture: re.search(rb"\.version (\S+)", i.code)[1].decode() for i in images}


@sources.needs_compiler
def test_ptx_declares_the_oldest_version_that_has_its_instructions():
    assert ptx_versions("*y = 1;") == {"compute_80": "8.4", "compute_90": "8.4"}
    of_ptx_8_6 = 'asm volatile("fence.acquire.sync_restrict::shared::cluster.cluster;");'
    assert ptx_versions(of_ptx_8_6, ("compute_90",)) == {"compute_90": "8.7"}


@sources.needs_compiler
def test_code_that_only_sm_90a_has_is_kept_as_ptx_too():
    """A CUDA 12 driver cannot load CUDA 13's cubin, and must not run the other branch instead."""
    body = "\n#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n*y = 1;\n#endif\n"
    assert set(ptx_versions(body)) == {"compute_80", "compute_90", "compute_90a"}


def test_ptx_stays_as_it_is_with_no_assembler(monkeypatch):
    monkeypatch.setattr(toolkit, "ptxas", lambda _: None)
    text = ".version 9.0\n.target sm_80\n"
    assert ptxas.for_old_drivers(text, "compute_80") == text
