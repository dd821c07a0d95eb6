#include <limits>

#include "xla_plugin/ops/fft/cpu/complex_vector.h"
#include "xla_plugin/ops/stft/cpu/frame_kernels.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace jaxplug::cpu::JAXPLUG_SIMD {
namespace {

// The compiler will not vectorise std::sqrt, which may set errno.
template <class T>
JAXPLUG_INLINE Vector<T> square_root(Vector<T> a) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm512_maskz_sqrt_ps(0xffff, a);
  if constexpr (sizeof(T) == 8) return _mm512_maskz_sqrt_pd(0xff, a);
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4) return _mm256_sqrt_ps(a);
  if constexpr (sizeof(T) == 8) return _mm256_sqrt_pd(a);
#else
  for (int lane = 0; lane < kLanes<T>; ++lane) a[lane] = __builtin_sqrt(a[lane]);
  return a;
#endif
}

template <class T>
void multiply(const T* __restrict a, const T* __restrict b, T* __restrict target, int64_t count) {
  for (int64_t i = 0; i < count; ++i) target[i] = a[i] * b[i];
}

template <class T>
void add_products(const T* a, const T* b, T* __restrict target, int64_t count) {
  for (int64_t i = 0; i < count; ++i) target[i] += a[i] * b[i];
}

template <class T>
JAXPLUG_INLINE Vector<T> squared_magnitude(ComplexVector<T> z) {
  return z.re * z.re + z.im * z.im;
}

template <class T>
JAXPLUG_INLINE Vector<T> magnitude(ComplexVector<T> z) {
  // Scaling by this power of two brings a square from outside (1 / kLimit, kLimit) into range.
  constexpr T kLimit = static_cast<T>(sizeof(T) == 4 ? 0x1p100 : 0x1p900);
  constexpr T kScale = static_cast<T>(sizeof(T) == 4 ? 0x1p90 : 0x1p700);
  const Vector<T> square = squared_magnitude<T>(z), one = Vector<T>{} + 1;
  const auto choose = [&](T if_small, T if_large) {
    return square < 1 / kLimit ? one * if_small : square > kLimit ? one * if_large : one;
  };
  const Vector<T> scale = choose(kScale, 1 / kScale);
  return square_root<T>(squared_magnitude<T>(scale_parts(z, scale, scale))) *
         choose(1 / kScale, kScale);
}

template <class T, Vector<T> (*Of)(ComplexVector<T>)>
[[gnu::flatten]] void each(const T* z, T* target, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    store(target + i, swap_lane_order<T>(Of(load_interleaved(z + 2 * i))));
  }
  for (; i < count; ++i) target[i] = Of({Vector<T>{} + z[2 * i], Vector<T>{} + z[2 * i + 1]})[0];
}

template <class T>
void divide(T* sums, const T* weights, int64_t count) {
  const auto quotient = [](auto sum, auto weight) {
    return weight < std::numeric_limits<T>::min() ? decltype(sum){} : sum / weight;
  };
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    store(sums + i, quotient(load(sums + i), load(weights + i)));
  }
  for (; i < count; ++i) sums[i] = quotient(sums[i], weights[i]);
}

}  // namespace

template <class T>
const FrameKernels<T>& frame_kernels() {
  static constexpr FrameKernels<T> kKernels{.multiply = multiply<T>,
                                            .add_products = add_products<T>,
                                            .squared_magnitudes = each<T, squared_magnitude<T>>,
                                            .magnitudes = each<T, magnitude<T>>,
                                            .divide = divide<T>};
  return kKernels;
}

template const FrameKernels<float>& frame_kernels();
template const FrameKernels<double>& frame_kernels();

}  // namespace jaxplug::cpu::JAXPLUG_SIMD
