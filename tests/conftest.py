import os

# Several test processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_runtest_setup(item):
    from jaxplug._core import gpus

    capabilities = [(gpus.imposed() or gpu).capability for gpu in gpus.present()]
    if item.get_closest_marker("gpu") and not capabilities:
        pytest.skip("needs an NVIDIA GPU, and jaxplug[cuda12] or jaxplug[cuda13]")
    if item.get_closest_marker("hopper") and capabilities[:1] != [90]:
        pytest.skip("needs a Hopper GPU (sm_90)")
    if gpus.imposed() and capabilities and item.path.parent.name == "from_torch":
        pytest.skip(
            "PyTorch chooses its kernels for the real GPU, whatever JAXPLUG_GPU_LIMITS says"
        )


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXPLUG_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def simulated_driver():
    """For the rest of the module, kernels run on CPU devices rather than their fallbacks."""
    from tests.simulator.launcher import kernels_on_the_cpu

    with kernels_on_the_cpu():
        yield


@pytest.fixture(scope="module")
def device(request):
    """Kernels run: on the GPU if there is one, else simulated."""
    if jax.default_backend() == "cpu":
        request.getfixturevalue("simulated_driver")
