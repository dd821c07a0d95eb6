"""From two traces to a replay, on small recordings of our own kernels. It needs no PyTorch.

The traces are laid out as PyTorch's allocator would, and the replay runs in the simulator.
"""

import dataclasses
import functools
import hashlib
import struct

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import jaxplug as jp
from jaxplug._torch import link as linker
from jaxplug._torch.recording import TARGET, Copy, Fill, Launch, Place, Recording, Use
from jaxplug._torch.refusal import RefusalError
from jaxplug._torch.relocation import Relocator, Trust
from jaxplug._torch.replay import PassCall
from jaxplug._torch.trace import Block, Kind, Node, Pass, Trace
from jaxplug._torch.way import Replay

SOURCE = """
struct Job { const float* x; const float* y; float* z; float factor; int padding; };
extern "C" __global__ void multiply(Job job) {
  job.z[threadIdx.x] = job.factor * job.x[threadIdx.x] * job.y[threadIdx.x];
}"""
N, BYTES = 8, 32
X = np.arange(1, N + 1, dtype=np.float32)
OLDER = 0x7F00_0000_0000  # a closed-over tensor of 64 bytes, in both traces


class Tracer:
    """Its allocator reuses the block that was freed last."""

    def __init__(self, base):
        self.blocks, self.passes, self.nodes, self.time = [], [], [], 0
        self.base = self.next = base
        self.cached = []

    def allocate(self, kind=Kind.TEMPORARY, size=BYTES):
        self.time += kind is Kind.TEMPORARY
        address = self.cached.pop() if self.cached else self.next
        self.next += 512
        self.blocks.append(Block(kind, address, size, self.time))
        return address

    def free(self, address):
        self.time += 1
        index = max(i for i, block in enumerate(self.blocks) if block.address == address)
        self.blocks[index] = dataclasses.replace(self.blocks[index], freed=self.time)
        self.cached.append(address)

    def add(self, operation, *addresses):
        self.nodes.append(Node(operation, [struct.pack("<Q", a) for a in addresses], self.time))

    def multiply(self, x, y, factor=1.0):
        z = self.allocate()
        job = struct.pack("<QQQfI", x, y, z, factor, self.base >> 32)  # half of an old pointer
        self.nodes.append(Node(Launch(0, "multiply", (1, 1, 1), (N, 1, 1)), [job], self.time))
        return z

    def end(self, *results):
        sized = [y if isinstance(y, tuple) else (y, BYTES) for y in results]
        self.passes.append(Pass(self.nodes, self.time, sized))
        self.nodes = []


def relocator(program, trust=Trust.LIKELY, bases=(0x7E00_3F7F_FC00, 0x7D00_0020_0200)):
    """In the first trace, a factor of 1 and its padding spell the address of the third block."""
    traces = []
    for base in bases:
        program(tracer := Tracer(base))
        traces.append(Trace(tracer.blocks, tracer.passes))

    def owner(address):
        return (OLDER, 64) if OLDER <= address < OLDER + 64 else None

    return Relocator(*traces, owner, trust), traces[0]


def linked(program, **options):
    return linker.link(*relocator(program, **options))


@functools.cache
def binary():
    kernel = jp.Kernel.from_source(SOURCE, "multiply")
    job = jp.Struct(x=X, y=X, z=jp.Out.like(X), factor=1.0, padding=0)
    text = jax.jit(lambda: kernel(job, grid=1, block=N)).lower()
    (call,) = [
        operation
        for operation in text.compiler_ir().body.operations[0].body.blocks[0].operations
        if operation.operation.name == "stablehlo.custom_call"
    ]
    return call.attributes["mhlo.backend_config"]["binary"].value_bytes


@pytest.fixture(scope="module")
def calls(simulated_driver):
    def make(program, *types, **options):
        return [
            PassCall("f", each, recording_of(each), kinds, lambda kinds=kinds: zeros(kinds))
            for each, kinds in zip(linked(program, **options), types, strict=True)
        ]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Replay, "platforms", ("cpu",))
        yield make


def zeros(kinds):
    return [jnp.zeros(kind.shape, kind.dtype) for kind in kinds]


def vectors(*sizes):
    return [jax.ShapeDtypeStruct((size,), np.float32) for size in sizes]


def recording_of(each, **changes):
    fields = {"capability": 90, "sm_count": 3, "binaries": [binary()], "alignment": 16} | changes
    return Recording(buffer_bytes=each.buffer_bytes, steps=each.steps, **fields)


def sixteenth_power(t):
    x = t.allocate(Kind.ARGUMENT)
    y = t.multiply(x, x)
    for _ in range(3):
        z = t.multiply(y, y)
        t.free(y)
        y = z
    t.end(y)


