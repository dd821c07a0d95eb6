"""Stores the samples of the installed release: python -m tests.samples.add

Run it with no GPU, and with Triton and PyTorch. What is already stored under that release's number
stays as it is. A pickled source names its headers' folders, so use a copy in /opt/jaxplug or such.
"""

import dataclasses
import json
import os
import pickle
import tempfile

import jax

import jaxplug as jp
from tests.samples import cases

FOLDER = cases.FOLDER / jp.__version__


def store(name, make):
    path = FOLDER / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        make(path)
        print("added", name)


def store_signatures():
    """Adds the names that are new. Those that are there keep their entries."""
    path = FOLDER / "signatures.json"
    found = cases.signatures() | (json.loads(path.read_text()) if path.exists() else {})
    lines = (f" {json.dumps(name)}: {json.dumps(entry)}" for name, entry in found.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def store_pickle(name, value):
    store(f"pickles/{name}.pickle", lambda path: path.write_bytes(pickle.dumps(value)))


def fill_cache(path):
    os.environ["JAXPLUG_CACHE_DIR"] = str(path)
    cases.tune_masked()
    jp.export(lambda x: cases.scale(cases.scale_from_source(), x), cases.spec(96), arch="sm_90a")


def main():
    jax.config.update("jax_traceback_in_locations_limit", 0)  # keeps local paths out
    store("cache", fill_cache)
    with tempfile.TemporaryDirectory() as os.environ["JAXPLUG_CACHE_DIR"]:
        for name, (f, arguments) in cases.TUNED.items():
            store(f"tunings/{name}.json", jp.autotune(f, [{"size": 48}]).tune(*arguments).save)
        store_signatures()

        kernels, results, errors = cases.kernels(), cases.results(), cases.errors()
        # A kernel that has been used holds more than a new one.
        jp.export(lambda x: cases.scale(kernels["cubin"], x), cases.spec(96))
        store_pickle("roles", cases.roles())
        store_pickle("kernels", kernels)
        store_pickle("results", (results, {n: dataclasses.asdict(r) for n, r in results.items()}))
        store_pickle("errors", (errors, {name: str(error) for name, error in errors.items()}))
        store_pickle("references", cases.public())
        for name, make in cases.OBJECTS.items():
            store_pickle(name, make())


if __name__ == "__main__":
    main()
