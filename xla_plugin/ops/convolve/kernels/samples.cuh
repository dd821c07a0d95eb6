// Finds rows in memory, and reads and writes their samples in the array's own type.
#pragma once

#include <type_traits>

#include "xla_plugin/ops/convolve/kernels/passes.h"

namespace jaxplug::convolution {

// Row `number` of those that a launch moves.
__device__ __forceinline__ Row locate(const Staging& staging, const Rows& rows, uint32_t number) {
  const uint32_t fast = staging.examples_first ? staging.examples.count : staging.filters.count;
  const int first = number % fast, second = number / fast;
  const bool exists = number < staging.filters.count * staging.examples.count;
  return locate(staging, rows, staging.examples_first ? second : first,
                staging.examples_first ? first : second, exists);
}

// Up to 32 evenly spaced slots of a row.
struct Run {
  char* address;
  int64_t step;   // In bytes.
  uint32_t mask;  // Of those that are in memory.

  __device__ __forceinline__ Run(const Rows& rows, Row row, int slot, int log2_spacing) {
    const int log2_size = rows.dtype == DType::kF32 ? 2 : 1;
    address = static_cast<char*>(rows.data) + ((row.offset + slot * rows.stride) << log2_size);
    step = rows.stride << (log2_spacing + log2_size);
    const auto below = [&](int limit) {
      const int count = max(0, ((limit - slot - 1) >> log2_spacing) + 1);
      return __funnelshift_lc(~0u, 0u, count);
    };
    mask = below(row.end) & ~below(row.begin);
  }

  __device__ __forceinline__ Run first(int count) const {
    Run run = *this;
    run.mask &= (1u << count) - 1;
    return run;
  }

  __device__ __forceinline__ Run after(int count) const {
    Run run = *this;
    run.address += count * step;
    run.mask >>= count;
    return run;
  }

  // Calls visit(i, sample) for each of the first N that is in memory.
  template <int N, class Stored, class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    char* next = address;
    __builtin_assume(__isGlobal(next));
#pragma unroll
    for (int i = 0; i < N; ++i, next += step) {
      if (mask >> i & 1) visit(i, *reinterpret_cast<Stored*>(next));
    }
  }
};

template <int N>
__device__ __forceinline__ void load(Run run, DType dtype, float (&samples)[N]) {
  if (dtype == DType::kF32) {
#pragma unroll
    for (float& sample : samples) sample = 0;
    return run.for_each<N, float>([&](int i, float stored) { samples[i] = stored; });
  }
  uint32_t bits[N] = {};
  run.for_each<N, uint16_t>([&](int i, uint16_t stored) { bits[i] = stored; });
  if (dtype == DType::kBF16) {
#pragma unroll
    for (int i = 0; i < N; ++i) samples[i] = __uint_as_float(bits[i] << 16);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      asm volatile("cvt.f32.f16 %0, %1;" : "=f"(samples[i]) : "h"(static_cast<uint16_t>(bits[i])));
    }
  }
}

template <int N>
__device__ __forceinline__ void store(Run run, DType dtype, const float (&samples)[N]) {
  if (dtype == DType::kF32) {
    return run.for_each<N, float>([&](int i, float& stored) { stored = samples[i]; });
  }
  uint32_t pairs[N / 2];
  if (dtype == DType::kBF16) {
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      asm volatile("cvt.rn.bf16x2.f32 %0, %1, %2;"
                   : "=r"(pairs[i / 2])
                   : "f"(samples[i + 1]), "f"(samples[i]));
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      asm volatile("cvt.rn.f16x2.f32 %0, %1, %2;"
                   : "=r"(pairs[i / 2])
                   : "f"(samples[i + 1]), "f"(samples[i]));
    }
  }
  run.for_each<N, uint16_t>([&](int i, uint16_t& stored) { stored = pairs[i / 2] >> i % 2 * 16; });
}

// The first `count` points of v, from a run of their real parts and then their imaginary parts.
// The latter are often all padding.
__device__ __forceinline__ void load_points(Run run, int count, DType dtype, Value (&v)[16]) {
  float real[16], imaginary[16] = {};
  load(run.first(count), dtype, real);
  if (const Run rest = run.after(count); rest.mask) load(rest.first(count), dtype, imaginary);
#pragma unroll
  for (int i = 0; i < 16; ++i) v[i] = {real[i], imaginary[i]};
}

__device__ __forceinline__ void store_points(Run run, int count, DType dtype,
                                             const Value (&v)[16]) {
  float real[16], imaginary[16];
#pragma unroll
  for (int i = 0; i < 16; ++i) real[i] = v[i].re, imaginary[i] = v[i].im;
  store(run.first(count), dtype, real);
  if (const Run rest = run.after(count); rest.mask) store(rest.first(count), dtype, imaginary);
}

}  // namespace jaxplug::convolution
