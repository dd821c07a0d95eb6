// The launcher against the recording driver.
#include <cstdlib>
#include <cstring>
#include <random>
#include <set>

#include "tests/native/recording_driver.h"
#include "tests/native/two_contexts.h"
#include "xla_plugin/cuda/launch/binary.h"

namespace {
thread_local int64_t allocations = 0;
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
[[gnu::noinline]] void* operator new(size_t bytes) { return ++allocations, std::malloc(bytes); }
[[gnu::noinline]] void operator delete(void* pointer) noexcept { std::free(pointer); }
[[gnu::noinline]] void operator delete(void* pointer, size_t) noexcept { std::free(pointer); }
#endif

namespace jaxplug::testing {
namespace {

template <class T>
T parameter(void** parameters, int index) {
  T value;
  std::memcpy(&value, parameters[index], sizeof value);
  return value;
}

// A call of the plan that uses every part of the format.
struct FullCall {
  static constexpr int kBatch = 3, kWidth = 16;
  static inline float weights[4];
  static inline bool runs_kernel = true;

  // Reads the first value through each tensor map, and the constant.
  static void kernel(const CUlaunchConfig& config, void** parameters) {
    if (!runs_kernel) return;
    auto* y = parameter<float*>(parameters, 2);
    y[0] = *static_cast<float*>(parameter<FakeTensorMap>(parameters, 0).address);
    y[1] = *static_cast<float*>(parameter<FakeTensorMap*>(parameters, 1)->address);
    y[2] = weights[1];
    y[3] = parameter<int>(parameters, 3);
    y[4] = config.gridDimX;
  }

  FullCall() {
    install_recording_driver();
    define_module("full",
                  {{{"full", {{128, 8, 8, 4}, kernel}}}, {{"weights", {weights, sizeof weights}}}});
    for (size_t i = 0; i < x.size(); ++i) x[i] = i;
  }

  void run(CUstream stream, const std::string& plan) {
    auto bytes = [](auto& values) { return reinterpret_cast<std::byte*>(values.data()); };
    DeviceBuffer buffers[] = {{bytes(x), shape, 4, false},
                              {bytes(y), shape, 4, true},
                              {bytes(scratch), scratch_shape, 1, true}};
    cuda::prepare_launch(cuda::Stream(stream), plan, binary);
    cuda::launch(cuda::Stream(stream), plan, binary, buffers);
  }
  void run(CUstream stream) { run(stream, plan); }

