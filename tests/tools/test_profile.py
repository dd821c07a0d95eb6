import contextlib
import ctypes
import importlib.metadata
import re
import subprocess
import sys
import time
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp
from jaxplug._code import toolkit
from jaxplug._core import cupti
from jaxplug._tools import tracing
from jaxplug._tools.profile import activities, measure
from jaxplug._tools.profile.recorder import _LAUNCHES, readable_name
from jaxplug._tools.profile.result import Activity, Resources, summarize

GEMM = Resources(grid=(4, 2, 1), block=(128, 1, 1), registers=168, spills=8, shared_memory=49152)


@pytest.fixture
def on_cpu():
    return jax.device_put(np.arange(1024, dtype=np.float32), jax.devices("cpu")[0])


def call(gemm_microseconds):
    return [
        Activity("gemm<float>", 0, 3_000, 3_000 + 1000 * gemm_microseconds, GEMM),
        Activity("memset", 0, 0, 1_000),
        Activity("memset", 0, 1_000, 2_000),
    ]


def test_statistics_of_calls_and_kernels():
    profile = summarize("GPU", [call(n) for n in (10, 20, 30, 40, 900)], bytes=64e3, flops=32e6)
    assert profile.repeats == 5
    assert (profile.time, profile.minimum, profile.spread) == pytest.approx((32e-6, 12e-6, 20e-6))
    assert profile.span == pytest.approx(33e-6)
    assert (profile.gb_per_s, profile.tflop_per_s) == pytest.approx((2, 1))
    memset, gemm = profile.kernels
    assert (memset.name, memset.count, memset.grid) == ("memset", 2, None)
    assert (gemm.count, gemm.time, gemm.minimum) == pytest.approx((1, 30e-6, 10e-6))
    assert (gemm.grid, gemm.block, gemm.registers, gemm.spills, gemm.shared_memory) == GEMM


def test_overlap_counts_once_and_the_busiest_device_counts():
    overlapping = [Activity("a", 0, 0, 10), Activity("b", 0, 2, 4), Activity("c", 0, 8, 15)]
    profile = summarize("GPU", [[*overlapping, Activity("a", 1, 50, 60)]], None, None)
    assert profile.time == profile.span == pytest.approx(15e-9)


def test_a_call_that_launches_nothing():
    profile = summarize("GPU", [[], []], bytes=8, flops=None)
    assert (profile.time, profile.kernels, profile.gb_per_s) == (0, (), None)
    assert repr(profile) == "0.00 µs a call on GPU (median of 2)"


def test_prints_as_a_table_in_a_terminal_and_a_notebook():
    profile = summarize("H100", [call(30)], bytes=64e3, flops=None)
    title, header, _, memset, gemm = (" ".join(line.split()) for line in str(profile).splitlines())
    assert title == "32.0 µs a call on H100 (median of 1), 33.0 µs with the gaps, 2 GB/s"
    assert header == "kernel count median min spread grid block regs spills shared"
    assert memset == "memset 2 1.00 µs 1.00 µs 0.00 µs"
    assert gemm == "gemm<float> 1 30.0 µs 30.0 µs 0.00 µs 4x2 128 168 8 B 49152 B"
    assert ">gemm&lt;float&gt;</td>" in profile._repr_html_()


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("loop_add_fusion", "loop_add_fusion"),
        ("_Z5scalefPKfPfi", "scale"),
        ("_ZN2ns4gemmILi128EfEEvPFviE", "ns::gemm<128, float>"),
        ("_ZN12_GLOBAL__N_14copyEPf", "copy"),
        ("_Znonsense", "_Znonsense"),
    ],
)
def test_names_are_demangled(symbol, name):
    assert readable_name(symbol) == name


