#include "xla_plugin/ops/stft/cuda/run.h"

#include <algorithm>

#include "embedded_kernels.h"
#include "xla_plugin/ops/fft/cuda/line_launch.h"
#include "xla_plugin/ops/stft/kernels/params.h"

namespace jaxplug::gpu_fft {
namespace {

// The inverse also keeps the sums that it carries from tile to tile.
constexpr int kMostInverseBytes = 32 << 10;

FixedUse use_if(bool is_even) { return is_even ? FixedUse::kFrames : FixedUse::kNone; }

const void* ramp_for(Runner& runner, DType precision, int n_fft) {
  return runner.table({TableKey::kRamp, precision, n_fft / 4 + 1, n_fft});
}

// Long segments repeat fewer frames, and short ones fill the GPU. Each is a whole number of tiles.
int64_t choose_segment_rows(int64_t rows, int64_t batch, int repeated, int lines, int sm_count) {
  const int64_t filling = rows * batch / (8 * sm_count);
  const int64_t wanted = std::clamp<int64_t>(filling, repeated + 1, 16 * repeated + 1);
  return ceil_div(wanted + repeated, lines) * lines - repeated;
}

}  // namespace

void stft(const cuda::Stream& stream, cuda::Stage stage, const StftProblem& problem, const void* x,
          const void* window, void* y) {
  const int64_t points = packed_points(problem.n_fft), lines = problem.batch * problem.frames;
  check_fused_length(points, problem.precision);
  if (lines == 0) return;
  run_stage(stream, stage, problem, [&](DeviceRunner& runner) {
    const LineTiling tiling = choose_line_tiling(
        runner,
        {problem.precision, static_cast<int>(points), lines, 1, 0, use_if(problem.n_fft % 2 == 0)});
    const StftParams params{.layout = tiling.layout,
                            .x = x,
                            .window = window,
                            .y = y,
                            .ramp = ramp_for(runner, problem.precision, problem.n_fft),
                            .lines = lines,
                            .frames = problem.frames,
                            .length = problem.length,
                            .hop = problem.hop,
                            .pad = problem.pad,
                            .pad_mode = problem.pad_mode,
                            .n_fft = static_cast<int>(problem.n_fft),
                            .power = problem.power};
    launch_lines(runner, {kernels::stft_single, kernels::stft_double, kernels::stft_fixed_sm90a},
                 problem.precision, tiling, ceil_div(lines, tiling.layout.tile.lines.value),
                 params);
  });
}

void istft(const cuda::Stream& stream, cuda::Stage stage, const IstftProblem& problem,
           const void* z, const void* window, void* y) {
  const auto& [precision, batch, length, frames, n_fft, hop, start, normalize] = problem;
  const int64_t points = packed_points(n_fft);
  check_fused_length(points, precision, kMostInverseBytes);
  if (batch == 0 || length == 0) return;
  const int width = std::min(hop, n_fft), frame_rows = ceil_div(n_fft, hop);
  const int64_t first_row = start / hop, wanted_end = ceil_div(start + length, hop);
  // The kernel writes one row beyond the last frame, as many as a gradient has.
  const int64_t end_row = std::min(wanted_end, frames + frame_rows);

  run_stage(stream, stage, problem, [&](DeviceRunner& runner) {
    if (width < hop || end_row < wanted_end) runner.zero(y, batch * length * size_of(precision));
    if (end_row <= first_row) return;
    const int carries = 2 * (frame_rows - 1) * width * size_of(precision);
    const int64_t rows = end_row - first_row;
    // A tile never spans two signals, so short ones take small tiles.
    const int64_t count = std::min(batch, int64_t{2} * runner.sm_count) * rows;
    const LineTiling tiling =
        choose_line_tiling(runner, {precision, static_cast<int>(points), count, 1, carries,
                                    use_if(n_fft % 2 == 0 && width % 2 == 0)});
    const int64_t segment_rows = choose_segment_rows(
        rows, batch, frame_rows - 1, tiling.layout.tile.lines.value, runner.sm_count);
    const IstftParams params{.layout = tiling.layout,
                             .z = z,
                             .window = window,
                             .y = y,
                             .ramp = ramp_for(runner, precision, n_fft),
                             .frames = frames,
                             .length = length,
                             .hop = hop,
                             .start = start,
                             .first_row = first_row,
                             .end_row = end_row,
                             .segment_rows = segment_rows,
                             .segments = ceil_div(rows, segment_rows),
                             .width = width,
                             .frame_rows = frame_rows,
                             .n_fft = static_cast<int>(n_fft),
                             .normalize = normalize};
    launch_lines(runner, {kernels::istft_single, kernels::istft_double, kernels::istft_fixed_sm90a},
                 precision, tiling, batch * params.segments.value, params);
  });
}

}  // namespace jaxplug::gpu_fft
