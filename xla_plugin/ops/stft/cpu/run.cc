#include "xla_plugin/ops/stft/cpu/run.h"

#include <algorithm>
#include <cmath>

#include "xla_plugin/cpu/huge_pages.h"
#include "xla_plugin/ops/fft/cpu/run.h"
#include "xla_plugin/ops/fft/cpu/tasks.h"
#include "xla_plugin/ops/stft/cpu/frame_kernels.h"

namespace jaxplug::cpu {
namespace {

// Frames of this size stay in the L1 cache, beside their spectra.
constexpr int64_t kRunBytes = 8 << 10;

// The inverse sums this many samples at a time, or frames if that is more. It transforms a frame
// that crosses the end of a segment twice.
constexpr int64_t kSegmentSamples = 1 << 14;
constexpr int64_t kSegmentFrameLengths = 16;

// The transform of a run of frames that lie one after the other.
template <class T>
class FrameFft {
 public:
  FrameFft(DType precision, int64_t n_fft, int64_t frames, bool inverse)
      : problem_{.kind = inverse ? FftKind::kComplexToReal : FftKind::kRealToComplex,
                 .precision = precision,
                 .inverse = inverse,
                 .scale = inverse ? 1.0 / n_fft : 1.0,
                 .outer = frames,
                 .inner = 1,
                 .n = n_fft,
                 .input_length = inverse ? n_fft / 2 + 1 : n_fft,
                 .output_length = inverse ? n_fft : n_fft / 2 + 1},
        plan_(plan_fft<T>(problem_)) {
    const int64_t unit = plan_->lines_at_once();
    problem_.outer =
        std::min(frames, unit * ceil_div(kRunBytes, unit * n_fft * int64_t{sizeof(T)}));
  }

  int64_t run_length() const { return problem_.outer; }
  int64_t work_size() const { return plan_->work_size(problem_); }
  // Holds a run's frames or its spectra.
  int64_t buffer_size() const { return AlignedBuffer<T>::padded(run_length() * (problem_.n + 2)); }

  void transform(int64_t frames, const T* source, T* target, T* work, Lookahead& ahead) const {
    FftProblem problem = problem_;
    problem.outer = frames;
    plan_->run_alone(problem, source, target, work, &ahead);
  }

 private:
  FftProblem problem_;
  std::shared_ptr<const FftPlan<T>> plan_;
};

// Frames are numbered through all signals, so that short signals fill the lanes too.
template <class T>
class Analysis {
 public:
  Analysis(const StftProblem& problem, const T* x, const T* window, T* y)
      : p_(problem), x_(x), window_(window), y_(y) {}

  void run(Executor& executor) const {
    advise_huge_pages(y_, total_ * row_size_ * sizeof(T));
    const int64_t length = fft_.run_length();
    parallel_ranges<T>(executor, ceil_div(total_, length), length * p_.n_fft,
                       2 * fft_.buffer_size() + fft_.work_size(),
                       [&](int64_t begin, int64_t end, T* work) {
                         for (int64_t run = begin; run < end; ++run) analyze(run * length, work);
                       });
  }

 private:
  void analyze(int64_t first, T* frames) const {
    const int64_t count = std::min(fft_.run_length(), total_ - first);
    int64_t signal = first / p_.frames, frame = first % p_.frames;
    for (int64_t i = 0; i < count; ++i) {
      load_frame(x_ + signal * p_.length, frame * p_.hop - p_.pad, frames + i * p_.n_fft);
      if (++frame == p_.frames) frame = 0, ++signal;
    }
    T* result = y_ + first * row_size_;
    const int64_t coming = std::min(count, total_ - first - count);
    Lookahead ahead{{lines_of(result + count * row_size_, coming * row_size_),
                     coming ? new_samples(signal, frame, coming) : LineStream{}}};
    T* spectra = p_.power == 0 ? result : frames + fft_.buffer_size();
    fft_.transform(count, frames, spectra, frames + 2 * fft_.buffer_size(), ahead);
    if (p_.power != 0) store_powers(spectra, result, count * p_.bins());
  }

  // Those of `count` frames that the frame before them lacks.
  LineStream new_samples(int64_t signal, int64_t frame, int64_t count) const {
    const int64_t fresh = std::min(p_.hop, p_.n_fft);
    const int64_t start =
        std::clamp<int64_t>(frame * p_.hop - p_.pad + p_.n_fft - fresh, 0, p_.length);
    return lines_of(x_ + signal * p_.length + start, fresh, count, p_.hop);
  }

  void load_frame(const T* signal, int64_t start, T* frame) const {
    const int64_t begin = std::clamp<int64_t>(-start, 0, p_.n_fft);
    const int64_t end = std::clamp<int64_t>(p_.length - start, begin, p_.n_fft);
    const auto load_padding = [&](int64_t j) {
      const int64_t source = source_of(start + j, p_.length, p_.pad_mode);
      frame[j] = window_[j] * (source < 0 ? 0 : signal[source]);
    };
    for (int64_t j = 0; j < begin; ++j) load_padding(j);
    if (begin < end) {
      kernels_.multiply(signal + (start + begin), window_ + begin, frame + begin, end - begin);
    }
    for (int64_t j = end; j < p_.n_fft; ++j) load_padding(j);
  }