def test_times_whole_calls_on_the_cpu(on_cpu):
    def slow(x):
        time.sleep(0.002)
        return x

    profile = jp.profile(slow, on_cpu, bytes=4096, repeats=3)
    assert [(kernel.name, kernel.count) for kernel in profile.kernels] == [("slow", 1)]
    assert profile.repeats == 3
    assert profile.time >= profile.minimum >= 0.002
    assert profile.gb_per_s == pytest.approx(4096e-9 / profile.time)


def test_donated_arguments_stay_valid():
    x = jnp.arange(1024.0)
    profile = jp.profile(jax.jit(lambda x, y: x * y, donate_argnums=0), x, x + 1, spills=False)
    assert 5 <= profile.repeats <= 100
    assert [kernel.count for kernel in profile.kernels] == [1]
    np.testing.assert_array_equal(x, np.arange(1024))


def test_flushing_is_not_part_of_the_profile():
    profile = jp.profile(jax.jit(jnp.sin), jnp.arange(8.0), flush_l2=True, repeats=2, spills=False)
    assert [kernel.count for kernel in profile.kernels] == [1]


def test_bad_arguments(on_cpu):
    with pytest.raises(TypeError, match="pass f itself"):
        jp.profile(on_cpu)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda x: jp.profile(jnp.sin, x))(on_cpu)
    for name, value in (("repeats", 0), ("repeats", 1.5), ("bytes", -1), ("flops", "many")):
        with pytest.raises(ValueError, match=f"{name} must be"):
            jp.profile(jnp.sin, on_cpu, **{name: value})


def test_reports_each_device():
    first = [Activity("k", 0, 1000, 2000), Activity("k", 3, 1000, 4000)]
    profile = summarize("H100", [first, first, first[:1]], None, None)
    assert profile.devices == pytest.approx({0: 1e-6, 3: 3e-6})
    assert profile.time == pytest.approx(3e-6)
    assert re.search(r"GPU 0 1\S* µs, GPU 3 3", str(profile))


def test_flushes_each_gpu_that_holds_an_array(monkeypatch):
    devices, flushed = jax.devices("cpu")[2:5], []
    gpus = [types.SimpleNamespace(platform="gpu", stands_for=device) for device in devices]
    mesh = jax.sharding.Mesh(devices, ("x",))
    x = jax.device_put(np.ones(3), jax.NamedSharding(mesh, jax.P("x")))
    assert tracing.devices_of(x) == devices
    filler, read_all = measure._filler, measure._read_all
    monkeypatch.setattr(measure, "_FLUSH_BYTES", 64)
    monkeypatch.setattr(tracing, "devices_of", lambda _: gpus)
    monkeypatch.setattr(measure, "_filler", lambda gpu: filler(gpu.stands_for))
    monkeypatch.setattr(measure, "_read_all", lambda x: flushed.append(read_all(x).device))
    with jax.set_mesh(mesh):
        measure.Workload(jnp.sin, [x], flush_l2=True).time_on_host(2)
    assert flushed == 2 * devices


