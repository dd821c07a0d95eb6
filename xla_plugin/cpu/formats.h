// How each element type moves between memory and the real numbers of the arithmetic.
// For *_simd.cc files only.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __F16C__
#include <immintrin.h>
#endif

#include "xla_plugin/cpu/simd.h"

namespace jaxplug::cpu::JAXPLUG_SIMD {

// A vector, or for one lane the scalar itself: compilers treat one-lane vectors badly.
template <class T, int Lanes>
using Reals = std::conditional_t<Lanes == 1, T, Vector<T, Lanes>>;

template <class To, class From>
JAXPLUG_INLINE To convert(From from) {
  if constexpr (std::is_arithmetic_v<From>) {
    return static_cast<To>(from);
  } else {
    return __builtin_convertvector(from, To);
  }
}

template <class R, int Parts>
struct Plain {
  using Real = R;
  using Stored = R;
  static constexpr int kParts = Parts;  // 2 for complex numbers.

  template <int Lanes>
  static JAXPLUG_INLINE Reals<R, Lanes> widen(Reals<R, Lanes> x) {
    return x;
  }
  template <int Lanes>
  static JAXPLUG_INLINE Reals<R, Lanes> narrow(Reals<R, Lanes> x) {
    return x;
  }
};

// Conversions by integer arithmetic need no special instructions, and ignore flush-to-zero modes.
template <class Bits>
struct HalfPrecision {
  using Real = float;
  using Stored = uint16_t;
  static constexpr int kParts = 1;

  template <int Lanes>
  static JAXPLUG_INLINE Reals<float, Lanes> widen(Reals<uint16_t, Lanes> x) {
    using Float = Reals<float, Lanes>;
    const auto bits = convert<Reals<uint32_t, Lanes>>(x);
    return __builtin_bit_cast(Float, Bits::template widen<Float>(bits));
  }
  template <int Lanes>
  static JAXPLUG_INLINE Reals<uint16_t, Lanes> narrow(Reals<float, Lanes> x) {
    const auto bits = __builtin_bit_cast(Reals<uint32_t, Lanes>, x);
    return convert<Reals<uint16_t, Lanes>>(Bits::template narrow<decltype(x)>(bits));
  }
};

inline constexpr uint32_t kSignBit = 0x80000000;
inline constexpr uint32_t kInfinityBits = 0x7f800000;

// Shifts right, rounding to the nearest and ties to even.
template <int Shift, class U>
JAXPLUG_INLINE U round_off(U bits) {
  return (bits + ((1u << (Shift - 1)) - 1) + (bits >> Shift & 1)) >> Shift;
}

struct BFloat16Bits {
  template <class Float, class U>
  static JAXPLUG_INLINE U widen(U half) {
    return half << 16;
  }
  template <class Float, class U>
  static JAXPLUG_INLINE U narrow(U bits) {
    constexpr uint32_t kQuietBit = 0x40;
    return (bits & ~kSignBit) > kInfinityBits ? bits >> 16 | kQuietBit : round_off<16>(bits);
  }
};

struct Float16Bits {
  static constexpr uint32_t kRebias = (127 - 15) << 23;
  static constexpr uint32_t kLeastNormal = kRebias + (1 << 23);  // 2^-14
  static constexpr uint32_t kOverflow = kRebias + (31 << 23);    // 2^16

  template <class Float, class U>
  static JAXPLUG_INLINE U widen(U half) {
    const U normal = ((half & 0x7fff) << 13) + kRebias;
    const Float with_hidden_bit = __builtin_bit_cast(Float, normal + (1 << 23));
    const U subnormal = __builtin_bit_cast(U, with_hidden_bit - 0x1p-14f);
    const U finite = normal < kLeastNormal ? subnormal : normal;
    return (normal >= kOverflow ? normal + kRebias : finite) | (half & 0x8000) << 16;
  }

  template <class Float, class U>
  static JAXPLUG_INLINE U narrow(U bits) {
    const U size = bits & ~kSignBit;
    // Adding 0.5 leaves a multiple of 2^-24, the least float16, in the low bits.
    const U subnormal = __builtin_bit_cast(U, __builtin_bit_cast(Float, size) + 0.5f) & 0x7ff;
    const U finite = size < kLeastNormal ? subnormal : round_off<13>(size - kRebias);
    const U special = size > kInfinityBits ? U{} + 0x7e00 : U{} + 0x7c00;
    return (size >= kOverflow ? special : finite) | (bits & kSignBit) >> 16;
  }
};

using BFloat16 = HalfPrecision<BFloat16Bits>;

#ifdef __F16C__
struct Float16 : HalfPrecision<Float16Bits> {
  template <int Lanes>
  static JAXPLUG_INLINE Reals<float, Lanes> widen(Reals<uint16_t, Lanes> x) {
    if constexpr (Lanes == 1) {
      return _cvtsh_ss(x);
    } else {
      return _mm256_cvtph_ps(__builtin_bit_cast(__m128i, x));
    }
  }
  template <int Lanes>
  static JAXPLUG_INLINE Reals<uint16_t, Lanes> narrow(Reals<float, Lanes> x) {
    if constexpr (Lanes == 1) {
      return _cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT);
    } else {
      const __m128i bits = _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
      return __builtin_bit_cast(Reals<uint16_t, Lanes>, bits);
    }
  }
};
#else
using Float16 = HalfPrecision<Float16Bits>;
#endif

}  // namespace jaxplug::cpu::JAXPLUG_SIMD
