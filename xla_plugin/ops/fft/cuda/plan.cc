#include "xla_plugin/ops/fft/cuda/plan.h"

#include <algorithm>
#include <bit>

#include "xla_plugin/core/error.h"
#include "xla_plugin/ops/fft/cuda/passes.h"
#include "xla_plugin/ops/fft/cuda/plane_tiling.h"
#include "xla_plugin/ops/fft/cuda/planes.h"

namespace jaxplug::gpu_fft {
namespace {

// Past any signal, so that a kSplit signal with this gap has no imaginary parts.
constexpr int64_t kNoImaginaryPart = 4 * kMaxSignalLength;

// Every problem becomes a forward complex transform: an inverse conjugates both ends, and a real
// transform of even length takes its samples in pairs.
class FftPlan {
 public:
  FftPlan(Runner& runner, const FftProblem& problem, const void* x, void* y, Scratch scratch)
      : runner_(runner),
        passes_(runner, problem.precision),
        problem_(problem),
        scratch_(scratch),
        packed_(problem.kind != FftKind::kComplexToComplex && problem.n % 2 == 0),
        n_(packed_ ? problem.n / 2 : problem.n) {
    const bool from_bins = problem.kind == FftKind::kComplexToReal;
    const int64_t inner = problem.inner;
    batch_.axes = {{inner, {1, 1}},
                   {problem.outer, {problem.input_length * inner, problem.output_length * inner}}};
    source_ = {.data = const_cast<void*>(x),
               .stride = inner,
               .length = std::min(problem.input_length, from_bins ? problem.n / 2 + 1 : problem.n),
               .conjugate = problem.inverse};
    sink_ = {.data = y,
             .stride = inner,
             .length = problem.output_length,
             .conjugate = problem.inverse,
             .scale = problem.scale};
    if (problem.kind == FftKind::kRealToComplex) {
      make_real(source_, &Line::source, problem.input_length);
      if (packed_) make_packed(sink_);
      if (packed_) sink_.scale /= 2;
    } else if (from_bins) {
      make_real(sink_, &Line::sink, problem.output_length);
      source_.format = Format::kHermitian;
      source_.period = n_;
      if (packed_) make_packed(source_);
    }
  }

  void run() {
    if (passes_.transform_in_cluster(n_, batch_, source_, sink_)) return;
    if (is_smooth(n_) ? fits_block()
                      : has_prime_stage(n_, problem_.precision, runner_.shared_memory)) {
      for (Signal* signal : {&source_, &sink_}) {
        if (signal->format == Format::kPacked) {
          signal->roots = passes_.tabulate(signal->roots, n_ + 1);
        }
      }
      return passes_.transform_in_block(n_, batch_, source_, sink_);
    }
    Signal sink = sink_;
    if (sink_.format == Format::kPacked) {
      sink = {.data = sink.data, .stride = sink.stride, .length = n_};
    }
    if (is_smooth(n_)) {
      if (!passes_.transform_in_cluster(n_, batch_, source_, sink)) run_in_passes(sink);
    } else {
      run_bluestein(sink);
    }
    if (sink_.format == Format::kPacked) passes_.unpack(batch_, sink_);
  }

 private:
  void make_real(Signal& signal, int64_t Line::* side, int64_t row_length) {
    signal.conjugate = false;
    const bool aligned = reinterpret_cast<uintptr_t>(signal.data) % element_bytes() == 0;
    if (packed_ && signal.stride == 1 && row_length % 2 == 0 && aligned) {
      // Each pair of samples is a complex number as it stands.
      signal.length /= 2;
      batch_.axes[1].stride.*side /= 2;
    } else {
      signal.format = Format::kSplit;
      signal.spread = packed_ ? 2 : 1;
      signal.gap = packed_ ? 1 : kNoImaginaryPart;
    }
  }

  void make_packed(Signal& signal) const {
    signal.format = Format::kPacked;
    signal.period = n_;
    signal.roots = make_weights(Weights::kRamp, 2 * n_);
  }

  bool fits_block() const {
    // Strided lines so long that a block holds under a sector of them are faster in two passes.
    const int64_t wanted = std::min(problem_.inner, 32 / element_bytes());
    const bool may_split = works_in_sink(sink_) || scratch_.bytes >= wanted * n_ * element_bytes();
    return n_ * (may_split && n_ > kMaxColumn ? wanted : 1) <= passes_.max_block_length();
  }

  bool works_in_sink(const Signal& sink) const {
    // In the initialize stage, both addresses may be null.
    const bool in_place = sink.data == source_.data && sink.data != nullptr;
    return sink.format != Format::kSplit && sink.length >= n_ && !in_place;
  }

  void run_in_passes(const Signal& sink) {
    if (works_in_sink(sink)) {
      for (Axis& axis : batch_.axes) axis.work = axis.stride.sink;
      const Signal work{.data = sink.data, .stride = sink.stride, .length = n_};
      return passes_.transform_in_passes(n_, batch_, source_, sink, work);
    }
    batch_.for_each_chunk(scratch_lines(n_, 1), 0, [&](LineSet chunk) {
      const Signal work{.data = scratch_.data, .stride = chunk.axes[0].size, .length = n_};
      chunk.pack_work(n_, work.stride);
      passes_.transform_in_passes(n_, chunk, source_, sink, work);
    });
  }

