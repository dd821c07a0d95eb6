"""What an artifact holds, and that it runs with nothing but the wheel."""

import hashlib
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxplug as jp
from jaxplug._code import binary
from jaxplug._core import targets
from jaxplug._tools.artifact import target_calls
from jaxplug._tools.cli import main
from tests.kernel import sources
from tests.kernel.sources import scale

pytestmark = sources.needs_compiler

ANY_LENGTH = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.float32)
X = np.arange(8, dtype=np.float32)


def reloaded(exported, **options):
    return jax.export.deserialize(exported.serialize(**options))


def test_one_artifact_for_both_platforms_at_any_length():
    exported = reloaded(jp.export(lambda x: jp.fft.fft(scale(x)), ANY_LENGTH))
    assert exported.platforms == ("cpu", "cuda")
    for n in (1, 7, 64, 1000, 1009):
        x = np.random.default_rng(n).standard_normal(n, np.float32)
        expected = np.fft.fft(2 * x.astype(np.float64))
        for device in {jax.devices()[0], jax.devices("cpu")[0]}:
            result = np.asarray(exported.call(jax.device_put(x, device)))
            assert np.linalg.norm(result - expected) < 1e-6 * np.linalg.norm(expected)


def test_a_kernel_with_no_fallback_is_for_cuda_alone():
    def f(x):
        return scale(x, fallback=None)

    assert jp.export(f, X).platforms == ("cuda",)
    with pytest.raises(NotImplementedError, match="no fallback"):
        jp.export(f, X, platforms=["cpu", "cuda"])


def test_a_binary_is_stored_once_however_often_it_is_called():
    def calls(count):
        return jp.export(lambda x: [scale(x, float(a)) for a in range(count)], X)

    (call,) = target_calls(calls(1))
    assert len(calls(20).serialize()) - len(calls(1).serialize()) < 2 * len(
        call.attributes["binary"]
    )
    assert calls(20).serialize().count(call.attributes["binary"]) == 1


def test_the_derivative_travels_too_for_the_same_architectures():
    square = jax.custom_vjp(lambda x: scale(x) * x)
    square.defvjp(lambda x: (square(x), x), lambda x, g: (scale(g * x, 4.0),))
    exported = reloaded(jp.export(square, ANY_LENGTH, arch=["sm_86", "sm_90"]), vjp_order=1)
    assert_allclose(jax.grad(lambda x: exported.call(x).sum())(X), 4 * X)
    for call in target_calls(exported) + target_calls(exported.vjp()):
        assert [image.architecture for image in binary.unpack(call.attributes["binary"])] == [
            "sm_86",
            "sm_90",
        ]


def test_export_checks_serve_jaxs_own_export():
    with pytest.raises(ValueError, match="jaxplug_launch_v1"):
        jax.export.export(jax.jit(scale), platforms=["cuda"])(X)
    exported = jax.export.export(
        jax.jit(scale), platforms=["cuda"], disabled_checks=jp.export_checks()
    )(X)
    assert [call.target for call in target_calls(exported)] == ["jaxplug_launch_v1"]


def test_nothing_of_the_process_enters_the_program():
    script = """
import hashlib, numpy as np
from tests.kernel.sources import lower_for_cuda, scale
print(hashlib.sha256(lower_for_cuda(scale, np.ones(8, np.float32)).encode()).hexdigest())"""
    here = hashlib.sha256(sources.lower_for_cuda(scale, X).encode()).hexdigest()
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True, cwd=sources.ROOT).strip()
        == here
    )


