"""What earlier releases stored still runs, and gives the same results."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp
import jaxplug_plugin
from jaxplug._core import gpus, targets
from jaxplug._function import loading
from tests.golden import storage
from tests.golden.cases import CASES
from tests.simulator import gpu, launcher

STORED = {path.stem: storage.load(path) for path in sorted(storage.FOLDER.glob("*.zip"))}


def on(platform, name, *values):
    marks = [pytest.mark.gpu] if platform == "cuda" else []
    if marks and ("tma" in name or name.startswith(("matmul", "moe", "ragged", "quantize"))):
        marks.append(pytest.mark.hopper)
    if name.startswith("function") and loading.this_machine() != "Linux x86_64":
        marks.append(pytest.mark.skip("its host code is for Linux on x86-64"))
    if marks and name == "replay":
        cards = [gpus.imposed() or card for card in gpus.present()]
        recorded_on = [(card.capability, card.sm_count) for card in cards][:1] == [(90, 132)]
        marks.append(pytest.mark.skipif(not recorded_on, reason="needs an H100 SXM or an H200"))
    return pytest.param(STORED[name], platform, *values, marks=marks, id=f"{name}-{platform}")


def assert_matches(results, sample, tolerance):
    for result, expected in zip(results, sample["expected"], strict=True):
        error = np.asarray(result).astype(expected.dtype).reshape(expected.shape) - expected
        assert np.linalg.norm(error) <= tolerance * np.linalg.norm(expected)


def replay(call, inputs, device):
    remaining = iter(inputs)
    operands = [
        next(remaining).reshape(shape) if np.prod(shape) else np.zeros(shape, jnp.dtype(dtype))
        for shape, dtype in call["operands"]
    ]
    results = [
        jax.ShapeDtypeStruct(tuple(shape), jnp.dtype(dtype)) for shape, dtype in call["results"]
    ]
    attributes = {
        name: v[()] if isinstance(v, np.ndarray) else v for name, v in call["attributes"].items()
    }
    if "contents" in attributes:
        loading.register_exported("add", int(attributes["key"]), attributes["contents"])
    return jax.ffi.ffi_call(call["target"], results)(
        *jax.device_put(operands, device), **attributes
    )


def test_every_target_has_a_stored_call_on_each_of_its_platforms():
    stored = {
        (call["target"], call["platform"]) for case in STORED.values() for call in case["calls"]
    }
    assert {(t.name, platform) for t in targets.targets() for platform in t.platforms} <= stored
    assert {target for target, _ in stored} == {target.name for target in targets.targets()}
    assert set(STORED) == set(CASES), "run python -m tests.golden.add"


@pytest.mark.parametrize(
    ("case", "platform"), [on(p, name) for name in STORED for p in ("cpu", "cuda")]
)
def test_artifacts(case, platform):
    try:
        exported = jax.export.deserialize(bytearray(case["artifact"]))
    except Exception:
        if jaxplug_plugin.jaxlib_version() <= jaxplug_plugin.NEWEST_TESTED_JAXLIB:
            raise
        pytest.skip("past JAX's own compatibility window; the raw call is still tested")
    jp.trust(exported)
    for sample in case["samples"]:
        results = exported.call(*jax.device_put(sample["inputs"], jax.devices(platform)[0]))
        assert_matches(jax.tree.leaves(results), sample, case["tolerance"])


@pytest.mark.parametrize(
    ("case", "platform", "call"),
    [on(call["platform"], name, call) for name, case in STORED.items() for call in case["calls"]],
)
def test_raw_calls(case, platform, call):
    sample = case["samples"][0]
    results = replay(call, sample["inputs"], jax.devices(platform)[0])
    assert_matches(results[: len(sample["expected"])], sample, case["tolerance"])


@pytest.mark.parametrize(
    ("case", "call"),
    [
        pytest.param(case, call, id=name)
        for name, case in STORED.items()
        for call in case["calls"]
        if call["platform"] == "cuda"
        and not name.startswith(("function", "launch", "replay", "simulated"))
    ],
)
def test_the_operations_raw_calls_on_a_simulated_gpu(case, call):
    sample, call = case["samples"][0], {**call, "target": gpu.simulated_target(call["target"])}
    results = replay(call, sample["inputs"], jax.devices("cpu")[0])
    assert_matches(results[: len(sample["expected"])], sample, case["tolerance"])


@pytest.mark.skipif("JAXPLUG_FORCE_PTX" in os.environ, reason="the simulator would load the PTX")
@pytest.mark.parametrize("name", [name for name in STORED if name.startswith("launch")])
def test_stored_plans_and_binaries_parse_with_no_gpu(name):
    launcher.register_on_the_cpu()
    (call,) = STORED[name]["calls"]
    # The recording driver is reached only by a plan and a binary that are whole.
    with pytest.raises(Exception, match="could not load the binary on this sm_90 GPU"):
        jax.block_until_ready(
            replay(call, STORED[name]["samples"][0]["inputs"], jax.devices("cpu")[0])
        )


def test_the_stored_recording_parses_with_no_gpu():
    launcher.register_on_the_cpu()
    (call,) = STORED["replay"]["calls"]
    with pytest.raises(Exception, match="recorded on an sm_90 GPU with 132 multiprocessors"):
        jax.block_until_ready(
            replay(call, STORED["replay"]["samples"][0]["inputs"], jax.devices("cpu")[0])
        )


@pytest.mark.parametrize(
    ("name", "platform"),
    [
        ("fft", "cpu"),
        pytest.param("launch", "cuda", marks=pytest.mark.gpu),
        pytest.param("launch_tma_by_pointer", "cuda", marks=[pytest.mark.gpu, pytest.mark.hopper]),
    ],
)
def test_a_fresh_process_runs_an_artifact_with_no_import_of_ours(name, platform):
    """Each of these needs one of our targets there. On the CPU a kernel's fallback would not."""
    script = f"""
import sys, jax, numpy as np
from tests.golden import storage
case = storage.load(storage.FOLDER / "{name}.zip")
exported = jax.export.deserialize(bytearray(case["artifact"]))
for sample in case["samples"]:
    result = exported.call(*jax.device_put(sample["inputs"], jax.devices("{platform}")[0]))
    if "{name}" == "fft":
        np.testing.assert_allclose(result, *sample["expected"], atol=1e-4)
    else:
        np.testing.assert_array_equal(result, *sample["expected"])
assert "jaxplug" not in sys.modules
"""

    def run(prelude):
        command = [sys.executable, "-c", prelude + script]
        return subprocess.run(
            command, cwd=storage.FOLDER.parents[2], capture_output=True, text=True
        )

    done = run("")
    assert done.returncode == 0, done.stderr
    without_the_plugin = run("import jaxplug_plugin; jaxplug_plugin.initialize = lambda: None")
    assert without_the_plugin.returncode != 0 and "jaxplug_" in without_the_plugin.stderr
