// Transforms of one line at a time. A line that is padded, strided, or real and of odd length is
// staged in a work buffer; any other goes straight from x to y.
#include <algorithm>

#include "xla_plugin/ops/fft/cpu/move_kernels.h"
#include "xla_plugin/ops/fft/cpu/plan.h"
#include "xla_plugin/ops/fft/cpu/roots.h"
#include "xla_plugin/ops/fft/cpu/row_fft.h"
#include "xla_plugin/ops/fft/cpu/tasks.h"

namespace jaxplug::cpu {
namespace {

// Numbers of one or two scalars each, `stride` scalars apart.
template <class T>
struct Strided {
  T* data;
  int64_t stride;
  int parts;
};

// Copies `count` numbers, dropping imaginary parts or making them zero as the target requires.
template <class T>
void copy_numbers(Strided<const T> source, Strided<T> target, int64_t count, Executor& executor) {
  parallel_points(executor, count, [&](int64_t begin, int64_t end) {
    const T* from = source.data + begin * source.stride;
    T* to = target.data + begin * target.stride;
    const int64_t size = end - begin;
    // Dense rows have loops of their own, which the compiler can vectorise.
    if (source.stride != source.parts || target.stride != target.parts) {
      for (int64_t i = 0; i < size; ++i, from += source.stride, to += target.stride) {
        to[0] = from[0];
        if (target.parts == 2) to[1] = source.parts == 2 ? from[1] : 0;
      }
    } else if (source.parts == target.parts) {
      std::copy_n(from, size * source.parts, to);
    } else if (source.parts == 2) {
      for (int64_t i = 0; i < size; ++i) to[i] = from[2 * i];
    } else {
      for (int64_t i = 0; i < size; ++i) {
        to[2 * i] = from[i];
        to[2 * i + 1] = 0;
      }
    }
  });
}

// Makes a stream of one run. Assigning a whole new one would take a tenth of a short row's time.
template <class T>
void aim_at(LineStream& stream, const T* first, int64_t scalars) {
  stream.next = reinterpret_cast<uintptr_t>(first);
  stream.run_end = reinterpret_cast<uintptr_t>(first + scalars);
}

template <class T>
class RowPlan final : public FftPlan<T> {
 public:
  RowPlan(int64_t n, bool is_real)
      : packed_(is_packed(n, is_real)), length_(complex_length(n, is_real)) {
    const std::optional<Split> split = choose_split(length_, best_pass_kernels<T>().lanes);
    fft_ = split ? make_four_step_fft<T>(*split) : make_chirp_fft<T>(length_);
    if (packed_) fold_twiddles_ = fold_twiddles<T>(n);
  }

  void run(const FftProblem& problem, const T* x, T* y, Executor& executor) const override {
    const int64_t lines = problem.outer * problem.inner;
    SerialExecutor serial;
    const bool inner_threads = prefers_inner_threads(executor, lines, length_);
    Executor& within = inner_threads ? executor : serial;
    parallel_ranges<T>(inner_threads ? serial : executor, lines, length_,
                       stage_size(problem) + fft_->work_size(within),
                       [&](int64_t begin, int64_t end, T* work) {
                         run_lines(problem, begin, end, x, y, work, nullptr, within);
                       });
  }

  void run_alone(const FftProblem& problem, const T* x, T* y, T* work,
                 Lookahead* ahead) const override {
    SerialExecutor serial;
    run_lines(problem, 0, problem.outer * problem.inner, x, y, work, ahead, serial);
  }

  int64_t work_size(const FftProblem& problem) const override {
    return stage_size(problem) + fft_->work_size(SerialExecutor());
  }

  int lines_at_once() const override { return 1; }

  size_t bytes() const override { return fft_->bytes() + table_bytes(fold_twiddles_); }

 private:
  bool is_odd_real(const FftProblem& problem) const {
    return problem.kind != FftKind::kComplexToComplex && !packed_;
  }

  bool stages_output(const FftProblem& problem) const {
    return problem.inner > 1 || is_odd_real(problem);
  }

  bool stages_input(const FftProblem& problem) const {
    const int64_t needed = problem.kind == FftKind::kComplexToReal ? length_ + 1 : problem.n;
    return stages_output(problem) || problem.input_length < needed;
  }

  int64_t stage_size(const FftProblem& problem) const {
    return stages_input(problem) ? AlignedBuffer<T>::padded(2 * (length_ + 1)) : 0;
  }

