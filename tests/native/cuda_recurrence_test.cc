// The GPU recurrence's plans.
#include <doctest/doctest.h>

#include <vector>

#include "xla_plugin/ops/recurrence/cuda/pipeline_plan.h"
#include "xla_plugin/ops/recurrence/cuda/plan.h"
#include "xla_plugin/ops/recurrence/decode.h"

namespace jaxplug::recurrence {
namespace {

using enum DType;
using enum Schedule;

constexpr int kH100 = 132, kH100SharedBytes = 227 << 10;

// Time is the middle axis.
Problem problem_of(std::vector<int64_t> shape, DType dtype = kF32) {
  const int64_t empty[3] = {};
  const Array x{dtype, shape}, none{dtype, empty};
  return make_forward(x, x, none, x, {1, 1, false});
}

Plan plan_for(std::vector<int64_t> shape, int64_t scratch_bytes) {
  return choose_plan(problem_of(shape), kH100, {nullptr, scratch_bytes});
}

TEST_CASE("blocks share a sequence only when sequences are few and scratch allows") {
  CHECK(plan_for({8, 4096, 1536}, INT64_MAX).params.schedule != kChained);
  CHECK(plan_for({12288, 4096, 1}, INT64_MAX).params.schedule != kChained);
  const Plan shared = plan_for({1, 1 << 26, 1}, INT64_MAX);
  CHECK(shared.params.schedule == kChained);
  CHECK(plan_for({1, 1 << 26, 1}, shared.scratch_bytes - 1).scratch_bytes == 0);
}

TEST_CASE("contiguous sequences of any length move in vectors") {
  for (int64_t length : {1, 7, 101, 4097}) {
    const ScanParams params = plan_for({1000, length, 1}, 0).params;
    CHECK((params.has_vectors && params.a_has_vectors));
  }
}

TEST_CASE("a length just past a power of two gets one tile with no empty warp") {
  for (DType dtype : {kBF16, kF32}) {
    const Plan plan = choose_plan(problem_of({12288, 4097, 1}, dtype), kH100, {});
    CHECK(plan.params.tiles == 1);
    CHECK(plan.threads == 160);
  }
}

TEST_CASE("the pipeline takes many strided sequences and fits in shared memory") {
  CHECK(plan_pipeline(problem_of({8, 4096, 1537}, kBF16), kH100, kH100SharedBytes));
  CHECK(!plan_pipeline(problem_of({1, 4096, 1536}), kH100, kH100SharedBytes));
  CHECK(!plan_pipeline(problem_of({4096, 4096, 3}), kH100, kH100SharedBytes));
  CHECK(!plan_pipeline(problem_of({8, 4096, 1536}, kC64), kH100, kH100SharedBytes));
  CHECK(plan_pipeline(problem_of({8, 4096, 1536}, kBF16), kH100, 64 << 10).value().shared_memory <=
        64 << 10);
  CHECK(!plan_pipeline(problem_of({8, 4096, 1536}), kH100, 64 << 10));
}

TEST_CASE("the shapes of the simulator's tests get the schedules that they are for") {
  constexpr int kSimulated = 3;
  const auto check = [&](Problem problem, Schedule schedule, int log_width) {
    CAPTURE(problem.length);
    const ScanParams params = choose_plan(problem, kSimulated, {nullptr, INT64_MAX}).params;
    CHECK(!plan_pipeline(problem, kSimulated, kH100SharedBytes));
    CHECK(params.schedule == schedule);
    CHECK(params.log_width == log_width);
  };
  check(problem_of({2, 1200, 3}), kPredicted, 2);
  check(problem_of({5, 1101, 1}, kBF16), kPredicted, 3);
  check(problem_of({13, 1001, 1}), kPredicted, 2);
  check(problem_of({1, 17000, 1}), kChained, 0);
  check(problem_of({3, 16403, 1}), kChained, 0);
  check(problem_of({2, 4101, 1}, kC128), kChained, 0);
  check(problem_of({1, 4200, 3}), kChained, 2);
  check(problem_of({1, 1100, 13}), kChained, 4);
  check(problem_of({1, 1536, 32}, kBF16), kChained, 5);
  check(problem_of({1, 300, 100}), kRelayed, 5);
  check(problem_of({70, 63, 1}, kC64), kRelayed, 6);
  check(problem_of({130, 45, 1}), kRelayed, 7);
  check(problem_of({300, 9, 1}, kF16), kRelayed, 8);
  CHECK(!plan_pipeline(problem_of({3, 273, 61}), kSimulated, kH100SharedBytes).value().is_wide);
  CHECK(plan_pipeline(problem_of({1, 520, 384}, kBF16), kSimulated, kH100SharedBytes)
            .value()
            .is_wide);
  CHECK(plan_for({8, 4096, 1}, 0).threads == kScanThreads);
  CHECK(choose_plan(problem_of({40, 1061, 1}), kSimulated, {}).threads < kScanThreads);
}

}  // namespace
}  // namespace jaxplug::recurrence
