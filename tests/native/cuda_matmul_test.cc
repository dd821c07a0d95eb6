// The matrix products' planner and checks. tests/ops/matmul/test_simulated.py runs their kernels.
#include <doctest/doctest.h>

#include <cmath>
#include <random>

#include "tests/native/recording_driver.h"
#include "xla_plugin/core/error.h"
#include "xla_plugin/cuda/stream.h"
#include "xla_plugin/ops/matmul/cuda/plan.h"
#include "xla_plugin/ops/matmul/cuda/run.h"
#include "xla_plugin/ops/matmul/decode.h"

namespace jaxplug::matmul {
namespace {

using enum DType;

// An array with no data, which the checks never read.
struct Described {
  std::vector<int64_t> shape;
  DType type = kBF16;

  Array array(std::string_view name = "an array") const { return {type, shape, nullptr, name}; }
};

TEST_CASE("a split sum fits its scratch and has no empty part") {
  for (int64_t scratch : {0, 200'000, 1 << 24}) {
    for (int64_t k : {8, 520, 4100, 1 << 20}) {
      Problem problem{.m = 72, .n = 256, .k = k, .scratch_bytes = scratch};
      // The single-tile kernel, which needs no scratch for this, takes no FP8 A.
      problem.type = kE4M3;
      problem.b.transposed = true;
      problem.scaling = Scaling{kE4M3, kE4M3};
      const int64_t splits = choose_tiling(problem, 132).splits,
                    steps = ceil_div<int64_t>(k, kScaledTileK);
      CHECK((splits == 1 || splits * 72 * 256 * 4 <= scratch));
      CHECK((splits - 1) * ceil_div(steps, splits) < steps);
      CHECK((splits > 1 || scratch == 0 || k < 4100));
    }
  }
}

TEST_CASE("every single tile is one that the kernel and its launch can take") {
  std::mt19937 random(0);
  const auto draw = [&](double bits) {
    return 8 * static_cast<int64_t>(std::exp2(std::uniform_real_distribution(0.0, bits)(random)));
  };
  int seen = 0;
  for (int run = 0; run < 2000; ++run) {
    Problem p{.batch = run % 3 ? 1 : draw(8) / 8, .m = draw(9), .n = draw(12), .k = draw(12)};
    const bool widens = run % 5 == 0;
    p.a.transposed = !widens && random() % 2;
    p.b.transposed = widens || random() % 2;
    if (widens) p.scaling = Scaling{kBF16, kE4M3};
    const int sm_count = run % 2 ? 132 : 16;
    const Tiling t = choose_tiling(p, sm_count);
    CHECK((t.single_tile || !widens));
    if (!t.single_tile) continue;
    ++seen;
    CHECK(t.tile_m % single_tile_row_unit(p.a.transposed) == 0);
    CHECK(t.tile_m <= (widens ? kMaxWideningRows : kMaxSingleTileRows));
    CHECK((t.splits == 1 || t.cluster_size() == 1));
    CHECK(t.splits * t.cluster_size() <= 8);
    // Only small tiles fit twice in a multiprocessor.
    CHECK((fits_one_wave(p, t, sm_count) || (t.tile_m <= 64 && t.tile_n == 64)));
  }
  CHECK(seen > 500);
}

TEST_CASE("no result has rows that a TMA store would run past") {
  const doctest::Contains refusal("the last axis of the result must be a multiple of 8");
  for (DType type : {kBF16, kF32}) {
    for (int64_t n : {1, 2, 7, 9, 50, 63}) {
      // Transposed, B has whole rows whatever n is.
      const Described a{{8, 8}}, b{{n, 8}}, grouped_b{{1, n, 8}}, rows{{8, n}, type},
          sums{{1, 8, n}, type};
      const Described sizes{{1}, kS32}, offset{{}, kS32};
      const Array result = rows.array("the result"), gradient = sums.array("the result");
      const DenseCall dense{.a = a.array(), .b = b.array(), .result = result, .transpose_b = true};
      CHECK_THROWS_WITH_AS(decode_dense(dense), refusal, Error);
      GroupedCall call{a.array(), grouped_b.array(), sizes.array(), offset.array(), result};
      CHECK_THROWS_WITH_AS(decode_grouped(call, true), refusal, Error);
      call.rhs = a.array();
      call.result = gradient;
      CHECK_THROWS_WITH_AS(decode_grouped_gradient(call), refusal, Error);
    }
  }
}

TEST_CASE("other gpus are refused") {
  testing::install_recording_driver();
  const cuda::Stream ampere(testing::make_context(80));
  CHECK_THROWS_WITH_AS(run(ampere, cuda::Stage::kInitialize, {.m = 8, .n = 8, .k = 8}),
                       doctest::Contains("this GPU is sm_80"), Error);
}

}  // namespace
}  // namespace jaxplug::matmul
