#include "xla_plugin/ops/dct/cuda/run.h"

#include <cmath>
#include <numbers>

#include "embedded_kernels.h"
#include "xla_plugin/ops/dct/kernels/params.h"
#include "xla_plugin/ops/fft/cuda/line_launch.h"

namespace jaxplug::gpu_fft {
namespace {

bool is_aligned(const void* data) { return reinterpret_cast<uintptr_t>(data) % 16 == 0; }

// In blocks. Prefetching pays on Hopper, where it was measured, for whole rows and cache lines.
int prefetch_distance(const Runner& runner, const DctPass& pass, int tile_lines) {
  constexpr int64_t kBytesAhead = 7 << 20, kCacheLine = 128;
  const int64_t row_bytes = tile_lines * size_of(pass.precision);
  const bool suits = pass.inner == 1 || (pass.inner % tile_lines == 0 && row_bytes <= kCacheLine);
  if (!runner.has_clusters || pass.input_length != pass.n || !suits) return 0;
  return ceil_div(kBytesAhead, row_bytes * pass.n);
}

void run_pass(DeviceRunner& runner, const DctPass& pass, const void* x, void* y, bool backwards) {
  const int64_t points = pass.type == 1 ? pass.period() / 2 : packed_points(pass.n);
  check_fused_length(points, pass.precision);
  const int64_t lines = pass.outer * pass.inner;
  if (lines == 0) return;
  const int n = pass.n;
  const auto has_vectors = [&](const void* data, int64_t length) {
    return pass.type != 1 && n % 4 == 0 && length == n && is_aligned(data);
  };
  const bool is_whole = has_vectors(x, pass.input_length) && has_vectors(y, n);
  const bool has_columns = is_whole && pass.inner % kGroupLines == 0;
  FixedUse use = FixedUse::kNone;
  if (pass.type != 4 && is_whole && pass.inner == 1) use = FixedUse::kCosineRows;
  if (pass.type != 4 && has_columns) use = FixedUse::kCosineColumns;
  const LineTiling tiling = choose_line_tiling(runner, {.precision = pass.precision,
                                                        .points = static_cast<int>(points),
                                                        .count = lines,
                                                        .adjacent = pass.inner,
                                                        .use = use});
  const int tile_lines = tiling.layout.tile.lines.value;

  const auto buffer = [&](const void* data, int64_t length, bool holds_samples) {
    const bool is_mirrored = pass.sine && pass.type != 1;
    return DctBuffer{.data = const_cast<void*>(data),
                     .length = length,
                     .stored = static_cast<int>(std::min(length, pass.n)),
                     .reversed = is_mirrored && !holds_samples,
                     .alternating = is_mirrored && holds_samples,
                     .aligned_rows = pass.inner == 1 && has_vectors(data, length)};
  };
  const auto ramp = [&](int size, int period) {
    return runner.table({TableKey::kRamp, pass.precision, size, period});
  };
  const double eighth = -std::numbers::pi / (4 * n);
  const DctParams params{
      .layout = tiling.layout,
      .x = buffer(x, pass.input_length, pass.type == 2),
      .y = buffer(y, n, pass.type != 2),
      .lines = lines,
      .inner = pass.inner,
      .aligned_columns = has_columns && tile_lines >= kGroupLines,
      .backwards = backwards,
      .blocks_ahead = prefetch_distance(runner, pass, tile_lines),
      .sine = pass.sine,
      .type = pass.type,
      .n = n,
      .scale = pass.scale,
      .end_weight = pass.end_weight,
      .end_scale = pass.scale / pass.end_weight,
      .eighth = {std::cos(eighth), std::sin(eighth)},
      .ramp = pass.type == 4 ? ramp(points, 2 * n) : ramp(points / 2 + 1, 2 * points),
      .quarters = ramp(points + 1, 4 * n),
  };
  launch_lines(runner, {kernels::dct_single, kernels::dct_double, kernels::dct_fixed_sm90a},
               pass.precision, tiling, ceil_div(lines, tile_lines), params);
}

}  // namespace

void dct(const cuda::Stream& stream, cuda::Stage stage, const DctProblem& problem, const void* x,
         void* y) {
  run_stage(stream, stage, problem, [&](DeviceRunner& runner) {
    // Each pass starts where the one before it ended, with what is still in the cache.
    for (size_t p = 0; p < problem.size(); ++p) {
      run_pass(runner, problem[p], p == 0 ? x : y, y, p % 2 == 1);
    }
  });
}

}  // namespace jaxplug::gpu_fft
