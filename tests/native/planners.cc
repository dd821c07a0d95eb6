// The operations' CUDA planners, for a GPU that is only described. tests/ops/test_scratch.py asks
// them whether the scratch that Python requests is enough.
#include <string>

#include "xla_plugin/core/error.h"
#include "xla_plugin/ops/convolve/cuda/plan.h"
#include "xla_plugin/ops/convolve/cuda/real_plan.h"
#include "xla_plugin/ops/fft/cuda/fftn_plan.h"
#include "xla_plugin/ops/fft/cuda/plan.h"
#include "xla_plugin/ops/matmul/cuda/plan.h"
#include "xla_plugin/ops/matmul/decode.h"
#include "xla_plugin/ops/recurrence/cuda/plan.h"
#include "xla_plugin/ops/recurrence/decode.h"

#define EXPORTED extern "C" [[gnu::visibility("default")]]

namespace jaxplug::testing {

struct Gpu {
  int64_t shared_memory, sm_count, has_clusters;
};

struct Described {
  int64_t dtype, rank, shape[4];

  operator Array() const { return {static_cast<DType>(dtype), {shape, static_cast<size_t>(rank)}}; }
};

namespace {

alignas(256) char first[256], second[256], work[256];  // Only addresses.

struct IdleRunner : gpu_fft::Runner {
  explicit IdleRunner(const Gpu& gpu) : Runner(gpu.shared_memory, gpu.sm_count, gpu.has_clusters) {}

  const void* table(const gpu_fft::TableKey&) override { return nullptr; }
  void zero(void*, size_t) override {}
  void launch(const gpu_fft::Launch& launch, const gpu_fft::Pass&) override {
    require(launch.shared_memory <= shared_memory, "a launch needs too much shared memory");
  }
  void launch_planes(const gpu_fft::PlaneLaunch& launch, const gpu_fft::PlanePass&) override {
    require(launch.shared_memory <= shared_memory, "a launch needs too much shared memory");
    require(launch.cluster == 1 || has_clusters, "a launch needs clusters");
  }
};

// Null, or the message of what `plan` throws.
template <class Plan>
const char* refusal(const Gpu& gpu, Plan plan) {
  static std::string message;
  try {
    IdleRunner runner(gpu);
    plan(runner);
    return nullptr;
  } catch (const Error& error) {
    return (message = error.what()).c_str();
  }
}

}  // namespace

EXPORTED const char* fft_refusal(const Gpu& gpu, const Described& x, const Described& y, int64_t n,
                                 int64_t in_place, int64_t scratch) {
  return refusal(gpu, [&](IdleRunner& runner) {
    run_fft(runner, make_fft_problem(x, y, 1, n, false, "1"), first, in_place ? first : second,
            {work, scratch});
  });
}

// Along all axes but the first. The signal's shape gives the lengths.
EXPORTED const char* fftn_refusal(const Gpu& gpu, const Described& x, const Described& y,
                                  int64_t in_place, int64_t scratch) {
  return refusal(gpu, [&](IdleRunner& runner) {
    const Array signal = is_complex(Array(y).dtype) ? x : y;
    run_fftn(runner, make_fftn_problem(x, y, 1, signal.shape.subspan(1), true, "1/n"), first,
             in_place ? first : second, {work, scratch});
  });
}

EXPORTED const char* convolve_refusal(const Gpu& gpu, const Described& x, const Described& k,
                                      const Described& y, int64_t start, int64_t correlate,
                                      int64_t scratch) {
  return refusal(gpu, [&](IdleRunner& runner) {
    run_convolve(runner, make_convolve_problem(x, k, y, start, correlate), first, first, second,
                 {work, scratch});
  });
}

// The end of what the plan of a full convolution uses of the scratch, or -1 if there is no plan.
EXPORTED int64_t real_convolve_scratch(const Gpu& gpu, const Described& x, const Described& k,
                                       const Described& y, int64_t is_backward, int64_t offered) {
  using namespace convolution;
  const Storage storage{1, "0,1,2"};
  const RealProblem problem = is_backward ? make_backward(y, x, k, x, k, 0, storage)
                                          : make_forward(x, k, y, 0, false, storage);
  const cuda::Device device{gpu.has_clusters ? 90 : 80, static_cast<int>(gpu.sm_count),
                            static_cast<int>(gpu.shared_memory)};
  const auto plan = plan_real(problem, device, offered, true);
  if (!plan) return -1;
  const int64_t spectra = int64_t{8} * plan->length.points() * plan->filters.count;
  int64_t end = plan->kernel == RowKernel::kPanels ? spectra : 0;
  for (const Role role : kAllRoles) {
    const Use& use = plan->uses[role];
    const int64_t rows = role == kFilter || role == kSum ? 1 : plan->chunk_examples;
    end = std::max(end, use.scratch_offset + use.row_bytes() * plan->chunk_filters * rows);
  }
  const int64_t terms = plan->uses[kSum].row_bytes() * plan->chunk_filters * plan->slices;
  return plan->terms_offset ? std::max(end, *plan->terms_offset + terms) : end;
}

// The others work with any scratch. These say how much the fastest plan uses of what is offered.
EXPORTED int64_t recurrence_scratch(const Gpu& gpu, const Described& x, int64_t offered) {
  const auto problem =
      recurrence::make_forward(x, x, Described{x.dtype, x.rank, {}}, x, {1, 1, false});
  return choose_plan(problem, gpu.sm_count, {work, offered}).scratch_bytes;
}

EXPORTED int64_t matmul_scratch(const Gpu& gpu, const Described& a, const Described& b,
                                const Described& result, int64_t offered) {
  const auto p =
      matmul::decode_dense({.a = a, .b = b, .result = result, .scratch = {work, offered}});
  const auto tiling = choose_tiling(p, gpu.sm_count);
  const int64_t splits = tiling.single_tile ? 1 : tiling.splits;
  return splits == 1 ? 0 : splits * p.batch * p.m * p.n * sizeof(float);
}

EXPORTED int64_t least_grouped_scratch() { return matmul::kMinGroupedScratch; }

EXPORTED int64_t grouped_scratch(const Gpu& gpu) {
  return gpu.sm_count * matmul::kPatchesPerBlock * 128;
}

}  // namespace jaxplug::testing
