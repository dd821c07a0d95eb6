#include "xla_plugin/ops/matmul/cuda/run.h"

#include <algorithm>
#include <string>

#include "embedded_kernels.h"
#include "xla_plugin/core/error.h"
#include "xla_plugin/cuda/stream.h"
#include "xla_plugin/ops/matmul/cuda/plan.h"
#include "xla_plugin/ops/matmul/cuda/single_tile.h"
#include "xla_plugin/ops/matmul/cuda/tensor_maps.h"

namespace jaxplug::matmul {
namespace {

const cuda::Function& product_kernel(cuda::Context& context, const Problem& p,
                                     const Tiling& tiling) {
  const bool half = p.type == DType::kF16;
  const std::string type = half ? "f16_" : "bf16_", width = std::to_string(tiling.full_width());
  const std::string a = p.a.transposed ? "t" : "n", b = p.b.transposed ? "t" : "n";
  if (p.scaling) {
    return context.function(kernels::product_fp8_sm90a,
                            "product_fp8_" + width + (p.has_column_scales() ? "_columns" : ""));
  }
  return context.function(half ? kernels::product_f16_sm90a : kernels::product_bf16_sm90a,
                          "product_" + type + width + '_' + a + b);
}

const cuda::Function& merge_kernel(cuda::Context& context) {
  return context.function(kernels::product_merge_sm90a, "product_merge");
}

LaunchConfig configure(const cuda::Function& kernel, const Problem& p, const Tiling& tiling) {
  const int cluster = tiling.cluster_size();
  const int64_t tiles = most_tiles(p, tiling);
  require(tiles <= INT32_MAX, "the result has more than 2^31 tiles; split the batch");
  LaunchConfig config{.block = kThreads, .shared_memory = kSharedBytes, .cluster = cluster};
  // Beside a collective some blocks would start late, and end late with a fixed share of the tiles.
  // So there each tile gets a block, and the hardware deals them out.
  const int64_t most = p.overlapped ? kMaxGrid.x : kernel.resident_blocks(config);
  int64_t blocks = std::min(most, tiles * cluster);
  if (p.groups.grouping != Grouping::kNone) {
    blocks = std::min<int64_t>(blocks, p.scratch_bytes / (kPatchesPerBlock * sizeof(CUtensorMap)));
  }
  config.grid = blocks / cluster * cluster;
  return config;
}

// The planner comes to the same tiles, and tells the consumers.
void place_first_tiles(Parameters& p, int64_t blocks) {
  if (p.groups.grouping != Grouping::kNone || p.batch != 1) return;
  const unsigned cluster = p.tiling.cluster_size();
  const unsigned down = ceil_div(p.m, p.tiling.tile_m * p.tiling.cluster_m),
                 tiles = down * p.tiles_across;
  for (unsigned block = 0; block < std::min<int64_t>(blocks, kMaxFirstTiles); ++block) {
    const unsigned index = block / cluster;
    const auto [x, y] = p.tiling.place(index % tiles, down, p.tiles_across, block % cluster);
    p.first_tiles[block] = {uint8_t(x), uint8_t(y), uint8_t(index / tiles), true};
  }
}

void launch_product(const cuda::Stream& stream, const Problem& p, const Tiling& tiling) {
  const cuda::Function& kernel = product_kernel(stream.context(), p, tiling);
  const int32_t n = p.n, k = p.k;
  Parameters parameters{.batch = static_cast<int32_t>(p.batch),
                        .m = static_cast<int32_t>(p.m),
                        .n = n,
                        .k = k,
                        .tiling = tiling,
                        .tiles_across = ceil_div(n, tiling.tile_n * tiling.cluster_n),
                        .split_length = ceil_div(k, p.step_k() * tiling.splits) * p.step_k(),
                        .streams_a = streams_a(p, tiling),
                        .streams_b = streams_b(p, tiling),
                        .groups = p.groups,
                        .epilogue = p.epilogue,
                        .a_batch = p.a.batch,
                        .b_batch = p.b.batch,
                        .patches = p.scratch};
  const auto maps = tensor_maps(p, parameters);
  const LaunchConfig config = configure(kernel, p, tiling);
  place_first_tiles(parameters, config.grid.x);
  if (p.scaling) return stream.launch(kernel, config, maps, parameters, *p.scaling);
  stream.launch(kernel, config, maps, parameters);
}

void launch_merge(const cuda::Stream& stream, const Problem& p, int splits) {
  const MergeParameters parameters{.parts = static_cast<const float*>(p.scratch),
                                   .result = p.result,
                                   .splits = splits,
                                   .batch = static_cast<int32_t>(p.batch),
                                   .m = static_cast<int32_t>(p.m),
                                   .n = static_cast<int32_t>(p.n),
                                   .epilogue = p.epilogue};
  const int64_t blocks = ceil_div<int64_t>(p.batch * p.m * p.n, kMergeThreads * kMergeWidth);
  stream.launch(merge_kernel(stream.context()),
                {.grid = blocks, .block = kMergeThreads, .dependent = true}, parameters);
}

bool has_results(const Problem& p) { return p.result_matrices() > 0 && p.m > 0 && p.n > 0; }

void prepare(cuda::Context& context, const Problem& problem, const Tiling& tiling) {
  if (tiling.single_tile) {
    single_tile_kernel(context, problem);
    return;
  }
  configure(product_kernel(context, problem, tiling), problem, tiling);
  if (tiling.splits > 1) merge_kernel(context);
}

void execute(const cuda::Stream& stream, const Problem& problem, const Tiling& tiling) {
  if (problem.epilogue.accumulate) {
    const int64_t count = problem.batch * problem.m * problem.n;
    stream.copy(problem.result, problem.addend, count * size_of(problem.epilogue.type));
  }
  if (tiling.single_tile) return launch_single_tile(stream, problem, tiling);
  if (tiling.splits == 1) return launch_product(stream, problem, tiling);
  Problem parts = problem;
  parts.epilogue = {.type = DType::kF32};
  parts.result = problem.scratch;
  launch_product(stream, parts, tiling);
  launch_merge(stream, problem, tiling.splits);
}

}  // namespace

void require_hopper(const cuda::Stream& stream) {
  if (const int capability = stream.context().device().capability; capability != 90) {
    fail(ErrorKind::kFailedPrecondition, "this program was built for sm_90a, and this GPU is sm_",
         capability, "; export it without arch=\"sm_90a\"");
  }
}

void run(const cuda::Stream& stream, cuda::Stage stage, const Problem& problem) {
  if (!has_results(problem)) return;
  require_hopper(stream);
  const int sm_count = stream.context().device().sm_count;
  const Tiling tiling = choose_tiling(problem, problem.overlapped ? sm_count * 7 / 8 : sm_count);
  if (stage == cuda::Stage::kExecute) return execute(stream, problem, tiling);
  prepare(stream.context(), problem, tiling);
}

}  // namespace jaxplug::matmul
