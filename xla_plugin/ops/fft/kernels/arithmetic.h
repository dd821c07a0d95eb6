// Complex numbers and integer division for the FFT kernels.
// The planners use them too, so they also compile for the host.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#ifdef __CUDACC__
#define JAXPLUG_INLINE __host__ __device__ __forceinline__
#define JAXPLUG_UNROLL _Pragma("unroll")
#define JAXPLUG_NO_UNROLL _Pragma("unroll 1")
#else
#define JAXPLUG_INLINE inline
#define JAXPLUG_UNROLL
#define JAXPLUG_NO_UNROLL
#endif

namespace jaxplug::gpu_fft {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;

  friend JAXPLUG_INLINE Complex operator+(Complex a, Complex b) {
    return {a.re + b.re, a.im + b.im};
  }
  friend JAXPLUG_INLINE Complex operator-(Complex a, Complex b) {
    return {a.re - b.re, a.im - b.im};
  }
  friend JAXPLUG_INLINE Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  friend JAXPLUG_INLINE Complex operator*(Complex a, T b) { return {a.re * b, a.im * b}; }
  friend JAXPLUG_INLINE Complex conj(Complex a) { return {a.re, -a.im}; }
  friend JAXPLUG_INLINE Complex times_i(Complex a) { return {-a.im, a.re}; }
};

// exp(-2 pi i turns), good to about one rounding of T.
template <class T>
JAXPLUG_INLINE Complex<T> unit_root(double turns) {
  const double half_turns = 2 * (rint(turns) - turns);
#ifdef __CUDA_ARCH__
  Complex<T> root;
  if constexpr (sizeof(T) == sizeof(double)) {
    sincospi(half_turns, &root.im, &root.re);
    return root;
  } else {
    // Rounding the angle would cost several bits, so rotate by what it loses.
    const float rounded = static_cast<float>(half_turns);
    const float lost = static_cast<float>(half_turns - rounded) * std::numbers::pi_v<float>;
    sincospif(rounded, &root.im, &root.re);
    return root + times_i(root) * lost;
  }
#else
  const long double angle = half_turns * std::numbers::pi_v<long double>;
  return {static_cast<T>(cosl(angle)), static_cast<T>(sinl(angle))};
#endif
}

template <class Integer>
struct Division {
  Integer quotient, remainder;
};

// Divides by multiplying. Exact while the dividend times the divisor is below 2^31.
struct Divisor {
  int value;
  uint32_t magic;

  constexpr Divisor(int divisor = 1) : value(divisor), magic(0x7fffffffu / divisor + 1) {}

  JAXPLUG_INLINE Division<int> divide(int x) const {
    const int quotient = static_cast<int>(uint64_t{2 * static_cast<uint32_t>(x)} * magic >> 32);
    return {quotient, x - quotient * value};
  }
};

JAXPLUG_INLINE uint64_t high_product(uint64_t a, uint64_t b) {
#ifdef __CUDA_ARCH__
  return __umul64hi(a, b);
#else
  return static_cast<unsigned __int128>(a) * b >> 64;
#endif
}

// The same for any dividend that is not negative.
struct LongDivisor {
  int64_t value;
  uint64_t magic;

  constexpr LongDivisor(int64_t divisor = 1) : value(divisor), magic(~uint64_t{0} / divisor) {}

  // Needs a divisor above 1.
  JAXPLUG_INLINE Division<uint32_t> divide_short(uint32_t x) const {
    const uint32_t quotient = high_product(x, magic + 1);
    return {quotient, x - quotient * static_cast<uint32_t>(value)};
  }

  JAXPLUG_INLINE Division<int64_t> divide(int64_t x) const {
    const int64_t quotient = high_product(x, magic);
    const int64_t remainder = x - quotient * value;
    if (remainder >= value) return {quotient + 1, remainder - value};
    return {quotient, remainder};
  }
};

}  // namespace jaxplug::gpu_fft
