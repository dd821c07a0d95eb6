#include "xla_plugin/ops/convolve_2d/cpu/run.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "xla_plugin/cpu/huge_pages.h"
#include "xla_plugin/ops/convolve_2d/cpu/tile_kernels.h"
#include "xla_plugin/ops/fft/cpu/lane_fft.h"
#include "xla_plugin/ops/fft/cpu/tasks.h"

namespace jaxplug::cpu {
namespace {

using namespace convolve_2d;

// Whole vectors at every SIMD level.
constexpr int kSides[] = {16, 32, 48, 64, 80, 96, 128, 160, 192, 256, 384, ImageTile::kMostColumns};
// A tile and a spectrum of this size fit in the L2 cache together.
constexpr int kMostPoints = 32 << 10;

struct TileSize {
  int rows, columns;
};

TileSize choose_size(const Problem& problem) {
  constexpr double kMovesInStages = 8;  // What loads, transpositions and stores cost a point.
  constexpr double kRowInColumns = 12;  // What starting a row costs.
  TileSize best{};
  double least_cost = std::numeric_limits<double>::infinity();
  for (int rows : kSides) {
    for (int columns : kSides) {
      const int64_t tiles = make_tiling(problem, rows, columns).tiles();
      if (tiles == 0 || rows * columns > kMostPoints) continue;
      const double spectra = problem.filters > 1 ? 1 : 1.0 / problem.examples;  // For an example.
      const double cost = (tiles + spectra / 2) * rows * (columns + kRowInColumns) *
                          (std::log2(rows * columns) + kMovesInStages);
      if (cost < least_cost) best = {rows, columns}, least_cost = cost;
    }
  }
  return best;
}

// An inverse transform here is a forward one between two conjugations.
class TileConvolution {
 public:
  TileConvolution(const Problem& problem, TileSize size)
      : problem_(problem),
        tiling_(make_tiling(problem, size.rows, size.columns)),
        size_(size),
        down_(size.rows),
        across_(size.columns),
        groups_(down_.groups(size.columns)),
        pitch_(down_.group_size() + down_.element_size()) {  // Padded against cache conflicts.
    for (int row = 0; row < size.rows; ++row) {
      const double angle = std::numbers::pi * row / (2 * size.rows);
      weights_.insert(weights_.end(), {float(std::cos(angle)), float(std::sin(angle))});
    }
  }

  void run(Executor& executor) const {
    const int64_t tiles = tiling_.tiles(), points = size_.rows * size_.columns;
    const int64_t tile_size = (groups_ + 1) * pitch_, line_size = across_.group_size();
    const auto run_tiles = [&](int64_t begin, int64_t end, float* memory) {
      const Work work{memory, memory + tile_size, memory + tile_size + line_size,
                      memory + tile_size + 2 * line_size};
      int64_t known = -1;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t filter = problem_.filter_of(i / tiles);
        if (filter != known) transform_filter(known = filter, work);
        convolve_tile(i / tiles, i % tiles, work);
      }
    };
    // Each task starts by transforming a filter, so it should have a few tiles.
    const int64_t count = problem_.examples * tiles, threads = executor.num_threads();
    const int64_t rounds = std::clamp<int64_t>(count / (threads * kLeastTilesPerTask), 1, 8);
    const int64_t tasks = std::clamp<int64_t>(count * points / kTaskPoints, 1, threads * rounds);
    const int64_t pitch = AlignedBuffer<float>::padded(tile_size + 2 * line_size + 2 * points);
    const AlignedBuffer<float> memory(executor.workers(tasks) * pitch);
    parallel_split(executor, count, tasks, [&](int64_t begin, int64_t end, int worker) {
      run_tiles(begin, end, memory.data() + worker * pitch);
    });
  }

 private:
  static constexpr int64_t kLeastTilesPerTask = 16;

  struct Work {
    float* tile;  // With one group to spare.
    float* line;
    float* product;
    float* spectrum;
  };

  ImageTile tile_at(float* data) const {
    return {data, pitch_, size_.rows, groups_, weights_.data()};
  }

  static void transform(const LaneFft<float>& fft, float* group) {
    Lookahead none;
    fft.transform(group, 1, nullptr, none);
  }

  ImageTile load_and_transform_columns(const Window& window, const Work& work) const {
    const ImageTile tile = tile_at(work.tile + pitch_);
    kernels_.load(window, tile);
    for (int group = 0; group < groups_; ++group) transform(down_, tile.data + group * pitch_);
    return tile;
  }

  float* spectrum_at(int row, const Work& work) const {
    return work.spectrum + 2 * row * size_.columns;
  }

  void transform_filter(int64_t filter, const Work& work) const {
    const ImageTile tile = load_and_transform_columns(filter_window(problem_, filter), work);
    for (int row = 0; row < size_.rows; row += down_.lanes()) {
      kernels_.take_rows(tile, row, spectrum_at(row, work));
      transform(across_, spectrum_at(row, work));
    }
  }

  void convolve_tile(int64_t example, uint32_t index, const Work& work) const {
    const ImageTile tile =
        load_and_transform_columns(input_window(problem_, tiling_, example, index), work);
    const float scale = 1.0f / (size_.rows * size_.columns);
    for (int row = 0; row < size_.rows; row += down_.lanes()) {
      kernels_.take_rows(tile, row, work.line);
      transform(across_, work.line);
      kernels_.multiply(work.line, spectrum_at(row, work), across_.order().data(), scale,
                        work.product, size_.columns);
      transform(across_, work.product);
      kernels_.put_rows(work.product, across_.order().data(), tile, row);
    }
    // Each group moves down one place, and its bins into their natural order.
    for (int group = 0; group < groups_; ++group) {
      float* target = work.tile + group * pitch_;
      passes_.permute(target + pitch_, 1, down_.order().data(), nullptr, target, 1, size_.rows);
      transform(down_, target);
    }
    kernels_.store(tile_at(work.tile), down_.order().data(),
                   output_window(problem_, tiling_, example, index));
  }

  const TileKernels& kernels_ = JAXPLUG_SIMD_SELECT(tile_kernels());
  const PassKernels<float>& passes_ = best_pass_kernels<float>();
  const Problem& problem_;
  const Tiling tiling_;
  const TileSize size_;
  const LaneFft<float> down_, across_;
  const int groups_;
  const int64_t pitch_;
  std::vector<float> weights_;
};

}  // namespace

void convolve_images(const Problem& problem, Executor& executor) {
  if (problem.examples == 0) return;
  const int64_t samples = int64_t{problem.rows.length} * problem.columns.length;
  advise_huge_pages(problem.y.data, problem.examples * samples * size_of(problem.y.dtype));
  TileConvolution(problem, choose_size(problem)).run(executor);
}

}  // namespace jaxplug::cpu