  std::string binary = binary_of({image(0, 80, 0, "full")});
  std::string plan = sealed(full_plan_body(binary));
  std::vector<int64_t> shape{kBatch, kWidth}, scratch_shape{kBatch, 256};
  std::vector<float> x = std::vector<float>(kBatch * kWidth), y = std::vector<float>(x.size(), -1);
  std::vector<char> scratch = std::vector<char>(kBatch * 256);
};

TEST_CASE("sha256 matches the standards examples") {
  CHECK(sha256("abc").starts_with("\xba\x78\x16\xbf\x8f\x01\xcf\xea"));
  CHECK(sha256(std::string(1000000, 'a')).ends_with("\x04\x6d\x39\xcc\xc7\x11\x2c\xd0"));
}

TEST_CASE("a binary loads once in each context") {
  install_recording_driver();
  auto count = [](const CUlaunchConfig&, void** parameters) { ++*parameter<int*>(parameters, 0); };
  define_module("count", {{{"count", {{8}, count}}}, {}});
  int counters[kThreads] = {};
  expect_one_load_in_each_context({make_context(90), make_context(80)}, {counters, counters},
                                  binary_of({image(0, 80, 0, "count")}));
  for (int counted : counters) CHECK_MESSAGE(counted == kLaunches / kThreads, counted);
}

TEST_CASE("each example gets its own tensor maps and constants") {
  FullCall call;
  call.run(make_context());
  for (int example = 0; example < call.kBatch; ++example) {
    float first = example * call.kWidth;
    std::vector<float> expected{first, first, first + 1, call.kWidth,
                                kFakeSmCount * kFakeBlocksPerSm};
    expected.resize(call.kWidth);
    CHECK_MESSAGE(std::equal(expected.begin(), expected.end(), &call.y[example * call.kWidth]),
                  example);
  }
}

TEST_CASE("a repeated launch does not allocate synchronise or query") {
  FullCall call;
  CUstream stream = make_context();
  call.run(stream);
  int64_t before = allocations;
  call.run(stream);
  CHECK_MESSAGE(allocations == before, (allocations - before), " allocations");

  reset_recorded_calls();
  call.run(stream);
  std::set<std::string> allowed{
      "cuStreamGetCtx",    "cuCtxGetCurrent",        "cuCtxGetId",
      "cuCtxPushCurrent",  "cuCtxPopCurrent",        "cuStreamIsCapturing",
      "cuStreamWaitEvent", "cuEventRecord",          "cuMemsetD8Async",
      "cuMemcpyDtoDAsync", "cuTensorMapEncodeTiled", "cuLaunchKernelEx"};
  for (const auto& [function, count] : recorded_calls())
    CHECK_MESSAGE(allowed.contains(function), function);
}

TEST_CASE("every driver failure is an error and the next launch works") {
  FullCall call;
  reset_recorded_calls();
  call.run(make_context());
  std::map<std::string, int> used = recorded_calls();
  used.erase("cuCtxPopCurrent");  // a destructor has nobody to tell
  CHECK_MESSAGE(used.size() >= 20, used.size());
  for (const auto& [function, count] : used) {
    CUstream stream = make_context();
    fail_next(function, CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_THROWS_WITH_AS(call.run(stream), doctest::Contains("CUDA_ERROR_FAKE"), Error);
    call.y[3] = 0;
    call.run(stream);
    CHECK_MESSAGE(call.y[3] == call.kWidth, function);
  }
}

TEST_CASE("a launch that fails after setting constants still marks their release") {
  FullCall call;
  CUstream stream = make_context();
  for (const char* function : {"cuTensorMapEncodeTiled", "cuLaunchKernelEx"}) {
    reset_recorded_calls();
    fail_next(function, CUDA_ERROR_INVALID_VALUE);
    CHECK_THROWS_AS(call.run(stream), Error);
    CHECK(recorded_calls()["cuMemcpyDtoDAsync"] == 1);
    CHECK(recorded_calls()["cuEventRecord"] == 1);
  }
}

TEST_CASE("the best image for the gpu is chosen") {
  std::string binary =
      binary_of({image(1, 80, 0, "sm_80"), image(1, 90, 2, "sm_90a"), image(1, 90, 0, "sm_90"),
                 image(1, 100, 1, "sm_100f"), image(0, 90, 0, "compute_90")});
  auto choice = [&](int gpu) { return cuda::select_image(binary, sha256(binary), gpu); };
  CHECK(choice(80) == "sm_80");
  CHECK(choice(89) == "sm_80");
  CHECK(choice(90) == "sm_90a");
  CHECK(choice(103) == "sm_100f");
  CHECK(choice(120) == "compute_90");
  CHECK_THROWS_WITH_AS(
      choice(75),
      doctest::Contains(
          "holds code for sm_80, sm_90a, sm_90, sm_100f, compute_90, and this GPU is sm_75"),
      Error);
}

TEST_CASE("any cut or altered plan or binary is refused") {
  FullCall call;
  CUstream stream = make_context();
  const std::string plan = call.plan, binary = call.binary;
  for (auto [text, whole] : {std::pair(&call.binary, binary), std::pair(&call.plan, plan)}) {
    for (size_t i = 0; i < whole.size(); ++i) {
      *text = whole.substr(0, i);
      CHECK_THROWS_WITH_AS(call.run(stream), doctest::Contains("cut or altered"), Error);
      (*text = whole)[i] ^= 1;
      bool in_version = text == &call.plan && i > 8 && i < 16;
      CHECK_THROWS_WITH_AS(call.run(stream),
                           doctest::Contains(in_version ? "newer release" : "cut or altered"),
                           Error);
    }
    *text = whole;
  }
  CHECK_THROWS_WITH_AS(call.run(stream, sealed("", 2)),
                       doctest::Contains("has version 2, and this jaxplug reads up to version 1"),
                       Error);
}

TEST_CASE("buffers that do not match the plan are refused") {
  CUstream stream = make_context();
  auto with = [&](std::vector<int64_t> shape, std::vector<int64_t> scratch_shape) {
    FullCall call;
    call.shape = shape;
    call.scratch_shape = scratch_shape;
    call.run(stream);
  };
  CHECK_THROWS_WITH_AS(with({3, 16}, {3, 255}),
                       doctest::Contains("needs 128 bytes at offset 128 of buffer 2"), Error);
  CHECK_THROWS_WITH_AS(with({3, 16}, {2, 256}), doctest::Contains("has size 2 on batch axis 0"),
                       Error);
  CHECK_THROWS_WITH_AS(with({3, 2}, {3, 256}),
                       doctest::Contains("needs 16 bytes at offset 0 of buffer 0"), Error);
  CHECK_THROWS_WITH_AS(with({3}, {3, 256}), doctest::Contains("reads axis 0 of buffer 0"), Error);
  CHECK_THROWS_WITH_AS(with({}, {3, 256}), doctest::Contains("lacks the plan's 1 batch axes"),
                       Error);
}

// Plans with a valid digest and random contents: under the sanitizers, none may stray.
TEST_CASE("fuzzed plans run or are refused") {
  FullCall call;
  call.runs_kernel = false;
  CUstream stream = make_context();
  const std::string body = full_plan_body(call.binary);
  const int64_t kEdges[] = {-1, 0,  1,   2,   3,       5,         7,        8,
                            9,  64, 127, 129, 1 << 20, INT64_MAX, INT64_MIN};
  const char* asked = std::getenv("JAXPLUG_FUZZ_RUNS");
  std::mt19937_64 random(1);
  int accepted = 0, runs = asked ? std::atoi(asked) : 20000;
  for (int run = 0; run < runs; ++run) {
    std::string mutated = body;
    for (int edits = 1 + random() % 3; edits > 0; --edits) {
      size_t at = random() % (body.size() / 4 - 1) * 4;
      mutated.replace(at, 8, integers({kEdges[random() % std::size(kEdges)]}));
    }
    try {
      call.run(stream, sealed(mutated));
      ++accepted;
    } catch (const Error&) {
    }
  }
  call.runs_kernel = true;
  CHECK_MESSAGE((accepted > runs / 100 && accepted < runs), accepted);
}

}  // namespace
}  // namespace jaxplug::testing
