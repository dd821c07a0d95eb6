"""What `python -m jaxplug info` says about machines other than this one."""

import platform
import types

import pytest

import jaxplug_plugin
from jaxplug._code import installations
from jaxplug._core import gpus
from jaxplug._tools.cli import info

H100, L4, T4 = gpus.Gpu("H100", 90, 132), gpus.Gpu("L4", 89, 58), gpus.Gpu("T4", 75, 40)


@pytest.mark.parametrize(
    ("machine", "driver", "cards", "expected"),
    [
        ("x86_64", 13000, [H100], ["x86_64: on real hardware", "sm_90: on real hardware"]),
        ("aarch64", 13000, [H100] * 4, ["aarch64: only in", "4 x H100", "several GPUs: only in"]),
        ("x86_64", 12040, [L4], ["sm_89: only in", "sm_89 the driver compiles", "12 driver: only"]),
        ("x86_64", 12080, [], ["CUDA 12.8, and the packages here are CUDA 13's", "[cuda12]"]),
        ("x86_64", 12020, [T4], ["CUDA 12.2, and jaxplug needs 12.4", "run as plain JAX"]),
        ("ppc64le", 0, [], ["ppc64le: not at all", "release 550 or later"]),
    ],
)
def test_says_which_case_a_machine_is(monkeypatch, machine, driver, cards, expected):
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(info, "_driver_version", lambda: driver)
    monkeypatch.setattr(installations, "major", lambda: 13)
    monkeypatch.setattr(gpus, "present", lambda: tuple(cards))
    monkeypatch.setattr(jaxplug_plugin, "native", lambda: types.SimpleNamespace(architectures="90"))
    probes = info._driver, info._present_gpus, info._our_kernels, info._tested
    report = "\n".join(map(info._state, probes))
    assert [text for text in expected if text not in report] == []
