// The CPU's transforms of several axes, cosine transforms and short-time transforms, each against
// its definition at some random places, on several threads and in buffers of the exact size.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#include "tests/native/signals.h"
#include "tests/native/thread_executor.h"
#include "xla_plugin/ops/dct/cpu/run.h"
#include "xla_plugin/ops/fft/cpu/run.h"
#include "xla_plugin/ops/fft/cpu/several_axes.h"
#include "xla_plugin/ops/stft/cpu/run.h"

namespace jaxplug {
namespace {

using namespace testing;
using Sizes = std::vector<int64_t>;

constexpr double kPi = std::numbers::pi;

template <class T>
Signal<T> poisoned(int64_t count, bool is_complex) {
  Signal<T> signal(count, is_complex);
  std::ranges::fill(signal.scalars, std::numeric_limits<T>::quiet_NaN());
  return signal;
}

// `expected(i)` is number i of y, to which errors are relative if it is above `size`.
template <class T, class Expected>
void check_samples(const Signal<T>& y, double size, const Expected& expected) {
  CHECK(std::ranges::none_of(y.scalars, [](T value) { return std::isnan(value); }));
  const int64_t count = std::ssize(y.scalars) / y.parts;
  for (int sample = 0; sample < 10; ++sample) {
    const int64_t i = sample == 0 ? 0 : sample == 1 ? count - 1 : random_below(count);
    const Exact wanted = expected(i);
    const double tolerance = 64 * std::numeric_limits<T>::epsilon();
    CHECK_MESSAGE(std::abs(y[i] - wanted) <= tolerance * (size + std::abs(wanted)), "at ", i);
  }
}

// exp(2 pi i turns / whole), with the angle reduced exactly.
Exact root(int64_t turns, int64_t whole) {
  return std::polar(1.0, 2 * kPi * (turns % whole) / whole);
}

// A batch, the axes to transform, and a trailing axis that is mostly of size 1.
Sizes random_shape(int axes, int trial) {
  Sizes shape = {1 + random_below(trial % 2 ? 3 : 40)};
  for (int axis = 0; axis < axes; ++axis) shape.push_back(2 + random_below(axes == 2 ? 50 : 12));
  shape.push_back(trial % 4 == 3 ? 1 + random_below(20) : 1);
  return shape;
}

// The single axes have their own test.
template <class T>
void check_fftn(FftKind kind, const Sizes& shape, int threads) {
  const bool from_real = kind == FftKind::kRealToComplex, to_real = kind == FftKind::kComplexToReal;
  Sizes bins = shape;
  if (from_real || to_real) bins.end()[-2] = shape.end()[-2] / 2 + 1;
  const Sizes &x_shape = to_real ? bins : shape, &y_shape = from_real ? bins : shape;
  INFO("kind ", static_cast<int>(kind), " of ", concat(ShapeText{shape}));
  const FftnProblem problem =
      make_fftn_problem({dtype_of<T>(!from_real), x_shape}, {dtype_of<T>(!to_real), y_shape}, 1,
                        Shape(shape).subspan(1, shape.size() - 2), random_below(2), "1/sqrt(n)");
  const Signal<T> x(element_count(x_shape), !from_real);
  Signal<T> y = poisoned<T>(element_count(y_shape), !to_real);
  ThreadExecutor executor(threads);
  cpu::fftn(problem, x.scalars.data(), y.scalars.data(), executor);

  std::vector<T> expected = x.scalars;
  for (const FftProblem& step : problem.steps()) {
    std::vector<T> next(step.outer * step.output_length * step.inner * cpu::output_parts(step));
    cpu::fft(step, expected.data(), next.data(), executor);
    expected = std::move(next);
  }
  CHECK((y.scalars == expected));
  if (kind != FftKind::kComplexToComplex) return;
  y = x;
  cpu::fftn(problem, y.scalars.data(), y.scalars.data(), executor);
  CHECK((y.scalars == expected));
}

TEST_CASE("several axes give the bits of one axis after another") {
  for (const FftKind kind :
       {FftKind::kComplexToComplex, FftKind::kRealToComplex, FftKind::kComplexToReal}) {
    for (int trial = 0; trial < 40; ++trial) {
      const auto check = trial % 5 ? check_fftn<float> : check_fftn<double>;
      check(kind, random_shape(trial % 3 ? 2 : 3, trial), 1 + trial % 3);
    }
    for (const Sizes& shape : {Sizes{3, 100, 512, 1}, Sizes{1, 9, 200, 330, 1},
                               Sizes{1, 600, 1024, 1}, Sizes{50, 2, 1009, 1}}) {
      check_fftn<float>(kind, shape, 2);
    }
  }
}

// The table in dct/problem.h.
double dct_weight(const DctPass& p, int64_t j, int64_t k) {
  const auto halves = [&](int64_t index, bool is_shifted) {
    return 2 * index + (is_shifted ? 1 : p.sine ? 2 : 0);
  };
  const Exact value = root(halves(j, p.type % 2 == 0) * halves(k, p.type > 2), 4 * p.period());
  const auto is_end = [&](int64_t index) {
    if (p.type == 1) return !p.sine && (index == 0 || index == p.n - 1);
    return index == (p.sine ? p.n - 1 : 0);
  };
  double weight = 2 * p.scale * static_cast<double>(p.sine ? value.imag() : value.real());
  if (p.type % 2 == 1 && is_end(j)) weight *= p.end_weight / 2;
  return p.type <= 2 && is_end(k) ? weight / p.end_weight : weight;
}

// Number i of the result of the first `count` passes.
template <class T>
Exact exact_dct(const DctProblem& passes, size_t count, const Signal<T>& x, int64_t i) {
  if (count == 0) return x[i];
  const DctPass& p = passes[count - 1];
  const int64_t first = i / p.inner / p.n * p.input_length * p.inner + i % p.inner;
  Exact sum;
  for (int64_t j = 0; j < std::min(p.n, p.input_length); ++j) {
    const long double weight = dct_weight(p, j, i / p.inner % p.n);
    sum += weight * exact_dct(passes, count - 1, x, first + j * p.inner);
  }
  return sum;
}

template <class T>
void check_dct(int type, const Sizes& shape, int64_t extra_input, int threads) {
  const bool sine = random_below(2) || (type == 1 && shape[1] == 1);
  INFO("type ", type, sine ? " sine of " : " cosine of ", concat(ShapeText{shape}), " from ",
       extra_input);
  Sizes x_shape = shape;
  x_shape[1] = std::max<int64_t>(0, shape[1] + extra_input);
  const DctProblem problem =
      make_dct_problem({dtype_of<T>(false), x_shape}, {dtype_of<T>(false), shape},
                       {1, std::ssize(shape) - 2, sine, type, "1/sqrt(n)", random_below(3)});
  Signal<T> x(element_count(x_shape), false), y = poisoned<T>(element_count(shape), false);
  ThreadExecutor executor(threads);
  cpu::dct(problem, x.scalars.data(), y.scalars.data(), executor);
  check_samples(y, 1, [&](int64_t i) { return exact_dct(problem, problem.size(), x, i); });
  if (extra_input != 0) return;
  cpu::dct(problem, x.scalars.data(), x.scalars.data(), executor);
  CHECK((x.scalars == y.scalars));
}

TEST_CASE("cosines and sines of every type") {
  for (int type = 1; type <= 4; ++type) {
    for (int64_t n = 1; n <= 70; ++n) {
      check_dct<float>(type, {1, n, 1}, 0, 1);
      check_dct<double>(type, {19, n, 1}, 0, 1);
    }
    for (int trial = 0; trial < 60; ++trial) {
      const auto check = trial % 5 ? check_dct<float> : check_dct<double>;
      Sizes shape = random_shape(1, trial);
      shape[1] = 2 + random_below(300);
      check(type, shape, trial % 3 ? random_below(2 * shape[1]) - shape[1] : 0, 1 + trial % 3);
      if (trial < 12) check(type, random_shape(2 + trial % 2, trial), 0, 1 + trial % 3);
    }
    check_dct<float>(type, {1, 1 << 17, 1}, 0, 3);
    check_dct<float>(type, {2, 10007, 3}, -5, 2);
  }
}

// Any n_fft, hop and padding, with frames that may be further apart than they are long.
template <class T>
void check_short_time(int64_t n_fft, int64_t length, int threads) {
  const int64_t batch = 1 + random_below(3), hop = 1 + n_fft / 8 + random_below(n_fft + 2);
  const int64_t pad = random_below(n_fft), frames = (length + 2 * pad - n_fft) / hop + 1;
  const int64_t bins = n_fft / 2 + 1;
  INFO("n_fft ", n_fft, ", hop ", hop, ", pad ", pad, ", length ", length);
  const double power = std::array{0.0, 1.0, 2.0, 1.5}[random_below(4)];
  const auto mode = static_cast<PadMode>(random_below(4));
  const Signal<T> x(batch * length, false), z(batch * frames * bins, true);
  Signal<T> window(n_fft, false);
  for (T& value : window.scalars) value = 1 + value / 2;
  ThreadExecutor executor(threads);

  Signal<T> y = poisoned<T>(batch * frames * bins, power == 0);
  cpu::stft({dtype_of<T>(false), batch, length, frames, n_fft, hop, pad, mode, power},
            x.scalars.data(), window.scalars.data(), y.scalars.data(), executor);
  check_samples(y, std::pow(n_fft, std::max(power, 1.0) / 2), [&](int64_t i) {
    Exact sum;
    for (int64_t j = 0; j < n_fft; ++j) {
      const int64_t source = source_of(i / bins % frames * hop + j - pad, length, mode);
      if (source < 0) continue;
      sum += window[j] * x[i / bins / frames * length + source] * root(-j * (i % bins), n_fft);
    }
    return power == 0 ? sum : std::pow(std::abs(sum), static_cast<long double>(power));
  });

  const bool normalize = random_below(2);
  const int64_t samples = 1 + random_below(length + 3 * n_fft);
  y = poisoned<T>(batch * samples, false);
  cpu::istft({dtype_of<T>(false), batch, samples, frames, n_fft, hop, pad, normalize},
             z.scalars.data(), window.scalars.data(), y.scalars.data(), executor);
  check_samples(y, 1 / std::sqrt(n_fft), [&](int64_t i) {
    long double sum = 0, weight = 0;
    for (int64_t frame = 0; frame < frames; ++frame) {
      const int64_t j = i % samples + pad - frame * hop;
      if (j < 0 || j >= n_fft) continue;
      weight += std::norm(window[j]);
      for (int64_t k = 0; k < bins; ++k) {
        const Exact term = z[(i / samples * frames + frame) * bins + k] * root(j * k, n_fft);
        sum += (window[j] * term).real() * (k == 0 || 2 * k == n_fft ? 1 : 2) / n_fft;
      }
    }
    return Exact(!normalize ? sum : weight > 0 ? sum / weight : 0);
  });
}

TEST_CASE("short-time transforms and their inverses") {
  for (int trial = 0; trial < 150; ++trial) {
    const int64_t n_fft =
        trial % 10 == 0 ? 512 << trial / 50 : 1 + random_below(trial % 2 ? 20 : 450);
    const auto check = trial % 3 ? check_short_time<float> : check_short_time<double>;
    check(n_fft, n_fft + random_below(trial % 4 ? 2000 : 50000), 1 + trial % 3);
  }
}

TEST_CASE("a magnitude is right where its square overflows or underflows") {
  cpu::SerialExecutor executor;
  for (const float size : {1e-42f, 1e-30f, 1e-20f, 1e20f, 1e38f}) {
    const std::vector<float> x(35, -size), window = {1};
    std::vector<float> y(x.size());
    cpu::stft({DType::kF32, 1, 35, 35, 1, 1, 0, PadMode::kConstant, 1}, x.data(), window.data(),
              y.data(), executor);
    CHECK(std::ranges::count(y, size) == 35);
  }
}

}  // namespace
}  // namespace jaxplug