def test_a_result_takes_its_block_and_temporaries_share_the_scratch(calls):
    (each,) = linked(sixteenth_power)
    assert (len(each.steps), list(each.buffer_bytes)) == (4, [BYTES, BYTES, 1024])
    (call,) = calls(sixteenth_power, vectors(N))
    assert_array_equal(call({0: X / 4})[0][0], power(X / 4))


def power(x):
    for _ in range(4):
        x = x * x
    return x


def test_no_address_enters_a_recording(calls):
    digests = {
        recording_of(*linked(sixteenth_power, bases=bases)).digest
        for bases in [(0x7E00_3F7F_FC00, 0x7D11_0020_0200), (0x5A22_0000_0000, 0x5B33_0000_0000)]
    }
    assert len(digests) == 1


def test_a_batch_on_several_devices(calls):
    def product(t):
        t.end(t.multiply(t.allocate(Kind.ARGUMENT), t.allocate(Kind.ARGUMENT), 2.0))

    (call,) = calls(product, vectors(N))
    f = jax.jit(jax.vmap(jax.vmap(lambda x, y: call({0: x, 1: y})[0][0], (0, None)), (0, 0)))
    x, y = np.arange(8 * 3 * N, dtype=np.float32).reshape(8, 3, N), np.outer(X, X)
    devices = jax.devices("cpu")[:4]
    mesh = jax.make_mesh((4,), ("d",), (jax.sharding.AxisType.Auto,), devices=devices)
    sharded = jax.device_put((x, y), jax.NamedSharding(mesh, jax.P("d")))
    assert_array_equal(f(*sharded), 2 * x * y[:, None])
    assert "all-gather" not in f.lower(*sharded).compile().as_text()
    assert f(x[:0], y[:0]).shape == (0, 3, N)


def test_the_backward_pass_gets_what_was_saved_and_nothing_else(calls):
    def cube(t):
        x, cotangent = t.allocate(Kind.ARGUMENT), t.allocate(Kind.COTANGENT)
        t.free(t.multiply(x, x, 5.0))
        square = t.multiply(x, x)
        t.end(t.multiply(square, x))
        t.end(t.multiply(square, cotangent, 3.0))

    assert [(each.operands, each.made) for each in linked(cube)] == [([0], [3, 4]), ([1, 3], [5])]
    forward, backward = calls(cube, vectors(N), vectors(N))
    (y,), memory = forward({0: X})
    assert_array_equal(y, X**3)
    assert_array_equal(backward(memory | {1: -X})[0][0], -3 * X**3)


def test_fills_copies_parts_and_aliases(calls):
    def program(t):
        x, y = t.allocate(Kind.ARGUMENT), t.allocate()
        t.add(Fill(0, 1, BYTES), y)
        t.add(Fill(0x40E0_0000, 4, 4, rows=2, pitch=16), y)
        t.add(Fill(0x4000, 2, 2), y + 6)
        t.add(Copy(8, 2, 16, 8), y + 8, x)
        t.add(Fill(0, 1, 4, rows=2, pitch=8), x)
        t.end(y, (y + 8, 8), y, x, (0, 0))

    (call,) = calls(program, vectors(N, 2, N, N, 0))
    x = jnp.asarray(X)
    y = [7, 2, 1, 2, 7, 0, 3, 4]
    found = [result.tolist() for result in call({0: x})[0]]
    assert found == [y, [1, 2], y, [0, 2, 0, 4, 5, 6, 7, 8], []]
    assert_array_equal(x, X)


def places(program, **options):
    (step,) = relocator(program, **options)[0].steps(0)
    return [place for _, place in step.parameters[0].relocations], step.parameters[0].data


def test_pointers_beside_a_block_follow_it():
    def program(t):
        x = t.allocate(Kind.ARGUMENT)
        t.end(t.multiply(x - 8, x + BYTES))

    assert places(program)[0] == [Place(0, -8), Place(0, BYTES), Place(1, 0)]


def test_older_memory_becomes_a_constant_once_that_is_sure():
    def program(t):
        t.end(t.multiply(OLDER, OLDER + 16))

    found, data = places(program)
    assert found == [Place(1, 0), Place(0, 0)] and data[8:16] == struct.pack("<Q", OLDER + 16)
    assert places(program, trust=Trust.ALL)[0] == [Place(1, 0), Place(1, 16), Place(0, 0)]
    found, data = places(program, trust=Trust.NONE)
    assert found == [Place(0, 0)] and data[:16] == struct.pack("<QQ", OLDER, OLDER + 16)