def test_a_target_from_a_newer_release_says_so():
    call = jax.ffi.ffi_call("jaxplug_fft_v2", jax.ShapeDtypeStruct(X.shape, X.dtype))
    with pytest.raises(Exception, match=r"jaxplug_fft_v2: .*newer release.*pip install -U jaxplug"):
        call(X, unknown=1).block_until_ready()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("attribute", "damage", "message"),
    [
        ("plan", lambda data: data[:-3], "launch plan is cut or altered"),
        ("plan", lambda data: data[:8] + b"\x07" + data[9:], "version 7.*pip install -U jaxplug"),
        ("binary", lambda data: data[:-1] + b"?", "binary is cut or altered"),
    ],
)
def test_a_damaged_launch_is_an_error(attribute, damage, message):
    kernel = jp.Kernel.from_source(
        sources.SCALE.replace("a * x[i]", f"x[i] + {len(message)}"), "scale"
    )
    (call,) = target_calls(jp.export(lambda x: scale(x, kernel=kernel), X))
    damaged = call.attributes | {attribute: damage(call.attributes[attribute])}
    launch = jax.ffi.ffi_call(call.target, jax.ShapeDtypeStruct(X.shape, X.dtype))
    with pytest.raises(Exception, match=f"jaxplug: scale: .*{message}"):
        launch(X, **damaged).block_until_ready()
    with pytest.raises(Exception, match="needs 32 bytes at offset 0 of buffer 0, which has 16"):
        launch(X[:4], **call.attributes).block_until_ready()
    assert_array_equal(launch(X, **call.attributes), X + len(message))


def test_a_plan_version_is_accepted_for_a_release_before_it_is_emitted():
    def release(text):
        return tuple(map(int, text.split(".")))

    first, *later = targets.plan_versions()
    assert first.since == first.emitted_since == "0.1.0"
    for plan in later:
        assert not plan.emitted_since or release(plan.since) < release(plan.emitted_since)


def test_the_docs_list_every_target_and_plan_version():
    page = (sources.ROOT / "docs" / "export.md").read_text()
    rows = [
        f"| `{t.name}` | {', '.join(t.platforms)} | {t.since} | {t.purpose} |"
        for t in targets.targets()
    ]
    rows += [
        f"| {p.version} | {p.since} | {p.emitted_since or 'not yet'} |"
        for p in targets.plan_versions()
    ]
    assert re.findall(r"^\| (?:`jaxplug_\w+`|\d+) \|.*", page, re.MULTILINE) == rows, "\n".join(
        rows
    )


def test_inspect_an_artifact_and_a_cubin(tmp_path, capsys):
    artifact, cubin = tmp_path / "f.jaxexport", tmp_path / "k.cubin"
    blob = jp.export(lambda x: jp.fft.rfft(scale(x)), ANY_LENGTH).serialize()
    artifact.write_bytes(blob)
    cubin.write_bytes(sources.compile_with_nvrtc(sources.SCALE, "sm_90a")[1])
    assert main(["inspect", str(artifact)]) == main(["inspect", str(cubin)]) == 0
    printed = capsys.readouterr().out
    for expected in (
        "cpu, cuda",
        "float32[n]",
        "jaxplug_fft_v1",
        "jaxplug_launch_v1",
        "jaxplug 0.1.0",
        "sm_80, sm_90a, compute_90, sm_100",
        "k.cubin: sm_90a",
        "scale(float, const float*, float*, int)",
    ):
        assert expected in printed

    for data, expected in [
        (blob[:999], "damaged"),
        (blob.replace(b"\x7fELF", b"\x7fELG"), "cut or altered"),
    ]:
        artifact.write_bytes(data)
        assert main(["inspect", str(artifact)]) == 1
        assert expected in capsys.readouterr().err
    assert main(["inspect", str(tmp_path / "absent")]) == 1


def test_info_and_cache(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("JAXPLUG_CACHE_DIR", str(tmp_path))
    jp.export(
        lambda x: scale(x, kernel=jp.Kernel.from_source(sources.SCALE + "// new", "scale")),
        X,
        arch="sm_80",
    )
    assert [main(command.split()) for command in ("info", "cache", "cache clear", "cache")] == [
        0
    ] * 4
    printed = capsys.readouterr().out
    assert re.search(r"SIMD level +(baseline|avx2|avx512)", printed)
    assert re.search(r"(?s)NVRTC 13.*: 1 entries.*binary.*removed 1 entries.*: 0 entries", printed)
