// What the GPU's FFT and convolution ask of the driver in each of XLA's stages.
#include <doctest/doctest.h>

#include <thread>

#include "tests/native/recording_driver.h"
#include "xla_plugin/cuda/stream.h"
#include "xla_plugin/ops/convolve/cuda/run.h"
#include "xla_plugin/ops/fft/cuda/run.h"
#include "xla_plugin/ops/fft/kernels/pass.h"
#include "xla_plugin/ops/fft/kernels/unrolled.h"

namespace jaxplug::testing {
namespace {

using enum cuda::Stage;

// No kernel runs, so these are only addresses.
alignas(256) char x[256], y[256], work[256];

CUstream make_fft_context(int capability = 90) {
  install_recording_driver();
  const FakeKernel idle{{sizeof(gpu_fft::Pass)}, [](auto&&...) {}};
  for (const char* name : {"fft_single", "fft_single_wide", "fft_double", "convolve_double"}) {
    define_module(name, {{{name, idle}}, {}});
  }
  const FakeKernel planes{{sizeof(gpu_fft::PlanePass)}, [](auto&&...) {}};
  for (const char* name : {"fft_plane", "fft_plane_wide", "fft_plane_double", "fft_plane_sm90a",
                           "fft_plane_wide_sm90a", "fft_plane_double_sm90a"}) {
    define_module(name, {{{name, planes}}, {}});
  }
  FakeModule unrolled;
#define ADD_KERNEL(name, ...) unrolled.kernels[#name] = planes;
  JAXPLUG_UNROLLED_PLANES(ADD_KERNEL)
  define_module("fft_unrolled_sm90a", unrolled);
  return make_context(capability);
}

// Scaled, so that cuFFT is never asked.
void transform(CUstream stream, cuda::Stage stage, int64_t n) {
  const FftProblem problem{FftKind::kComplexToComplex, DType::kF64, false, 0.5, 1, 1, n, n, n};
  gpu_fft::fft(cuda::Stream(stream), stage, problem, x, y, {work, 1 << 24});
}

// Their tables exceed the budget. Lengths with a large prime factor have the most.
void many_transforms(CUstream stream, cuda::Stage stage) {
  for (int64_t n = 2000; n < 2600; ++n) transform(stream, stage, n);
}

void check_only_launches(const std::function<void()>& execute) {
  reset_recorded_calls();
  execute();
  auto calls = recorded_calls();
  CHECK(calls["cuLaunchKernelEx"] > 0);
  for (const std::string function : {"cuMemAlloc", "cuMemFree", "cuStreamSynchronize",
                                     "cuEventSynchronize", "cuModuleLoadDataEx"}) {
    CHECK_MESSAGE(calls[function] == 0, function);
  }
}

TEST_CASE("what is initialized stays until it has run, and is loaded again after an eviction") {
  const CUstream stream = make_fft_context();
  const ConvolveProblem convolution{DType::kF64, false, false, 900, 900, 900, 0, 1, 1, {}};
  const auto small_program = [&](cuda::Stage stage) {
    transform(stream, stage, 1009);
    gpu_fft::convolve(cuda::Stream(stream), stage, convolution, x, x, y, {work, 1 << 24});
  };
  small_program(kInitialize);
  check_only_launches([&] { small_program(kExecute); });

  many_transforms(stream, kInitialize);
  check_only_launches([&] { many_transforms(stream, kExecute); });

  reset_recorded_calls();
  transform(stream, kInitialize, 1013);
  REQUIRE(recorded_calls()["cuMemFree"] > 0);

  reset_recorded_calls();
  small_program(kInitialize);
  CHECK(recorded_calls()["cuMemAlloc"] > 0);
  std::jthread(many_transforms, stream, kInitialize).join();
  std::jthread(transform, stream, kInitialize, 1019).join();
  check_only_launches([&] { small_program(kExecute); });
}

TEST_CASE("a transform that is initialized without addresses may run in place") {
  const cuda::Stream stream(make_fft_context(89));
  const FftProblem columns{
      FftKind::kComplexToComplex, DType::kF32, false, 1, 1, 16, 4096, 4096, 4096};
  gpu_fft::fft(stream, kInitialize, columns, nullptr, nullptr, {});
  check_only_launches([&] {
    gpu_fft::fft(stream, kExecute, columns, x, y, {});
    gpu_fft::fft(stream, kExecute, columns, y, y, {});
  });
}

TEST_CASE("several axes that are initialized without addresses only launch") {
  using enum FftKind;
  for (FftKind kind : {kComplexToComplex, kRealToComplex, kComplexToReal}) {
    const cuda::Stream stream(make_fft_context(89));
    const FftnProblem problem{kind, DType::kF32, true, 0.5, 2, 1, {4096, 3 * 17, 360}};
    gpu_fft::fftn(stream, kInitialize, problem, nullptr, nullptr, {nullptr, 1 << 30});
    check_only_launches([&] {
      gpu_fft::fftn(stream, kExecute, problem, x, y, {work, 1 << 30});
      if (kind == kComplexToComplex) gpu_fft::fftn(stream, kExecute, problem, y, y, {});
    });
  }
}

}  // namespace
}  // namespace jaxplug::testing