def cupti_header(name):
    for package in ("nvidia-cuda-cupti", "nvidia-cuda-cupti-cu12"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            return next(f.locate() for f in importlib.metadata.files(package) if f.name == name)
    pytest.skip("needs CUPTI's headers")


def test_layouts_and_numbers_are_those_of_cuptis_headers():
    header = cupti_header("cupti_activity.h")

    def newest(family):
        return f"{family}{max(map(int, re.findall(rf'}} {family}([0-9]+);', header.read_text())))}"

    times = {"start": "start", "end": "end", "device": "deviceId"}
    kernel = {"registers": "registersPerThread", "grid": "gridX", "block": "blockX", "name": "name"}
    kernel |= {f"{kind}_shared_memory": f"{kind}SharedMemory" for kind in ("static", "dynamic")}
    copy = times | {"copy_kind": "copyKind"}
    call = {"is_exit": "callbackSite", "function_name": "functionName"}
    call |= {"parameters": "functionParams", "symbol_name": "symbolName"}
    module = {"id": "moduleId", "size": "cubinSize", "cubin": "pCubin"}
    layouts = [
        (activities.Kernel, newest("CUpti_ActivityKernel"), times | kernel),
        (activities.Transfer, newest("CUpti_ActivityMemset"), times),
        (activities.Transfer, newest("CUpti_ActivityMemcpy"), copy),
        (activities.Transfer, newest("CUpti_ActivityMemcpyPtoP"), copy),
        (cupti.DriverCall, "CUpti_CallbackData", call),
        (cupti.Module, "CUpti_ModuleResourceData", module),
        (cupti._Resource, "CUpti_ResourceData", {"module": "resourceDescriptor"}),
    ]
    facts = {
        f"offsetof({theirs}, {member})": getattr(ours, field).offset
        for ours, theirs, members in layouts
        for field, member in members.items()
    }
    facts |= {
        "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL": activities.KERNEL,
        "CUPTI_ACTIVITY_KIND_MEMSET": activities.MEMSET,
        "CUPTI_ACTIVITY_KIND_MEMCPY": activities.COPY,
        "CUPTI_ACTIVITY_KIND_MEMCPY2": activities.PEER_COPY,
        "CUPTI_ACTIVITY_FLAG_FLUSH_FORCED": activities._FLUSH_FORCED,
        "CUPTI_CB_DOMAIN_DRIVER_API": cupti._DRIVER_DOMAIN,
        "CUPTI_CB_DOMAIN_RESOURCE": cupti._RESOURCE_DOMAIN,
        "CUPTI_CBID_RESOURCE_MODULE_PROFILED": cupti._MODULE_PROFILED_ID,
        "CUPTI_API_ENTER": 0,
    }
    source = "#include <cupti_activity.h>\n"
    source += "".join(f"static_assert({fact} == {value});\n" for fact, value in facts.items())
    folders = [f"-I{folder}" for folder in (header.parent, *toolkit.core_include_dirs())]
    command = ["c++", "-std=c++17", "-fsyntax-only", "-w", "-xc++", "-", *folders]
    subprocess.run(command, input=source.encode(), check=True)


class FakeCupti:
    """Stands in for the library, which needs a driver, and for two of the driver's functions."""

    FUNCTION = 0xF00
    SYMBOL = b"_Z4gemmIfEvv"

    def __init__(self, monkeypatch, launcher="cuLaunchKernelEx"):
        self.launcher, self.events = launcher, dict(zip(_LAUNCHES, (7, 8, 9), strict=True))
        self.enabled, self.watched, self.records, self.has_subscriber = set(), set(), [], False
        driver = pytest.importorskip("cuda.bindings.driver")
        for name in ("cuDriverGetVersion", "cuFuncGetAttribute"):
            monkeypatch.setattr(driver, name, getattr(self, name))
        monkeypatch.setattr(cupti, "library", lambda: self)
        monkeypatch.setattr(cupti, "driver_functions", lambda: self.events)

    def _parameters(self):
        header = cupti_header("generated_cuda_meta.h").read_text()
        members = re.search(rf"struct {self.launcher}_params_st {{(.*?)}}", header, re.DOTALL)[1]
        return np.array([self.FUNCTION * ("CUfunction" in m) for m in members.split(";")], np.uintp)

    def launch(self):
        event = cupti._DRIVER_DOMAIN, self.events[self.launcher]
        if event in self.watched:
            parameters = self._parameters()
            call = cupti.DriverCall(
                1, self.launcher.encode(), parameters.ctypes.data, 0, self.SYMBOL
            )
            self.callback(None, *event, ctypes.addressof(call))
        gemm = dict(name=self.SYMBOL, registers=168, grid=(4, 2, 1), block=(128, 1, 1))
        gemm |= dict(static_shared_memory=1024, dynamic_shared_memory=48128)
        records = [
            activities.Kernel(activities.KERNEL, start=5000, end=9000, **gemm),
            activities.Transfer(activities.MEMSET, start=1000, end=2000),
            activities.Transfer(activities.COPY, copy_kind=1, start=6000, end=7000),
            activities.Kernel(activities.KERNEL, start=0, end=0, **gemm),
        ]
        self.records += [record for record in records if record.kind in self.enabled]

    def cuDriverGetVersion(self):
        return 0, 13000

    def cuFuncGetAttribute(self, attribute, function):
        known = {"CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES": 8, "CU_FUNC_ATTRIBUTE_NUM_REGS": 168}
        return (0, known[attribute.name]) if function == self.FUNCTION else (1, None)

    def cuptiEnableCallback(self, enable, subscriber, domain, event):
        (self.watched.add if enable else self.watched.remove)((domain, event))

    def cuptiSubscribe(self, subscriber, callback, user_data):
        if self.has_subscriber:
            return 39
        self.callback, self.has_subscriber = callback, True

    def cuptiGetResultString(self, status, name):
        name[0] = b"CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED"

    def cuptiUnsubscribe(self, subscriber):
        self.has_subscriber = False

    def cuptiActivityRegisterCallbacks(self, request, complete):
        self.request, self.complete = request, complete

    def cuptiActivityEnable(self, kind):
        self.enabled.add(kind)

    def cuptiActivityDisable(self, kind):
        self.enabled.remove(kind)

    def cuptiActivityFlushAll(self, flag):
        address, size, most = (ctypes.c_size_t() for _ in range(3))
        self.request(address, size, most)
        self.complete(0, 0, address, size, size)

    def cuptiActivityGetNextRecord(self, buffer, filled, record):
        if not self.records:
            return 12
        self.current = self.records.pop(0)
        record[0] = ctypes.addressof(self.current)
        return 0


@pytest.mark.parametrize(
    "launcher", ["cuLaunchKernel", "cuLaunchCooperativeKernel", "cuLaunchKernelEx"]
)
def test_reads_the_records_of_cupti_and_always_lets_go(on_cpu, monkeypatch, launcher):
    fake = FakeCupti(monkeypatch, launcher)
    monkeypatch.setattr(tracing, "platform_of", lambda device: "cuda")

    profile = jp.profile(lambda x: fake.launch() or x, on_cpu, repeats=3)
    assert (profile.time, profile.span) == pytest.approx((5e-6, 8e-6))
    memset, gemm, upload = profile.kernels
    assert upload.name == "copy to device"
    assert (memset.name, memset.count, gemm.name, gemm.count) == ("memset", 1, "gemm<float>", 1)
    assert (gemm.grid, gemm.block, gemm.registers, gemm.spills, gemm.shared_memory) == GEMM

    with pytest.raises(ZeroDivisionError):
        jp.profile(lambda x: 1 / (not fake.enabled), on_cpu)
    assert (fake.enabled, fake.watched, fake.has_subscriber) == (set(), set(), False)

    fake.has_subscriber = True
    with pytest.raises(RuntimeError, match=r"MULTIPLE_SUBSCRIBERS.*one profiler"):
        jp.profile(jnp.sin, on_cpu)
    # Tuning goes on by the clock, but such times are not worth remembering.
    with pytest.warns(UserWarning, match="used the host's clock"):
        tunings = [jp.autotune(lambda x, a: a * x, {"a": [2]}).tune(on_cpu) for _ in range(2)]
    assert [tuning.tried for tuning in tunings] == [1, 1]


def test_listeners_share_one_subscription(on_cpu, monkeypatch):
    fake, symbols = FakeCupti(monkeypatch), []
    monkeypatch.setattr(tracing, "platform_of", lambda device: "cuda")
    with cupti.subscription({"cuLaunchKernelEx": lambda data: symbols.append(data.symbol_name)}):
        assert jp.profile(lambda x: fake.launch() or x, on_cpu, repeats=1).kernels[1].spills == 8
        symbols.clear()
        fake.launch()
    fake.launch()
    assert (symbols, fake.watched, fake.has_subscriber) == ([fake.SYMBOL], set(), False)


def test_names_the_package_that_is_missing(on_cpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    cupti.library.cache_clear()
    monkeypatch.setattr(tracing, "platform_of", lambda device: "cuda")
    with pytest.raises(RuntimeError, match=r"needs CUPTI: pip install 'jaxplug\[cuda13\]'"):
        jp.profile(jnp.sin, on_cpu)


def traced_by_jax(folder):
    data = jax.profiler.ProfileData.from_file(str(next(folder.rglob("*.xplane.pb"))))
    lines = [line for plane in data.planes if "GPU" in plane.name for line in plane.lines]
    return [event.name for line in lines for event in line.events]


@jax.jit
def chain(x):
    """Long enough to become a CUDA graph."""
    for _ in range(20):
        x = jax.lax.optimization_barrier(jnp.sin(x))
    return x


@pytest.mark.gpu
def test_sees_each_kernel_of_a_cuda_graph():
    profile = jp.profile(chain, jnp.ones(1 << 20), repeats=5, spills=False)
    assert sum(kernel.count for kernel in profile.kernels) == 20
    assert profile.span >= profile.time > 0
    for kernel in profile.kernels:
        assert kernel.registers > 0
        assert 0 < np.prod(kernel.grid) * np.prod(kernel.block) <= 1 << 20


def take_turns_with_the_profiler_of_jax(tmp_path):
    f, x = chain, jnp.ones(1024)
    expected, kernels = np.asarray(f(x)), jp.profile(f, x, repeats=2, spills=False).kernels
    for _ in range(3):
        f(x).block_until_ready()
    with jax.profiler.trace(tmp_path), pytest.raises(RuntimeError, match="one profiler"):
        jp.profile(f, x, repeats=2)
    assert len(traced_by_jax(tmp_path)) > 0
    # That profiler has shut CUPTI down, which a graph that CUPTI had changed would not survive.
    for _ in range(3):
        np.testing.assert_array_equal(f(x), expected)
    assert len(jp.profile(f, x, repeats=2, spills=False).kernels) == len(kernels)


def show_names_and_resources_of_our_kernels(tmp_path):
    kernel = jp.Kernel.from_source(
        """template <int kSize> __global__ void pick(const float* x, float* y, int n) {
          __shared__ float shared[64];
          float local[kSize];
          for (int i = 0; i < kSize; ++i) local[i] = x[i];
          shared[threadIdx.x] = local[n];
          __syncthreads();
          atomicAdd(y, shared[63 - threadIdx.x]);
        }""",
        "pick<300>",
    )
    out, x = jp.Out((1 << 20,), jnp.float32, zeroed=True), jnp.ones(300)
    f = jax.jit(lambda x: kernel(x, out, 7, grid=(3, 2), block=64, shared_memory=1024))
    *_, ours = jp.profile(f, x, repeats=2).kernels
    assert (ours.name, ours.grid, ours.block) == ("pick<300>", (3, 2, 1), (64, 1, 1))
    assert (ours.shared_memory, ours.spills) == (256 + 1024, 1200)

    with jax.profiler.trace(tmp_path):
        f(x).block_until_ready()
    assert any("pick<300>" in name for name in traced_by_jax(tmp_path))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "scenario", [take_turns_with_the_profiler_of_jax, show_names_and_resources_of_our_kernels]
)
def test_beside_the_profiler_of_jax(scenario, tmp_path):
    """Each has its own process, since a fault in CUPTI would end the CUDA context of all tests."""
    code = f"import pathlib, runpy; runpy.run_path({__file__!r})[{scenario.__name__!r}]"
    code += f"(pathlib.Path({str(tmp_path)!r}))"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
