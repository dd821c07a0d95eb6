// One number from each of several sequences, and the ways to gather it. For *_simd.cc files only.
#pragma once

#include "xla_plugin/cpu/formats.h"
#include "xla_plugin/ops/recurrence/problem.h"

namespace jaxplug::cpu::JAXPLUG_SIMD::scan {

using recurrence::Elements;

// Arrays that each are float16, bfloat16 or float32, as only the call tells.
struct Mixed {
  using Real = float;
  static constexpr int kParts = 1;
};

// Calls `f` with the format of `array`, which is Format unless that is Mixed.
template <class Format, class F>
JAXPLUG_INLINE auto with_format(Elements array, F f) {
  if constexpr (std::is_same_v<Format, Mixed>) {
    if (array.dtype == DType::kF32) return f(Plain<float, 1>{});
    return array.dtype == DType::kBF16 ? f(BFloat16{}) : f(Float16{});
  } else {
    return f(Format{});
  }
}

// Memory sets the pace, so wider vectors would only leave more sequences over.
template <class Format>
inline constexpr int kPackLanes =
    (kVectorBytes < 32 ? kVectorBytes : 32) / sizeof(typename Format::Real);

// Offsets count elements of the format, so a complex number is one.
template <class Format, int Lanes>
struct Pack {
  using Part = Reals<typename Format::Real, Lanes>;
  static constexpr int kParts = Format::kParts;
  static constexpr int kTileSteps = Lanes / kParts;

  Part parts[kParts];  // Real, then imaginary.

  friend JAXPLUG_INLINE Pack operator+(Pack x, Pack y) {
    for (int i = 0; i < kParts; ++i) x.parts[i] += y.parts[i];
    return x;
  }

  friend JAXPLUG_INLINE Pack operator*(Pack x, Pack y) {
    if constexpr (kParts == 1) {
      return {x.parts[0] * y.parts[0]};
    } else {
      return {x.parts[0] * y.parts[0] - x.parts[1] * y.parts[1],
              x.parts[0] * y.parts[1] + x.parts[1] * y.parts[0]};
    }
  }

  // Lanes are neighbours in memory.
  static JAXPLUG_INLINE Pack load(Elements base, int64_t offset) {
    Pack pack;
    with_format<Format>(base, [&](auto format) __attribute__((always_inline)) {
      for (int i = 0; i < kParts; ++i)
        pack.parts[i] = read(format, base, offset * kParts + i * Lanes);
    });
    if constexpr (kParts == 2 && Lanes > 1) {
      const auto [low, high] = pack.parts;
      pack = {shuffle(low, high, [](int i) { return 2 * i; }),
              shuffle(low, high, [](int i) { return 2 * i + 1; })};
    }
    return pack;
  }

  JAXPLUG_INLINE void store(Elements base, int64_t offset) const {
    Pack pack = *this;
    if constexpr (kParts == 2 && Lanes > 1) zip<1, Lanes>(pack.parts[0], pack.parts[1]);
    with_format<Format>(base, [&](auto format) __attribute__((always_inline)) {
      for (int i = 0; i < kParts; ++i)
        write(format, base, offset * kParts + i * Lanes, pack.parts[i]);
    });
  }

  // All lanes are one element.
  static JAXPLUG_INLINE Pack repeat(Elements base, int64_t offset) {
    const auto one = Pack<Format, 1>::load(base, offset);
    Pack pack;
    for (int i = 0; i < kParts; ++i) pack.parts[i] = one.parts[i] - Part{};
    return pack;
  }

  // Each lane is a row of `kTileSteps` neighbours in memory, which starts at `shift + rows[lane]`.
  static JAXPLUG_INLINE void load_tile(Elements base, const int64_t* rows, int64_t shift,
                                       Pack* steps) {
    Part tile[Lanes];
    with_format<Format>(base, [&](auto format) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int i = 0; i < Lanes; ++i) tile[i] = read(format, base, (rows[i] + shift) * kParts);
    });
    transpose(tile);
#pragma GCC unroll 8
    for (int i = 0; i < Lanes; ++i) steps[i / kParts].parts[i % kParts] = tile[i];
  }

  static JAXPLUG_INLINE void store_tile(Elements base, const int64_t* rows, int64_t shift,
                                        const Pack* steps) {
    Part tile[Lanes];
#pragma GCC unroll 8
    for (int i = 0; i < Lanes; ++i) tile[i] = steps[i / kParts].parts[i % kParts];
    transpose(tile);
    with_format<Format>(base, [&](auto format) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int i = 0; i < Lanes; ++i) write(format, base, (rows[i] + shift) * kParts, tile[i]);
    });
  }

  JAXPLUG_INLINE Pack<Format, 1> lane(int index) const {
    Pack<Format, 1> one;
    for (int i = 0; i < kParts; ++i) one.parts[i] = parts[i][index];
    return one;
  }

  JAXPLUG_INLINE void set_lane(int index, Pack<Format, 1> one) {
    for (int i = 0; i < kParts; ++i) parts[i][index] = one.parts[i];
  }

 private:
  template <class F, class Stored = typename F::Stored>
  static JAXPLUG_INLINE Part read(F, Elements base, int64_t index) {
    const Stored* source = static_cast<const Stored*>(base.data) + index;
    if constexpr (Lanes == 1) {
      return F::template widen<1>(*source);
    } else {
      return F::template widen<Lanes>(JAXPLUG_SIMD::load<Stored, Lanes>(source));
    }
  }

  template <class F, class Stored = typename F::Stored>
  static JAXPLUG_INLINE void write(F, Elements base, int64_t index, Part part) {
    Stored* target = static_cast<Stored*>(base.data) + index;
    if constexpr (Lanes == 1) {
      *target = F::template narrow<1>(part);
    } else {
      JAXPLUG_SIMD::store(target, F::template narrow<Lanes>(part));
    }
  }
};

}  // namespace jaxplug::cpu::JAXPLUG_SIMD::scan
