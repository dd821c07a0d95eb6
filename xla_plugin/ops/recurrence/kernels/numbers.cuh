// The arithmetic of a recurrence, written so that the compiler has no choice of rounding.
#pragma once

#include <cstdint>
#include <type_traits>

#include "xla_plugin/ops/recurrence/problem.h"

namespace jaxplug::recurrence {

// Storage only: cuda_fp16.h and cuda_bf16.h would double the time to compile.
struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class R>
struct alignas(2 * sizeof(R)) Complex {
  R re, im;
};

template <class T>
__device__ T widen(T x) {
  return x;
}
inline __device__ float widen(BFloat16 x) { return __uint_as_float(uint32_t{x.bits} << 16); }
inline __device__ float widen(Half x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

// The type in which a recurrence over `T` keeps its state.
template <class T>
using StateOf = decltype(widen(T{}));

template <class T>
__device__ T narrow(StateOf<T> x) {
  T stored;
  if constexpr (std::is_same_v<T, Half>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored.bits) : "f"(x));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(stored.bits) : "f"(x));
  } else {
    stored = x;
  }
  return stored;
}

// Stands for arrays that each are float16, bfloat16 or float32, as only the launch tells.
struct Mixed {};

// Calls `f` with a value of the type that `array` holds: T, unless that is Mixed.
template <class T, class F>
__device__ auto with_stored_type(Elements array, F f) {
  if constexpr (std::is_same_v<T, Mixed>) {
    if (array.dtype == DType::kBF16) return f(BFloat16{});
    return array.dtype == DType::kF16 ? f(Half{}) : f(float{});
  } else {
    return f(T{});
  }
}

template <class T>
__device__ auto read_element(Elements array, int64_t index) {
  return with_stored_type<T>(
      array, [&]<class U>(U) { return widen(static_cast<const U*>(array.data)[index]); });
}

template <class T, class S>
__device__ void write_element(Elements array, int64_t index, S value) {
  with_stored_type<T>(array,
                      [&]<class U>(U) { static_cast<U*>(array.data)[index] = narrow<U>(value); });
}

inline __device__ float add(float x, float y) { return __fadd_rn(x, y); }
inline __device__ double add(double x, double y) { return __dadd_rn(x, y); }
template <class R>
__device__ Complex<R> add(Complex<R> x, Complex<R> y) {
  return {add(x.re, y.re), add(x.im, y.im)};
}

inline __device__ float multiply(float x, float y) { return __fmul_rn(x, y); }
inline __device__ double multiply(double x, double y) { return __dmul_rn(x, y); }
template <class R>
__device__ Complex<R> multiply(Complex<R> x, Complex<R> y) {
  return {fma(x.re, y.re, -multiply(x.im, y.im)), fma(x.re, y.im, multiply(x.im, y.re))};
}

template <class R>
__device__ R multiply_add(R x, R y, R z) {
  return fma(x, y, z);
}
template <class R>
__device__ Complex<R> multiply_add(Complex<R> x, Complex<R> y, Complex<R> z) {
  return {fma(x.re, y.re, fma(-x.im, y.im, z.re)), fma(x.re, y.im, fma(x.im, y.re, z.im))};
}

// The absolute value, or for a complex number a bound on it that needs no root.
template <class R>
__device__ R magnitude(R x) {
  return fabs(x);
}
template <class R>
__device__ R magnitude(Complex<R> x) {
  return fabs(x.re) + fabs(x.im);
}

template <class S>
using RealOf = decltype(magnitude(S{}));

// Whether two numbers are equal, both NaN, or apart by at most a finite `tolerance`.
template <class R>
__device__ bool is_close(R x, R y, R tolerance) {
  return x == y || (isnan(x) && isnan(y)) || (fabs(x - y) <= tolerance && isfinite(tolerance));
}
template <class R>
__device__ bool is_close(Complex<R> x, Complex<R> y, R tolerance) {
  return is_close(x.re, y.re, tolerance) && is_close(x.im, y.im, tolerance);
}

}  // namespace jaxplug::recurrence
