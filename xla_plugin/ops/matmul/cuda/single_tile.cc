#include "xla_plugin/ops/matmul/cuda/single_tile.h"

#include <algorithm>
#include <bit>
#include <string>

#include "embedded_kernels.h"
#include "xla_plugin/ops/matmul/cuda/plan.h"
#include "xla_plugin/ops/matmul/cuda/tensor_maps.h"

namespace jaxplug::matmul {
namespace {

ClusterAxis cluster_axis(int blocks, int rank_stride) {
  ClusterAxis axis{static_cast<uint8_t>(blocks), static_cast<uint8_t>(rank_stride)};
  for (int i = 0; i < blocks; ++i) axis.first_mask |= 1 << i * rank_stride;
  return axis;
}

// Unless each block `is_alone` on its multiprocessor, two must fit.
SingleTileParameters describe(const Problem& p, const Tiling& tiling, bool is_alone) {
  const int32_t m = p.m, n = p.n, rows = tiling.tile_m, panels = tiling.tile_n / kPanelColumns;
  const int32_t steps = ceil_div<int64_t>(p.k, p.step_k());
  const int32_t stage_bytes = panels * kPanelBytes + rows * p.step_k() * size_of(p.type);
  const int32_t room = (is_alone ? kSharedBytes : kSharedBytes / 2 - 512) - kSingleTileBarrierBytes;
  // The blocks that read the same part of the larger operand are neighbours.
  const bool goes_down = rows < m && m <= n && ceil_div(n, tiling.tile_n) <= kMaxSingleTileGrid;
  return {.last_row = std::max(m - rows, 0),
          .last_column = std::max(n - kPanelColumns, 0),
          .steps = steps,
          .split_steps = ceil_div(steps, tiling.splits),
          .panels = panels,
          .stages = std::min(room / stage_bytes, kMaxSingleTileStages),
          .stage_bytes = static_cast<uint32_t>(stage_bytes),
          .rows = rows,
          .across = cluster_axis(tiling.cluster_n, goes_down ? tiling.cluster_m : 1),
          .down = cluster_axis(tiling.cluster_m, goes_down ? 1 : tiling.cluster_n),
          .loaded_rows = static_cast<uint8_t>(p.a.transposed ? rows : std::min(m, rows)),
          .split_shift = static_cast<uint8_t>(std::countr_zero<uint32_t>(tiling.splits)),
          .sharers = static_cast<uint8_t>(tiling.cluster_size()),
          .goes_down = goes_down,
          .streams_b = streams_b(p, tiling),
          .rounds_early = p.epilogue.type == p.type && !p.epilogue.accumulate && tiling.splits == 1,
          .m = m,
          .n = n,
          .result = p.result,
          .epilogue = p.epilogue,
          .a_batch = p.a.batch,
          .b_batch = p.b.batch,
          .b_type = p.b_type(),
          .b_scales = p.scaling ? p.scaling->b : Scales{}};
}

LaunchConfig configure(const SingleTileParameters& p, const Tiling& tiling, int64_t batch,
                       bool is_alone) {
  const auto in_order = [&](int64_t across, int64_t down, int64_t examples) {
    if (p.goes_down) std::swap(across, down);
    return Dim3{across * tiling.splits, down, examples};
  };
  const int64_t across = ceil_div<int64_t>(p.n, tiling.tile_n * tiling.cluster_n);
  const int64_t down = ceil_div<int64_t>(p.m, tiling.tile_m * tiling.cluster_m);
  // Further threads delay the start, and pay only if there is much to do for each result. Two
  // panels of floats need them, so that a thread's lines are whole swizzle patterns apart.
  const bool stores_plainly = p.rounds_early && p.epilogue.activation == Activation::kNone;
  const bool has_more_threads = (is_alone || p.panels > 1) && !stores_plainly;
  const int64_t result_bytes =
      p.rows * tiling.tile_n * size_of(p.rounds_early ? p.epilogue.type : DType::kF32);
  return {.grid = in_order(across * tiling.cluster_n, down * tiling.cluster_m, batch),
          .block = has_more_threads ? kMaxSingleTileThreads : (1 + p.panels) * kWarpgroupThreads,
          .shared_memory =
              kSingleTileBarrierBytes + std::max<int64_t>(p.stages * p.stage_bytes, result_bytes),
          .cluster = in_order(tiling.cluster_n, tiling.cluster_m, 1)};
}

}  // namespace

const cuda::Function& single_tile_kernel(cuda::Context& context, const Problem& p) {
  const std::string type = p.type == DType::kF16 ? "f16_" : "bf16_";
  const std::string layout{p.a.transposed ? 't' : 'n', p.b.transposed ? 't' : 'n'};
  return context.function(kernels::product_single_tile_sm90a,
                          "single_tile_" + type + (p.scaling ? "fp8" : layout));
}

void launch_single_tile(const cuda::Stream& stream, const Problem& p, const Tiling& tiling) {
  const bool is_alone = fits_one_wave(p, tiling, stream.context().device().sm_count);
  const SingleTileParameters parameters = describe(p, tiling, is_alone);
  stream.launch(single_tile_kernel(stream.context(), p),
                configure(parameters, tiling, p.batch, is_alone), parameters,
                operand_map(p.a, p.type, !p.a.transposed, p.m, p.k, parameters.loaded_rows),
                operand_map(p.b, p.b_type(), p.b.transposed, p.n, p.k, kPanelColumns));
}

}  // namespace jaxplug::matmul
