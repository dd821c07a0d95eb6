// One operand, the filter, is transformed into the scratch. A second kernel transforms the other,
// multiplies and transforms back, in overlapping segments if that is cheaper.
//
// Real rows are folded: samples j and j + n become one complex point, weighted by
// exp(i pi j / 2n). The cyclic convolution of n such points holds the convolution of the 2 n
// samples, with what wraps around negated. So no step separates spectra, and rows never mix.
#include "xla_plugin/ops/convolve/cuda/plan.h"

#include <algorithm>
#include <limits>

#include "xla_plugin/core/error.h"
#include "xla_plugin/ops/fft/cuda/passes.h"

namespace jaxplug::gpu_fft {
namespace {

// Sample j of a row is at element first + j * direction of it.
struct Operand {
  const void* data;
  int64_t row_length;
  int64_t ConvolveProblem::BatchAxis::* row_stride;
  int64_t first;
  int64_t direction;
  Reach used;

  int64_t length() const { return used.length(); }
};

struct Choice {
  bool swapped = false;  // Whether x is the filter.
  CyclicLength length{};
  int64_t segments = 1;
  double cost = std::numeric_limits<double>::infinity();
};

class ConvolvePlan {
 public:
  ConvolvePlan(Runner& runner, const ConvolveProblem& problem, const void* x, const void* k,
               void* y, Scratch scratch)
      : runner_(runner),
        passes_(runner, problem.precision),
        problem_(problem),
        y_(y),
        scratch_(scratch),
        fold_(problem.is_complex ? 1 : 2) {
    using BatchAxis = ConvolveProblem::BatchAxis;
    const bool reversed = problem.correlate;
    const int64_t start = problem.window_start();
    const auto crop = [&](Operand operand, int64_t other_length) {
      operand.used = reach(operand.row_length, other_length, start, problem.y_length);
      return operand;
    };
    x_ = crop({x, problem.x_length, &BatchAxis::x_stride, 0, 1}, problem.k_length);
    k_ = crop({k, problem.k_length, &BatchAxis::k_stride, reversed ? problem.k_length - 1 : 0,
               reversed ? -1 : 1},
              problem.x_length);
    start_ = start - x_.used.begin - k_.used.begin;
  }

  bool takes_several_passes() const {
    return x_.length() > 0 && k_.length() > 0 && !choose().length.fits_block();
  }

  void run() {
    if (x_.length() <= 0 || k_.length() <= 0) {
      return runner_.zero(y_, problem_.rows() * problem_.y_length * element_bytes() / fold_);
    }
    const Choice choice = choose();
    const Operand& data = choice.swapped ? k_ : x_;
    const Operand& filter = choice.swapped ? x_ : k_;
    const CyclicLength length = choice.length;

    // The first slot of a line holds sample `origin` of the data, and of the full result.
    const bool segmented = choice.segments > 1;
    const int64_t overlap = segmented ? filter.length() - 1 : 0;
    const int64_t origin = segmented ? start_ - overlap : std::min<int64_t>(0, start_);
    Signal source = describe(data, length), sink = describe(y_, problem_.y_length, length);
    source.origin = origin;
    sink.origin = origin - start_;
    source.hop = sink.hop = segmented ? fold_ * length.n - overlap : 0;
    sink.skip = overlap;

    // Rows that share a filter come first, so that they find its spectrum in the cache.
    LineSet batch = rows(data, filter).with_axis(0, {choice.segments, {.part = 1}});
    const auto own = std::ranges::stable_partition(
        batch.axes, [](const Axis& axis) { return axis.stride.filter == 0; });
    const size_t shared_axes = batch.axes.size() - own.size();

    const int64_t lines = scratch_.bytes / (length.n * element_bytes());
    const int64_t spectra =
        std::min(distinct_rows(filter), length.fits_block() ? lines : lines / 2);
    void* work = static_cast<std::byte*>(scratch_.data) + spectra * length.n * element_bytes();
    batch.for_each_chunk(spectra, shared_axes, [&](LineSet chunk) {
      transform_filters(chunk, shared_axes, describe(filter, length), length);
      if (length.fits_block()) {
        return passes_.convolve(length, chunk, source, sink, scratch_.data, work);
      }
      chunk.for_each_chunk(lines - spectra, 0, [&](LineSet piece) {
        piece.pack_work(length.n, 1);
        passes_.convolve(length, piece, source, sink, scratch_.data, work);
      });
    });
  }