  void run_lines(const FftProblem& problem, int64_t begin, int64_t end, const T* x, T* y, T* stage,
                 Lookahead* callers, Executor& executor) const {
    const int64_t input_size = problem.input_length * input_parts(problem);
    const int64_t output_size = problem.output_length * output_parts(problem);
    T* work = stage + stage_size(problem);
    const int64_t used = used_input_length(problem) * input_parts(problem);
    const bool looks_ahead = !callers && problem.inner == 1;
    const bool is_plain = problem.kind == FftKind::kComplexToComplex && !stages_input(problem);
    const PartScale<T> scale = output_scale<T>(problem);
    Lookahead own;
    Lookahead& ahead = callers ? *callers : own;
    for (int64_t line = begin; line < end; ++line) {
      const int64_t column = problem.inner == 1 ? 0 : line % problem.inner;
      const int64_t slab = line - column;
      const T* source = x + slab * input_size + column * input_parts(problem);
      T* target = y + slab * output_size + column * output_parts(problem);
      if (looks_ahead && line + 1 < end) {
        aim_at(own.streams[0], source + input_size, used);
        if (x != y) aim_at(own.streams[1], target + output_size, output_size);
      }
      if (is_plain) {
        fft_->transform(source, input_im_sign<T>(problem), target, scale, work, ahead, executor);
      } else {
        transform_line(problem, source, target, stage, work, ahead, executor);
      }
    }
  }

  void transform_line(const FftProblem& problem, const T* x, T* y, T* stage, T* work,
                      Lookahead& ahead, Executor& executor) const {
    if (stages_input(problem)) {
      const int parts = is_odd_real(problem) ? 2 : input_parts(problem);
      const int64_t count = used_input_length(problem);
      copy_numbers<T>({x, problem.inner * input_parts(problem), input_parts(problem)},
                      {stage, parts, parts}, count, executor);
      std::fill(stage + count * parts, stage + 2 * (length_ + 1), T{0});
      x = stage;
    }
    T* result = stages_output(problem) ? stage : y;
    if (packed_ && problem.kind == FftKind::kRealToComplex) {
      from_packed(problem, x, result, work, ahead, executor);
    } else if (packed_) {
      to_packed(problem, x, result, work, ahead, executor);
    } else {
      // The real part of the transform of half a Hermitian sequence is half of the whole one's.
      const bool to_real = problem.kind == FftKind::kComplexToReal;
      if (to_real) {
        stage[0] /= 2;
        stage[1] = 0;
      }
      fft_->transform(x, input_im_sign<T>(problem), result,
                      output_scale<T>(problem, to_real ? 2 : 1), work, ahead, executor);
    }
    if (stages_output(problem)) {
      const int parts = is_odd_real(problem) ? 2 : output_parts(problem);
      copy_numbers<T>({stage, parts, parts},
                      {y, problem.inner * output_parts(problem), output_parts(problem)},
                      problem.output_length, executor);
    }
  }

  void from_packed(const FftProblem& problem, const T* x, T* y, T* work, Lookahead& ahead,
                   Executor& executor) const {
    fft_->transform(x, 1, y, {1, 1}, work, ahead, executor);
    const T scale = output_scale<T>(problem).re, even = y[0], odd = y[1];
    y[0] = (even + odd) * scale;
    y[2 * length_] = (even - odd) * scale;
    y[1] = y[2 * length_ + 1] = 0;
    fold(-1, y, 1, y, output_scale<T>(problem, 0.5), executor);
  }

  void to_packed(const FftProblem& problem, const T* x, T* y, T* work, Lookahead& ahead,
                 Executor& executor) const {
    const T scale = output_scale<T>(problem).re, first = x[0], nyquist = x[2 * length_];
    y[0] = first + nyquist;
    y[1] = first - nyquist;
    fold(1, x, input_im_sign<T>(problem), y, {1, 1}, executor);
    fft_->transform(y, 1, y, {scale, scale}, work, ahead, executor);
  }

  // Folds all bins but the first and the last.
  void fold(T direction, const T* source, T im_sign, T* target, PartScale<T> scale,
            Executor& executor) const {
    parallel_points(executor, length_ / 2, [&](int64_t begin, int64_t end) {
      moves_.fold_row({length_, scalars(fold_twiddles_), direction}, source, im_sign, target, scale,
                      begin + 1, end + 1);
    });
  }

  const MoveKernels<T>& moves_ = best_move_kernels<T>();
  bool packed_;
  int64_t length_;  // Of the complex transform.
  std::unique_ptr<RowFft<T>> fft_;
  ComplexTable<T> fold_twiddles_;
};

}  // namespace

template <class T>
std::unique_ptr<FftPlan<T>> make_row_plan(int64_t n, bool is_real) {
  return std::make_unique<RowPlan<T>>(n, is_real);
}

template std::unique_ptr<FftPlan<float>> make_row_plan(int64_t, bool);
template std::unique_ptr<FftPlan<double>> make_row_plan(int64_t, bool);

}  // namespace jaxplug::cpu
