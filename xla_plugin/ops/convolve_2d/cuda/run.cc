#include "xla_plugin/ops/convolve_2d/cuda/run.h"

#include <algorithm>
#include <limits>
#include <string>

#include "embedded_kernels.h"
#include "xla_plugin/core/error.h"
#include "xla_plugin/cuda/stream.h"
#include "xla_plugin/ops/convolve_2d/kernels/params.h"

namespace jaxplug::convolve_2d {
namespace {

constexpr int64_t kMostBlocks = std::numeric_limits<int32_t>::max();

// The index of the shape that is expected to be fastest, among those that the scratch allows.
int choose_shape(const Problem& problem, const cuda::Device& device, Scratch scratch) {
  int best = -1;
  double least_cost = std::numeric_limits<double>::infinity();
  for (int i = 0; i < std::ssize(kTileShapes); ++i) {
    const TileShape& shape = kTileShapes[i];
    const int64_t tiles = make_tiling(problem, shape.rows(), shape.columns()).tiles();
    if (tiles == 0 || tiles > kMostBlocks || shape.spectrum_bytes() > scratch.bytes) continue;
    // Fewer blocks than fill the GPU take about as long as those would.
    const double full = 0.5 * device.sm_count * shape.blocks_per_sm;
    const double blocks = std::max<double>(problem.examples * tiles, full) +
                          0.6 * std::max<double>(problem.filters, full);
    const double cost = blocks * shape.points() * shape.cost_per_point;
    if (cost < least_cost) best = i, least_cost = cost;
  }
  require(best >= 0, "the scratch has ", scratch.bytes, " bytes, too few for a filter's spectrum");
  return best;
}

}  // namespace

void run(const cuda::Stream& stream, cuda::Stage stage, const Problem& problem, Scratch scratch) {
  if (problem.examples == 0) return;
  const int index = choose_shape(problem, stream.context().device(), scratch);
  const cuda::Function& kernel =
      stream.context().function(kernels::convolve_tiles, "convolve_tile_" + std::to_string(index));
  if (stage == cuda::Stage::kInitialize) return;

  const TileShape& shape = kTileShapes[index];
  const int64_t room = std::min(scratch.bytes / shape.spectrum_bytes(), kMostBlocks);
  TileParams params{.problem = problem,
                    .tiling = make_tiling(problem, shape.rows(), shape.columns()),
                    .spectra = scratch.data,
                    .spectra_by_example = problem.filters > room};
  const auto launch = [&](int64_t blocks, bool transforms_filters) {
    params.transforms_filters = transforms_filters;
    stream.launch(kernel,
                  {.grid = blocks, .block = shape.threads, .shared_memory = shape.shared_memory()},
                  params);
  };

  const int64_t tiles = params.tiling.tiles();
  const int64_t chunk =
      std::min(kMostBlocks / tiles, params.spectra_by_example ? room : kMostBlocks);
  if (!params.spectra_by_example) launch(problem.filters, true);
  for (; params.first_example < problem.examples; params.first_example += chunk) {
    const int64_t examples = std::min(chunk, problem.examples - params.first_example);
    if (params.spectra_by_example) launch(examples, true);
    launch(examples * tiles, false);
  }
}

}  // namespace jaxplug::convolve_2d
