"""What users wrote against an earlier release, or stored with it, still works."""

import dataclasses
import functools
import json
import pickle
import shutil
import subprocess
import sys
import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxplug as jp
from jaxplug._core import cache
from jaxplug._tools import cli, tracing
from jaxplug._tools.artifact import target_calls
from jaxplug._tools.autotune import results
from tests.kernel.sources import needs_compiler
from tests.samples import cases

RELEASES = sorted(path.parent for path in cases.FOLDER.glob("*/signatures.json"))
TUNINGS = sorted(cases.FOLDER.glob("*/tunings/*.json"))

X = np.arange(96, dtype=np.float32)

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
each_later_release = pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)


@pytest.fixture(autouse=True)
def no_gpu_and_an_empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(tracing, "runs_kernels", lambda device: False)
    monkeypatch.setenv("JAXPLUG_CACHE_DIR", str(tmp_path / "cache"))
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def unpickled(release, name):
    return pickle.loads((release / "pickles" / f"{name}.pickle").read_bytes())


def launches(f, *specs):
    """The plans and binaries that a program holds."""
    calls = target_calls(jp.export(f, *specs, platforms="cuda", arch="sm_90a"))
    assert calls
    return calls


def today(name):
    """What a dotted name stands for. None for a field of a dataclass."""
    *path, last = name.split(".")[1:]
    owner = functools.reduce(getattr, path, jp)
    return None if last in getattr(owner, "__dataclass_fields__", ()) else getattr(owner, last)


def test_every_case_is_stored():
    assert RELEASES[0].name == "0.1.0"
    assert {path.stem for path in TUNINGS} == set(cases.TUNED), "run python -m tests.samples.add"


def test_every_public_name_is_stored():
    stored = json.loads((cases.FOLDER / jp.__version__ / "signatures.json").read_text())
    assert not cases.signatures().keys() - stored.keys(), "run python -m tests.samples.add"


@needs_compiler
@pytest.mark.parametrize("path", TUNINGS, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_saved_tuning_matches_with_no_trial(path, monkeypatch):
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # Triton 3.9 warns if it is unset
    f, arguments = cases.TUNED[path.stem]
    tuned = jp.autotune(f, {"size": [32, 48]})
    tuned.load(path)
    with warnings.catch_warnings(action="error"):
        tuning = tuned.tune(*arguments)
    assert (tuning.best, tuning.tried) == ({"size": 48}, 0)


@each_release
def test_every_call_of_a_public_name_is_still_accepted(release):
    for name, old in json.loads((release / "signatures.json").read_text()).items():
        new = cases.parameters(today(name))
        if old is None:
            continue
        places = {parameter: i for i, (parameter, *_) in enumerate(new)}
        kinds = [kind for _, kind, _ in new]
        for i, (parameter, kind, default) in enumerate(old):
            if kind.startswith("VAR"):
                assert kind in kinds and (kind == "VAR_KEYWORD" or kinds.index(kind) == i), name
                continue
            by_name = kind != "POSITIONAL_ONLY" and parameter != "self"
            place = places[parameter] if by_name else i
            assert kind == "KEYWORD_ONLY" or place == i, (name, parameter)
            assert not by_name or kinds[place] in (kind, "POSITIONAL_OR_KEYWORD"), (name, parameter)
            # None may replace a default, to mean that it is chosen for the user.
            assert default is None or new[place][2] in (default, "None"), (name, parameter)
        required = {p for p, kind, default in new if default is None and "VAR" not in kind}
        assert required <= {p for p, _, default in old if default is None}, name


@each_release
def test_pickled_functions_and_classes_are_todays(release):
    for name, value in unpickled(release, "references").items():
        assert value is today(name)


@needs_compiler
@each_release
def test_pickled_roles_make_the_same_launches(release):
    old, new = unpickled(release, "roles"), cases.roles()
    assert launches(lambda: cases.with_roles(old)) == launches(lambda: cases.with_roles(new))


@needs_compiler
@each_release
def test_pickled_kernels_make_the_same_launches(release):
    def program(kernel):
        jax.clear_caches()
        return launches(functools.partial(cases.scale, kernel), cases.spec(96))

    for name, old in unpickled(release, "kernels").items():
        new = cases.kernels()[name]
        assert (old.name, repr(old), program(old)) == (new.name, repr(new), program(new))
        with pytest.raises(jp.ArgumentError):
            cases.scale(old, cases.spec(96, dtype="int8"))


@needs_compiler
@each_later_release
def test_a_pickled_source_makes_the_same_launch(release):
    old, new = (
        launches(functools.partial(cases.scale, kernel), cases.spec(96))
        for kernel in (unpickled(release, "source_kernel"), cases.scale_with_headers())
    )
    assert old == new


@each_later_release
def test_a_pickled_triton_function_runs(release):
    pytest.importorskip("triton")
    kernel = unpickled(release, "triton_kernel")
    with jp.simulate():
        assert_array_equal(kernel(X, jp.Out.like(X), X.size, BLOCK=64, grid=2), 2 * X)


@each_later_release
def test_a_pickled_host_function_runs(release):
    assert_array_equal(unpickled(release, "host_function")(X, jp.Out.like(X), X.size), 2 * X)


@each_later_release
def test_a_pickled_torch_function_runs(release):
    pytest.importorskip("torch")
    assert_allclose(unpickled(release, "torch_function")(X), np.sin(X), atol=1e-6)


@each_later_release
def test_a_pickled_tuned_function_needs_no_trial(release):
    tuned = unpickled(release, "tuned_function")
    (stored,) = tuned.results
    tuning = tuned.tune(cases.spec(96))
    assert (tuning.best, tuning.tried) == (stored.best, 0)


@each_later_release
def test_a_pickled_scaled_keeps_its_values(release):
    assert unpickled(release, "scaled").dequantize().tolist() == [[448, 1, 896]]


@each_release
def test_pickled_results_keep_their_figures_and_print(release, tmp_path):
    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items())
        return all(map(holds, new, old)) if isinstance(old, tuple) and old else new == old

    values, fields = unpickled(release, "results")
    for name, value in values.items():
        assert type(value) is getattr(jp, type(value).__name__)
        assert holds(dataclasses.asdict(value), fields[name])
        assert str(value)
    values["tuning"].save(tmp_path / "again.json")
    assert results.read_file(tmp_path / "again.json")[0].arguments == "float32[8,8]"


@each_release
def test_pickled_errors_keep_their_types_and_words(release):
    errors, words = unpickled(release, "errors")
    kinds = {
        "check": jp.CheckError,
        "argument": jp.ArgumentError,
        "signature": jp.ArgumentError,
        "compile": jp.CompileError,
        "no fallback": NotImplementedError,
    }
    for name, kind in kinds.items():
        assert isinstance(errors[name], kind) and str(errors[name]) == words[name]


def test_a_fresh_process_needs_no_import_to_unpickle():
    path = RELEASES[0] / "pickles" / "results.pickle"
    script = f"import pickle; print(pickle.load(open({str(path)!r}, 'rb'))[0]['fault'].kind)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "unwritten\n"


@each_release
def test_cache_entries_open(release, capsys):
    shutil.copytree(release / "cache", cache.directory())
    entries = cache.entries()
    assert sorted(entry.kind for entry in entries) == ["binary", "tuning", "tuning"]
    for entry in entries:
        if entry.kind == "tuning":
            assert results.recall(entry.key) is not None
        else:
            assert b"\x7fELF" in cache.load(entry.kind, entry.key)
    assert cli.main(["cache"]) == 0
    assert "3 entries" in capsys.readouterr().out
