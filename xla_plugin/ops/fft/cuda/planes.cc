#include "xla_plugin/ops/fft/cuda/planes.h"

namespace jaxplug::gpu_fft {

int prefetch_step = 64;  // KNOB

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
  const int rows = tiling.planes * planes.rows;
  const int bins = tiling.width + (planes.kind == FftKind::kComplexToReal);
  const int per_row = ceil_div(bins * element, prefetch_step);
  return {tiling.prefetch, rows * per_row, prefetch_step, per_row, planes.source_pitch * element};
}

}  // namespace

std::optional<Planes> as_planes(const FftProblem& problem) {
  const int64_t n = problem.n, inner = problem.inner, outer = problem.outer;
  const bool to_real = problem.kind == FftKind::kComplexToReal;
  if (problem.input_length != (to_real ? n / 2 + 1 : n)) return std::nullopt;
  if (problem.kind == FftKind::kComplexToComplex) {
    if (n < 2) return std::nullopt;
    if (inner == 1) return Planes{problem.kind, problem.precision, false, true, outer, 1, n, n, n};
    return Planes{problem.kind, problem.precision, true, false, outer, n, inner, inner, inner};
  }
  if (inner > 1 || n % 2 != 0 || n < 4) return std::nullopt;
  const int64_t points = n / 2;
  return Planes{problem.kind,     problem.precision, false, true, outer, 1, points,
                points + to_real, points + !to_real};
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
  pass.lines = is_cut ? planes.columns : planes.count;
  pass.lines_per_tile = is_cut ? tiling.width : tiling.planes;
  pass.tiles = ceil_div(pass.lines, pass.lines_per_tile);
  const auto place = [&](PlaneEnd& end, const void* data, int64_t pitch) {
    end.data = const_cast<void*>(data);
    end.outer_stride = planes.rows * pitch;
    end.tile_stride = is_cut ? tiling.width : tiling.planes * end.outer_stride;
  };
  place(pass.source, x, planes.source_pitch);
  place(pass.sink, y, planes.sink_pitch);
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
  const int64_t tiles = pass.tiles.value * (is_cut ? planes.count : 1);
  runner.launch_planes({planes.precision, tiling.is_wide(), tiles * tiling.cluster, tiling.threads,
                        layout.shared_memory, tiling.cluster},
                       pass);
}

}  // namespace jaxplug::gpu_fft
