// Reads and writes the samples of rows in their array's own type.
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

// Up to 32 evenly spaced slots of a row. With a Step of int, an address takes one instruction.
template <class Step>
struct Run {
  char* address;
  Step step;      // In bytes.
  uint32_t mask;  // Of those that are in memory.

  __device__ __forceinline__ Run(const Rows& rows, Row row, int slot, int log2_spacing) {
    const int log2_size = rows.dtype == DType::kF32 ? 2 : rows.dtype == DType::kC64 ? 3 : 1;
    const Step stride = rows.stride;
    address = static_cast<char*>(rows.data) + ((row.offset + int64_t{slot} * stride) << log2_size);
    step = stride << (log2_spacing + log2_size);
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
    run.address += int64_t{count} * step;
    run.mask >>= count;
    return run;
  }

  template <class Stored>
  __device__ __forceinline__ Stored& at(int i) const {
    Stored* sample = reinterpret_cast<Stored*>(address + int64_t{i} * step);
    __builtin_assume(__isGlobal(sample));
    return *sample;
  }

  // The row kernels leave so little L1 cache that samples would push the twiddles out of it.
  template <class Stored>
  __device__ __forceinline__ Stored get(int i) const {
    return std::is_same_v<Step, int> ? __ldcg(&at<Stored>(i)) : at<Stored>(i);
  }

  // The first N, of which those that are not in memory are zero.
  template <class Stored, class Held, int N>
  __device__ __forceinline__ void read(Held (&values)[N]) const {
    if (is_whole<N>()) {
#pragma unroll
      for (int i = 0; i < N; ++i) values[i] = get<Stored>(i);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) values[i] = mask >> i & 1 ? get<Stored>(i) : Stored{};
    }
  }

  template <class Stored, int N, class Get>
  __device__ __forceinline__ void write(Get get) const {
    if (is_whole<N>()) {
#pragma unroll
      for (int i = 0; i < N; ++i) at<Stored>(i) = get(i);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (mask >> i & 1) at<Stored>(i) = get(i);
      }
    }
  }

  // Eight neighbouring threads, which read the same sectors, bring the first 16 into the L2 cache.
  __device__ __forceinline__ void prefetch() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int i = threadIdx.x % 8 + 8 * half;
      if (mask >> i & 1)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(address + int64_t{i} * step));
    }
  }

 private:
  // Only the row kernels have too much arithmetic to spare some for the mask.
  template <int N>
  __device__ __forceinline__ bool is_whole() const {
    return std::is_same_v<Step, int> && mask == ~0u >> (32 - N);
  }
};

template <class Step, int N>
__device__ __forceinline__ void load(Run<Step> run, DType dtype, float (&samples)[N]) {
  if (dtype == DType::kF32) return run.template read<float>(samples);
  uint32_t bits[N];
  run.template read<uint16_t>(bits);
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

template <class Step, int N>
__device__ __forceinline__ void store(Run<Step> run, DType dtype, const float (&samples)[N]) {
  if (dtype == DType::kF32) return run.template write<float, N>([&](int i) { return samples[i]; });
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
  run.template write<uint16_t, N>([&](int i) { return pairs[i / 2] >> i % 2 * 16; });
}

// The first `count` points of v, from a run of their real parts and then their imaginary parts,
// which are often all padding. Complex numbers are all there or all missing.
template <class Step>
__device__ __forceinline__ void load_points(Run<Step> run, int count, DType dtype, Value (&v)[16]) {
  if (std::is_same_v<Step, int> && dtype == DType::kC64) {
    if (run.mask == 0) {
#pragma unroll
      for (Value& point : v) point = {};
      return;
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const float2 point = run.template get<float2>(i);
      v[i] = {point.x, point.y};
    }
    return;
  }
  float real[16], imaginary[16] = {};
  load(run.first(count), dtype, real);
  if (const auto rest = run.after(count); rest.mask) load(rest.first(count), dtype, imaginary);
#pragma unroll
  for (int i = 0; i < 16; ++i) v[i] = {real[i], imaginary[i]};
}

template <class Step>
__device__ __forceinline__ void store_points(Run<Step> run, int count, DType dtype,
                                             const Value (&v)[16]) {
  if (std::is_same_v<Step, int> && dtype == DType::kC64) {
    if (run.mask == 0) return;
#pragma unroll
    for (int i = 0; i < 16; ++i) run.template at<Value>(i) = v[i];
    return;
  }
  float real[16], imaginary[16];
#pragma unroll
  for (int i = 0; i < 16; ++i) real[i] = v[i].re, imaginary[i] = v[i].im;
  store(run.first(count), dtype, real);
  if (const auto rest = run.after(count); rest.mask) store(rest.first(count), dtype, imaginary);
}

}  // namespace jaxplug::convolution