  // jk = (j^2 + k^2 - (k - j)^2) / 2 turns the transform into a convolution with a chirp.
  void run_bluestein(Signal sink) {
    const CyclicLength length = passes_.cyclic_length(2 * n_);
    Signal source = source_;
    Weights chirp = make_weights(Weights::kChirp, 2 * n_);
    if (length.fits_block()) chirp = passes_.tabulate(chirp, length.n / 2);
    source.weights = sink.weights = chirp;
    if (length.fits_block()) {
      if (source.format == Format::kPacked) source.roots = passes_.tabulate(source.roots, n_ + 1);
      const void* filter = runner_.table({TableKey::kChirpSpectrum, problem_.precision,
                                          static_cast<int>(length.n), static_cast<int>(2 * n_)});
      return passes_.convolve(length, batch_, source, sink, filter, nullptr);
    }

    const int64_t lines = scratch_lines(length.n, 2) - 1;
    chirp.conjugate = true;
    const Signal filter{.format = Format::kChirp, .length = n_, .period = length.n, .roots = chirp};
    passes_.make_spectrum(length, {}, filter, scratch_.data, 1.0 / length.n);
    void* work = static_cast<std::byte*>(scratch_.data) + length.n * element_bytes();
    batch_.for_each_chunk(lines, 0, [&](LineSet chunk) {
      chunk.pack_work(length.n, 1);
      passes_.convolve(length, chunk, source, sink, scratch_.data, work);
    });
  }

  // How many lines of this length the scratch holds, which must be at least `least`.
  int64_t scratch_lines(int64_t length, int64_t least) const {
    const int64_t line_bytes = length * element_bytes();
    require(scratch_.bytes >= least * line_bytes, "scratch has ", scratch_.bytes,
            " bytes, but a transform of length ", problem_.n, " needs ", least * line_bytes);
    return scratch_.bytes / line_bytes;
  }

  int64_t element_bytes() const { return complex_bytes(problem_.precision); }

  Runner& runner_;
  Passes passes_;
  const FftProblem& problem_;
  Scratch scratch_;
  bool packed_;
  int64_t n_;  // Complex points.
  LineSet batch_;
  Signal source_;
  Signal sink_;
};

// Many rows of mixed radices, such as the 400 points of speech, take cuFFT up to three times as
// long as our kernel if they are real, and half as long again if they are complex and short. Its
// kernels start two microseconds sooner.
bool outruns_cufft(const FftProblem& problem) {
  const int64_t n = problem.n, bytes = problem.outer * n * size_of(problem.precision);
  if (n < 200 || std::has_single_bit<uint64_t>(n) || !is_smooth(n)) return false;
  if (problem.kind == FftKind::kRealToComplex) return n <= 2048 && bytes >= 4 << 20;
  return problem.precision == DType::kF32 && n < 1000 && n % 8 == 0 && bytes >= 16 << 20;
}

bool prefers_cufft(const Runner& runner, const FftProblem& problem) {
  // At odd lengths cuFFT transforms real lines in pairs, so a NaN would spread to its neighbour.
  const bool plain_real =
      problem.kind == FftKind::kRealToComplex && !problem.inverse && problem.n % 2 == 0;
  if (problem.kind != FftKind::kComplexToComplex && !plain_real) return false;
  if (problem.scale != 1 || problem.inner != 1 || problem.input_length != problem.n) return false;
  if (problem.outer == 0 || problem.n == 1) return false;
  const bool single = problem.precision == DType::kF32;
  if (runner.has_clusters && single && !plain_real && problem.n > 16384 &&
      cluster_size(problem.n) > 0)
    return false;
  return has_cufft_butterflies(problem.n) && !outruns_cufft(problem);
}

bool try_plane_kernel(Runner& runner, const FftProblem& problem, const void* x, void* y) {
  const std::optional<Planes> planes = as_planes(problem);
  if (!planes || !are_aligned(x, y, problem.precision)) return false;
  // It would write the bins of short rows in pieces of under a sector or two.
  if (problem.kind == FftKind::kRealToComplex && problem.n < 256) return false;
  const auto plan = plan_planes(runner, *planes);
  if (!plan) return false;
  // Columns are faster in two passes if they are very long, or a tile holds under a sector of them.
  constexpr int64_t kMaxColumnBytes = 160 << 10;
  const int64_t element = complex_bytes(problem.precision), width = plan->layout.tiling.width;
  const bool is_narrow = width * element < 32 || problem.n * element > kMaxColumnBytes;
  if (problem.n > kMaxColumn && width < planes->columns && is_narrow) return false;
  // A few long rows are faster in a cluster each.
  const bool are_few = planes->across && 2 * planes->count < runner.sm_count;
  const bool suits_cluster =
      runner.has_clusters && problem.precision == DType::kF32 && cluster_size(planes->columns) > 0;
  if (are_few && suits_cluster) return false;
  transform_planes(runner, *planes, plan->layout, x, y, problem.inverse, problem.scale);
  return true;
}

}  // namespace

bool has_cufft_butterflies(int64_t n) {
  for (int factor = 2; factor <= 127 && n > 1; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n == 1;
}

bool try_rows_in_cufft(Runner& runner, const FftProblem& problem, const void* x, void* y,
                       Scratch scratch) {
  if (!prefers_cufft(runner, problem)) return false;
  const FftnProblem rows{problem.kind, problem.precision, problem.inverse, 1, problem.outer, 1,
                         {problem.n}};
  return runner.try_cufft(rows, x, y, scratch);
}

void run_fft(Runner& runner, const FftProblem& problem, const void* x, void* y, Scratch scratch) {
  if (problem.outer == 0 || problem.inner == 0) return;
  if (try_plane_kernel(runner, problem, x, y)) return;
  FftPlan(runner, problem, x, y, scratch).run();
}

}  // namespace jaxplug::gpu_fft