  void store_powers(const T* spectra, T* result, int64_t count) const {
    if (p_.power == 2) return kernels_.squared_magnitudes(spectra, result, count);
    kernels_.magnitudes(spectra, result, count);
    if (p_.power == 1) return;
    for (int64_t i = 0; i < count; ++i) result[i] = std::pow(result[i], static_cast<T>(p_.power));
  }

  const FrameKernels<T>& kernels_ = JAXPLUG_SIMD_SELECT(frame_kernels<T>());
  const StftProblem& p_;
  const T *x_, *window_;
  T* y_;
  int64_t total_ = p_.batch * p_.frames;
  int64_t row_size_ = p_.bins() * (p_.power == 0 ? 2 : 1);
  FrameFft<T> fft_{p_.precision, p_.n_fft, total_, /*inverse=*/false};
};

// Each segment of the result belongs to one thread, which adds its frames in order.
template <class T>
class Synthesis {
 public:
  Synthesis(const IstftProblem& problem, const T* z, const T* window, T* y)
      : p_(problem), z_(z), window_(window), y_(y) {}

  void run(Executor& executor) const {
    advise_huge_pages(y_, p_.batch * p_.length * sizeof(T));
    const int64_t segments = ceil_div(p_.length, segment_);
    const int64_t points = std::min(p_.frames, ceil_div(segment_, p_.hop)) * p_.n_fft;
    parallel_ranges<T>(executor, p_.batch * segments, points,
                       fft_.buffer_size() + weights_size() + fft_.work_size(),
                       [&](int64_t begin, int64_t end, T* work) {
                         for (int64_t i = begin; i < end; ++i) {
                           synthesize(i / segments, i % segments * segment_, work);
                         }
                       });
  }

 private:
  int64_t weights_size() const { return p_.normalize ? AlignedBuffer<T>::padded(segment_) : 0; }

  void synthesize(int64_t signal, int64_t first_sample, T* frames) const {
    const int64_t samples = std::min(segment_, p_.length - first_sample);
    T *sums = y_ + signal * p_.length + first_sample, *weights = frames + fft_.buffer_size();
    std::fill_n(sums, samples, T{0});
    if (p_.normalize) std::fill_n(weights, samples, T{0});

    // Counted from the start of frame 0.
    const int64_t origin = first_sample + p_.start;
    const int64_t begin = origin < p_.n_fft ? 0 : (origin - p_.n_fft) / p_.hop + 1;
    const int64_t end = std::min(p_.frames, ceil_div(origin + samples, p_.hop));
    const int64_t row_size = 2 * p_.bins();
    for (int64_t first = begin; first < end; first += fft_.run_length()) {
      const int64_t count = std::min(fft_.run_length(), end - first);
      const T* spectra = z_ + (signal * p_.frames + first) * row_size;
      Lookahead ahead{
          {lines_of(spectra + count * row_size, std::min(count, end - first - count) * row_size)}};
      fft_.transform(count, spectra, frames, weights + weights_size(), ahead);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t offset = (first + i) * p_.hop - origin, j = std::max<int64_t>(0, -offset);
        const int64_t size = std::min(p_.n_fft, samples - offset) - j;
        kernels_.add_products(frames + i * p_.n_fft + j, window_ + j, sums + (offset + j), size);
        if (p_.normalize) {
          kernels_.add_products(window_ + j, window_ + j, weights + (offset + j), size);
        }
      }
    }
    if (p_.normalize) kernels_.divide(sums, weights, samples);
  }

  const FrameKernels<T>& kernels_ = JAXPLUG_SIMD_SELECT(frame_kernels<T>());
  const IstftProblem& p_;
  const T *z_, *window_;
  T* y_;
  int64_t segment_ = std::min(p_.length, std::max(kSegmentSamples, kSegmentFrameLengths* p_.n_fft));
  FrameFft<T> fft_{p_.precision, p_.n_fft,
                   std::min(p_.frames, ceil_div(segment_ + p_.n_fft, p_.hop)), /*inverse=*/true};
};

template <template <class> class Job, class Problem>
void run(const Problem& problem, const void* operand, const void* window, void* y,
         Executor& executor) {
  const auto in_precision = [&]<class T>(T) {
    Job<T>(problem, static_cast<const T*>(operand), static_cast<const T*>(window),
           static_cast<T*>(y))
        .run(executor);
  };
  problem.precision == DType::kF32 ? in_precision(float{}) : in_precision(double{});
}

}  // namespace

void stft(const StftProblem& problem, const void* x, const void* window, void* y,
          Executor& executor) {
  if (problem.batch > 0) run<Analysis>(problem, x, window, y, executor);
}

void istft(const IstftProblem& problem, const void* z, const void* window, void* y,
           Executor& executor) {
  if (problem.batch > 0 && problem.length > 0) run<Synthesis>(problem, z, window, y, executor);
}

}  // namespace jaxplug::cpu
