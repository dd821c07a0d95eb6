#include "xla_plugin/ops/fft/cuda/planes.h"

#include "xla_plugin/ops/fft/cuda/plane_cost.h"

namespace jaxplug::gpu_fft {
namespace {

// An inverse conjugates both ends, unless they are real.
template <class T>
PlaneFactors<T> make_factors(const Planes& planes, const PlanePass& pass, bool inverse,
                             double scale) {
  const bool from_real = planes.kind == FftKind::kRealToComplex;
  const bool to_real = planes.kind == FftKind::kComplexToReal;
  const T size = from_real ? scale / 2 : scale;
  PlaneFactors<T> factors{.source_sign = T(inverse && !from_real ? -1 : 1),
                          .sink = {size, inverse && !to_real ? -size : size}};
  for (const PlaneStage& stage : std::span(pass.stages, pass.stage_count)) {
    if (stage.kind != PlaneStage::kRealBins) continue;
    for (int i = 0; i <= kPairsEach; ++i) {
      // Bins come from points as points do from bins, but with the root's sign changed.
      const double turns = i * stage.span / (2.0 * planes.columns);
      factors.bins[i] = unit_root<T>(turns) * T(from_real ? -1 : 1);
    }
  }
  return factors;
}

TableKey table_of(const Planes& planes, const PlaneStage& stage) {
  const int span = stage.span;
  if (stage.kind == PlaneStage::kRealBins) {
    return {TableKey::kRamp, planes.precision, span, static_cast<int>(2 * planes.columns)};
  }
  return {TableKey::kTwiddles, planes.precision, stage.radix * span, 0, {stage.radix}};
}

Prefetch make_prefetch(const Planes& planes, const PlaneTiling& tiling) {
  const int element = complex_bytes(planes.precision);
  const int bins = tiling.width + (planes.kind == FftKind::kComplexToReal);
  const int per_row = ceil_div(bins * element, Prefetch::kStep);
  const int64_t pitch = planes.source_pitch * (planes.paired_rows > 0 ? element / 2 : element);
  return {tiling.prefetch, static_cast<int>(tiling.planes * planes.rows * per_row), per_row, pitch};
}

}  // namespace

std::optional<Planes> as_planes(const FftProblem& problem) {
  const int64_t n = problem.n, inner = problem.inner, given = problem.input_length;
  const bool to_real = problem.kind == FftKind::kComplexToReal;
  if (n < 2 || given < (to_real ? n / 2 + 1 : n)) return std::nullopt;
  Planes planes{.kind = problem.kind,
                .precision = problem.precision,
                .down = inner > 1,
                .across = inner == 1,
                .count = problem.outer,
                .rows = 1,
                .columns = n,
                .source_pitch = given,
                .sink_pitch = n};
  if (planes.is_real()) {
    if (inner > 1 || n % 2 != 0 || n < 4 || (!to_real && given % 2 != 0)) return std::nullopt;
    planes.columns = n / 2;
    planes.source_pitch = to_real ? given : given / 2;
    planes.sink_pitch = to_real ? n / 2 : n / 2 + 1;
  } else if (planes.down) {
    planes.rows = n, planes.unread_rows = given - n;
    planes.columns = planes.source_pitch = planes.sink_pitch = inner;
  }
  return planes;
}

bool are_aligned(const void* x, const void* y, DType precision) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(x) | reinterpret_cast<uintptr_t>(y);
  return bits % complex_bytes(precision) == 0;
}

void transform_planes(Runner& runner, const Planes& planes, const PlaneLayout& layout,
                      const void* x, void* y, bool inverse, double scale) {
  const PlaneTiling& tiling = layout.tiling;
  PlanePass pass = layout.pass;
  const bool is_cut = tiling.width < planes.columns;
  const int64_t lines = is_cut ? planes.columns : planes.count;
  const int lines_each = is_cut ? tiling.width : tiling.planes;
  const int64_t tiles = ceil_div(lines, lines_each);
  pass.tiles = std::max<int64_t>(tiles, 2);
  pass.last_tile = tiles - 1;
  pass.last_lines = lines % lines_each;
  const auto place = [&](PlaneEnd& end, const void* data, int64_t stride) {
    end.data = const_cast<void*>(data);
    end.outer_stride = stride;
    end.tile_stride = is_cut ? tiling.width : tiling.planes * end.outer_stride;
  };
  place(pass.source, x, planes.source_stride());
  place(pass.sink, y, planes.sink_stride());
  const bool leaves_a_row = planes.paired_rows % 2 != 0;
  pass.pairs = {leaves_a_row ? planes.paired_rows / 2 + 1 : INT32_MAX,
                static_cast<uint32_t>(tiling.planes)};
  pass.prefetch = make_prefetch(planes, tiling);
  if (planes.precision == DType::kF32) {
    pass.single = make_factors<float>(planes, pass, inverse, scale);
  } else {
    pass.twice = make_factors<double>(planes, pass, inverse, scale);
  }
  for (int s = 0; s < pass.stage_count; ++s) {
    PlaneStage& stage = pass.stages[s];
    if (s == 0 || stage.cached > 0 || stage.kind == PlaneStage::kRealBins) {
      stage.twiddles = runner.table(table_of(planes, stage));
    }
  }
  const int64_t blocks = tiles * (is_cut ? planes.count : 1) * tiling.cluster;
  runner.launch_planes({planes.precision, tiling.is_wide(), planes.paired_rows > 0,
                        unrolled_kernel(runner, planes, tiling), blocks, tiling.threads,
                        layout.shared_memory, tiling.cluster},
                       pass);
}

}  // namespace jaxplug::gpu_fft