 private:
  Choice choose() const {
    const int64_t whole = wrap_free_length(x_.length(), k_.length(), start_, problem_.y_length);
    const CyclicLength fallback = passes_.cyclic_length(ceil_div(whole, fold_));
    const int64_t capacity = scratch_.bytes / element_bytes();

    Choice best;
    for (const bool swapped : {false, true}) {
      const Operand& filter = swapped ? x_ : k_;
      const double filters = distinct_rows(filter), rows = problem_.rows();
      const auto consider = [&](CyclicLength length, int64_t segments, double transform_cost) {
        // Writing and reading a spectrum costs about as much again as computing it.
        const double cost = 2 * (rows * segments + filters) * transform_cost;
        if (cost < best.cost) best = {swapped, length, segments, cost};
      };
      for (const auto [n, cost] : convolution_lengths(problem_.precision)) {
        const int64_t hop = fold_ * n - filter.length() + 1;
        if (n > std::min(capacity, passes_.max_block_length()) || hop < 1) continue;
        if (fold_ * n >= whole) {
          consider({n, n}, 1, cost);
        } else if (hop < problem_.y_length) {
          consider({n, n}, ceil_div(problem_.y_length, hop), cost);
        }
      }
      constexpr double kCostInPasses = 300;
      if (!fallback.fits_block() && 2 * fallback.n <= capacity) {
        consider(fallback, 1, kCostInPasses * fallback.n);
      }
    }
    require(best.length.n > 0, "scratch has ", scratch_.bytes,
            " bytes, but this convolution needs ",
            (fallback.fits_block() ? 1 : 2) * fallback.n * element_bytes());
    return best;
  }

  int64_t distinct_rows(const Operand& operand) const {
    int64_t count = 1;
    for (const auto& axis : problem_.batch) count *= axis.*operand.row_stride != 0 ? axis.size : 1;
    return count;
  }

  // Until the filters are transformed, `filter` offsets lead to their samples.
  LineSet rows(const Operand& data, const Operand& filter) const {
    LineSet batch;
    int64_t y_stride = problem_.y_length;
    for (auto axis = problem_.batch.rbegin(); axis != problem_.batch.rend(); ++axis) {
      batch.axes.push_back({axis->size,
                            {.source = (*axis).*data.row_stride * data.row_length,
                             .sink = y_stride,
                             .filter = (*axis).*filter.row_stride * filter.row_length}});
      y_stride *= axis->size;
    }
    return batch;
  }

  // Puts the spectra of a chunk's filters in the scratch, and points the chunk at them.
  void transform_filters(LineSet& chunk, size_t shared_axes, const Signal& samples,
                         CyclicLength length) const {
    LineSet filters{.first = {.source = chunk.first.filter}};
    for (size_t a = shared_axes; a < chunk.axes.size(); ++a) {
      filters.axes.push_back({chunk.axes[a].size, {.source = chunk.axes[a].stride.filter}});
    }
    filters.pack_work(length.n, 1);
    passes_.make_spectrum(length, filters, samples, scratch_.data, 1.0 / length.n);
    chunk.first.filter = 0;
    for (size_t a = shared_axes; a < chunk.axes.size(); ++a) {
      chunk.axes[a].stride.filter = filters.axes[a - shared_axes].work;
    }
  }

  Signal describe(void* data, int64_t samples, CyclicLength length) const {
    if (problem_.is_complex) return {.data = data, .length = samples};
    Weights ramp = make_weights(Weights::kRamp, 4 * length.n);
    // A block reads one weight for each first butterfly, whose radix is at least 8.
    if (length.fits_block()) ramp = passes_.tabulate(ramp, length.n / 8);
    return {.data = data,
            .format = Format::kSplit,
            .length = samples,
            .gap = length.n,
            .weights = ramp};
  }

  Signal describe(const Operand& operand, CyclicLength length) const {
    const int64_t offset = operand.first + operand.used.begin * operand.direction;
    auto* bytes = static_cast<std::byte*>(const_cast<void*>(operand.data));
    Signal signal = describe(bytes + offset * element_bytes() / fold_, operand.length(), length);
    signal.stride = operand.direction;
    signal.weights.conjugate = true;
    return signal;
  }

  int64_t element_bytes() const { return complex_bytes(problem_.precision); }

  Runner& runner_;
  Passes passes_;
  const ConvolveProblem& problem_;
  void* y_;
  Scratch scratch_;
  int64_t fold_;  // Samples per complex point.
  Operand x_;
  Operand k_;
  int64_t start_;  // Of y in the full convolution of the cropped operands. It may be negative.
};

}  // namespace

bool takes_several_passes(Runner& runner, const ConvolveProblem& problem, int64_t scratch_bytes) {
  return problem.rows() > 0 && problem.y_length > 0 &&
         ConvolvePlan(runner, problem, nullptr, nullptr, nullptr, {nullptr, scratch_bytes})
             .takes_several_passes();
}

void run_convolve(Runner& runner, const ConvolveProblem& problem, const void* x, const void* k,
                  void* y, Scratch scratch) {
  if (problem.rows() == 0 || problem.y_length == 0) return;
  ConvolvePlan(runner, problem, x, k, y, scratch).run();
}

}  // namespace jaxplug::gpu_fft
