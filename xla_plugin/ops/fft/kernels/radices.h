// Which radices each kernel is compiled for. The planner chooses among the same lists.
#pragma once

#include <array>
#include <type_traits>

#include "xla_plugin/ops/fft/kernels/arithmetic.h"

namespace jaxplug::gpu_fft {

inline constexpr int kMaxThreads = 512;

template <int... kRadices>
struct Radices {
  static constexpr std::array<int, sizeof...(kRadices)> kValues{kRadices...};

  // Calls body with the radix as a constant.
  template <class Body>
  static JAXPLUG_INLINE void select(int radix, Body body) {
    (void)((radix == kRadices && (body(std::integral_constant<int, kRadices>{}), true)) || ...);
  }
};

// Narrow kernels hold up to 16 points a thread. Wide ones hold about 32, and so fewer threads.
struct NarrowTransform {
  static constexpr bool kHasPrimeStage = true;
  using First = Radices<16, 8, 10, 12, 15, 14, 13, 11, 9, 7, 6, 5, 4, 3, 2, 1>;
  using Middle = Radices<16, 8, 4, 10, 12, 15, 13, 11, 9, 7, 6, 5, 3>;
  using Last = Radices<16, 8, 10, 12, 15, 14, 13, 11, 9, 7, 6, 5, 4, 3, 2, 1>;
};

struct WideTransform {
  static constexpr bool kHasPrimeStage = false;
  using First = Radices<32, 25, 20, 16>;
  using Middle = Radices<32, 25, 20, 16, 12, 10, 8>;
  using Last = Radices<32, 25, 20, 16>;
};

struct ClusterTransform {
  using First = Radices<32>;
  using Middle = Radices<32, 25, 20, 16, 15, 12, 10, 9, 8, 7, 6, 5, 4, 3>;
  using Last = Radices<32, 25, 20, 16>;
};

struct NarrowConvolution {
  using First = Radices<16, 8>;
  using Middle = Radices<16, 8, 4, 2, 12, 10, 6, 5, 3>;
  using Last = Radices<16, 8>;
};

struct WideConvolution {
  using First = Radices<32>;
  using Middle = Radices<16, 8, 4, 2, 12, 10, 6, 5, 3>;
  using Last = Radices<32, 16>;
};

}  // namespace jaxplug::gpu_fft
