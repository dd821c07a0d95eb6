#include "xla_plugin/ops/fft/cuda/passes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

namespace jaxplug::gpu_fft {
namespace {

// The length of the next pass over a smooth n, such that all its passes are about as long.
int64_t next_factor(int64_t n) {
  if (n <= kMaxColumn) return n;
  const double passes = std::ceil(std::log(n) / std::log(kMaxColumn));
  int64_t factor = std::llround(std::pow(n, 1 / passes));
  while (n % factor != 0) --factor;
  return factor;
}

// The piece of a signal that a line sees when it takes every `step`th point, from its part on.
Signal every(int64_t step, Signal signal) {
  signal.step = step;
  signal.part_step = 1;
  return signal;
}

Signal twisted(Signal signal, int64_t period) {
  signal.weights = make_weights(Weights::kTwist, period);
  return signal;
}

bool is_direct(const Signal& signal, Work work) {
  if (signal.format == Format::kPacked) {
    return signal.weights.kind == Weights::kNone && signal.length > signal.period;
  }
  if (signal.format != Format::kComplex && signal.format != Format::kSplit) return false;
  return work == Work::kConvolution || signal.weights.kind != Weights::kChirp;
}

// Contiguous complex numbers, or folded reals.
bool is_dense(const Signal& signal) {
  const bool folded = signal.format == Format::kSplit && signal.weights.kind == Weights::kRamp;
  return std::abs(signal.stride) == 1 && (signal.format == Format::kComplex || folded);
}

// Whether the lines along `axis` lie closer together than the points of one line.
bool is_across(const Signal& signal, int64_t offset, const Axis& axis) {
  const int64_t slots = axis.stride.part * (signal.hop + signal.part_step * signal.spread);
  const int64_t distance = std::abs(offset + slots * signal.stride);
  return distance != 0 && distance < std::abs(signal.stride * signal.step * signal.spread);
}

LineGrid make_grid(const LineSet& batch) {
  LineGrid grid{.count = static_cast<int>(batch.count()), .rank = 0, .first = batch.first};
  for (const Axis& axis : batch.axes) {
    if (axis.size == 1) continue;
    grid.sizes[grid.rank] = axis.size;
    grid.strides[grid.rank++] = axis.stride;
  }
  grid.rank = std::max(grid.rank, 1);
  return grid;
}

// Calls body with grids of a rank and size that the kernels take.
void for_each_grid(LineSet batch, const std::function<void(const LineGrid&)>& body) {
  std::erase_if(batch.axes, [](const Axis& axis) { return axis.size == 1; });
  batch.for_each_chunk(1, kMaxRank, [&](const LineSet& box) {
    box.for_each_chunk(kMaxLines, 0, [&](const LineSet& chunk) { body(make_grid(chunk)); });
  });
}

// The parts of a line come first, unless the line is strided and so has closer neighbours.
size_t position_of_parts(const Signal& signal) { return std::abs(signal.stride) > 1 ? 1 : 0; }

}  // namespace

Weights make_weights(Weights::Kind kind, int64_t period, bool conjugate) {
  return {.kind = kind, .conjugate = conjugate, .period = period, .inverse_period = 1.0 / period};
}

CyclicLength Passes::cyclic_length(int64_t least) const {
  const ConvolutionLength* best = nullptr;
  for (const ConvolutionLength& length : convolution_lengths(precision_)) {
    if (length.n < least || length.n > max_block_length()) continue;
    if (best == nullptr || length.cost < best->cost) best = &length;
  }
  if (best != nullptr) return {best->n, best->n};

  const int64_t core = least <= 256 * 1024 ? 1024 : 4096;
  int64_t rows = ceil_div(least, core);
  // Keeping a few leading bits leaves a large power of two, and so good radices.
  const int64_t unit = std::max<int64_t>(1, std::bit_floor<uint64_t>(rows) / 8);
  for (rows = ceil_div(rows, unit) * unit; !is_smooth(rows);) rows += unit;
  return {rows * core, core};
}

Weights Passes::tabulate(Weights weights, int64_t size) const {
  weights.table =
      runner_.table({weights.kind == Weights::kRamp ? TableKey::kRamp : TableKey::kChirp,
                     precision_, static_cast<int>(size), static_cast<int>(weights.period.value)});
  return weights;
}

void Passes::transform_in_block(int64_t n, const LineSet& batch, const Signal& source,
                                const Signal& sink) const {
  run(Work::kTransform, n, batch, source, sink);
}

bool Passes::transform_in_cluster(int64_t n, const LineSet& batch, const Signal& source,
                                  const Signal& sink) const {
  const bool suits = runner_.has_clusters && precision_ == DType::kF32 && source.stride == 1 &&
                     is_direct(source, Work::kTransform) && sink.format != Format::kPacked;
  if (!suits) return false;
  const int cluster = cluster_size(n);
  if (cluster > 0) run(Work::kTransform, n, batch, source, sink, nullptr, cluster);
  return cluster > 0;
}

// Decimation in time. The first pass leaves its digits reversed, so the others work in place.
void Passes::transform_in_passes(int64_t n, const LineSet& batch, const Signal& source,
                                 const Signal& sink, const Signal& work) const {
  std::vector<int64_t> factors;
  for (int64_t rest = n; rest > 1; rest /= factors.back()) factors.push_back(next_factor(rest));
  const size_t position = position_of_parts(source);

  LineSet first = batch.to_work();
  int64_t done = factors[0];
  for (size_t p = 1; p < factors.size(); done *= factors[p++]) {
    const Line stride{.sink = done * work.stride, .part = n / done / factors[p]};
    first = first.with_axis(position, {factors[p], stride});
  }
  run(Work::kTransform, factors[0], first, every(n / factors[0], source), work);

  done = factors[0];
  for (size_t p = 1; p < factors.size(); done *= factors[p++]) {
    const int64_t span = done * factors[p];
    const bool is_last = span == n;
    const LineSet lines =
        (is_last ? batch : batch.to_work())
            .from_work()
            .with_axis(position, {n / span, {span * work.stride, span * work.stride}})
            .with_axis(position, {done, {.part = 1}});
    run(Work::kTransform, factors[p], lines, twisted(every(done, work), span),
        every(done, is_last ? sink : work));
  }
}

void Passes::make_spectrum(CyclicLength length, const LineSet& batch, const Signal& source,
                           void* rows, double scale) const {
  convolve(length, batch.to_work(), source, {.data = rows, .scale = scale}, nullptr, rows);
}

// Decimation in frequency on the way in, and in time on the way out, so no digit is ever moved.
void Passes::convolve(CyclicLength length, const LineSet& batch, const Signal& source,
                      const Signal& sink, const void* filter, void* work) const {
  if (length.fits_block()) return run(Work::kConvolution, length.n, batch, source, sink, filter);

  const int64_t column = next_factor(length.n / length.core), row = length.n / column;
  const Signal rows{.data = work, .length = row};
  const Signal columns = twisted(every(row, {.data = work, .length = length.n}), length.n);
  const Axis along_row{row, {.part = 1}};
  run(Work::kTransform, column, batch.to_work().with_axis(0, along_row), every(row, source),
      columns);

  const LineSet each_row = batch.to_work().from_work().with_axis(0, {column, {row, row, row}, row});
  convolve({row, length.core}, each_row, rows, filter == nullptr ? sink : rows, filter, work);
  if (filter == nullptr) return;

  // The inverse transform is the forward one between two conjugations.
  Signal from = columns, to = every(row, sink);
  from.conjugate = true;
  to.conjugate = !to.conjugate;
  to.weights.conjugate = !to.weights.conjugate;
  run(Work::kTransform, column, batch.from_work().with_axis(0, along_row), from, to);
}

void Passes::unpack(const LineSet& batch, const Signal& sink) const {
  constexpr int kThreads = 256;
  const Axis pairs{sink.period / 2 + 1, {.part = 1}};
  for_each_grid(batch.with_axis(position_of_parts(sink), pairs), [&](const LineGrid& grid) {
    runner_.launch({Kernel::kUnpack, precision_, ceil_div(grid.count, kThreads), kThreads, 0},
                   {.lines = grid, .sink = sink});
  });
}

void Passes::run(Work work, int64_t n, const LineSet& batch, const Signal& source,
                 const Signal& sink, const void* filter, int cluster) const {
  for_each_grid(batch, [&](const LineGrid& grid) {
    const Axis fastest{grid.sizes[0].value, grid.strides[0]};
    const int64_t spread = std::max<int64_t>(1, grid.count / (2 * runner_.sm_count));
    const Tiling& tiling = choose_tiling({
        .work = work,
        .precision = precision_,
        .n = static_cast<int>(n),
        .source_across = is_across(source, fastest.stride.source, fastest),
        .sink_across = is_across(sink, fastest.stride.sink, fastest),
        .adjacent_lines = static_cast<int>(std::min<int64_t>(fastest.size, 16)),
        .max_lines = static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(spread, 1024))),
        .shared_memory = runner_.shared_memory,
        .dense = is_dense(source) && is_dense(sink),
        .cluster = cluster,
    });
    Pass pass{tiling.tile, grid, source, sink, runner_.table(twiddle_key(tiling.tile, precision_)),
              filter};
    pass.source.direct = is_direct(source, work) && pass.tile.prime.staging == 0;
    pass.sink.direct = is_direct(sink, work);
    runner_.launch(
        {tiling.kernel, precision_, ceil_div(grid.count, tiling.tile.lines.value) * cluster,
         tiling.threads, tiling.shared_memory},
        pass);
  });
}

}  // namespace jaxplug::gpu_fft