def test_a_number_and_its_padding_may_spell_an_address_in_a_workspace():
    def program(t):
        t.blocks.append(Block(Kind.WORKSPACE, 0x7C00_FF00_0000, 32 << 20))
        t.end(t.multiply(t.allocate(Kind.ARGUMENT), 0x7C01_0000_0004))

    assert places(program)[0] == [Place(1, 0), Place(0, (16 << 20) + 4), Place(2, 0)]
    assert places(program, trust=Trust.NONE)[0] == [Place(1, 0), Place(2, 0)]


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lambda t: (t.add(Fill(0, 1, 4), OLDER), t.end()), "outlives the call"),
        (lambda t: (t.add(Copy(4), t.allocate(), 0x5555_0000_0000), t.end()), "no tensor's"),
        (lambda t: t.end(0x5555_0000_0000), "neither its own nor an argument"),
        (lambda t: (t.add(Fill(t.base >> 40, 1, 4), t.allocate()), t.end()), "other work"),
        (lambda t: t.end(t.allocate(size=t.base >> 40)), "other work"),
    ],
)
def test_what_cannot_be_accounted_for_is_refused(program, reason):
    with pytest.raises(RefusalError, match=reason):
        linked(program)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 5000), st.integers(0, 9), st.integers(0, 9)), max_size=12))
def test_blocks_that_live_together_never_overlap(rows):
    blocks = [Block(Kind.TEMPORARY, 0, size) for size, _, _ in rows]
    lifetimes = {i: (min(a, b), max(a, b)) for i, (_, a, b) in enumerate(rows)}
    offsets, total = linker._pack(lifetimes, blocks)
    for time in range(10):
        spans = sorted(
            (offsets[i], offsets[i] + blocks[i].size)
            for i, (first, last) in lifetimes.items()
            if first <= time <= last
        )
        edges = [edge for span in spans for edge in span] + [total]
        assert edges == sorted(edges) and all(start % 512 == 0 for start, _ in spans)


def test_a_block_lives_until_it_is_freed_though_no_later_step_names_it():
    def program(t):
        x = t.allocate(Kind.ARGUMENT)
        t.multiply(x, x)
        t.multiply(x, x)
        t.end()

    assert linked(program)[0].buffer_bytes[-1] == 1024


def run_raw(encoded, code=None, size=BYTES):
    results = [jax.ShapeDtypeStruct((n,), np.uint8) for n in (size, 1024)]
    binaries = {} if code == b"" else {"binary0": code or binary()}
    call = jax.ffi.ffi_call(TARGET, results)
    return jax.block_until_ready(call(X, name="f", recording=encoded, **binaries))


def encoded(**changes):
    (each,) = linked(sixteenth_power)
    return recording_of(each, **changes).encode([Use(0), Use(1), Use(3)], range(3))


def test_a_program_that_does_not_fit_is_an_error(calls):
    whole, altered = encoded(), bytearray(encoded())
    altered[-20] ^= 1
    assert_array_equal(run_raw(whole)[0].view(np.float32), power(X))
    for arguments, message in [
        ([bytes(altered)], "recording is cut or altered"),
        ([whole[:8] + struct.pack("<q", 2) + whole[16:]], "version 2.*pip install -U jaxplug"),
        ([encoded(sm_count=132)], "with 132 multiprocessors.*export it again"),
        ([encoded(capability=80)], "recorded on an sm_80"),
        ([encoded(alignment=1 << 40)], "not aligned"),
        ([encoded(binaries=[b"another"])], "binary is cut or altered"),
        ([encoded(binaries=[b"another"]), b""], "no attribute binary0"),
        ([whole, None, 16], "needs 32 bytes of buffer 1, which has 16"),
    ]:
        with pytest.raises(Exception, match=f"jaxplug: f: .*{message}"):
            run_raw(*arguments)


def test_a_forged_fill_or_copy_stays_inside_its_buffers(calls):
    def program(t):
        x, y = t.allocate(Kind.ARGUMENT), t.allocate()
        t.add(Fill(1, 2, 8, rows=2, pitch=24), y)
        t.add(Copy(8, 2, 24, 24), y, x)
        t.end(y)

    (each,) = linked(program)
    whole = recording_of(each).encode([Use(0), Use(1), Use(3)], range(3))
    refused = 0
    for at in range(48, len(whole), 8):
        for value in -1, 1 << 47:
            body = whole[48:at] + struct.pack("<q", value) + whole[at + 8 :]
            try:
                run_raw(whole[:16] + hashlib.sha256(body).digest() + body)
            except Exception as error:
                refused += "jaxplug: f: " in str(error)
    # All but the binary's digest, which no step needs here, and the value to fill with.
    assert refused == 2 * (len(whole) - 48) // 8 - 2 * 4 - 1
