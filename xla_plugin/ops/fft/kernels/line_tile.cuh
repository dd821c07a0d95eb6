// One block at work on a LineTile.
#pragma once

#include "xla_plugin/ops/fft/kernels/butterfly.h"
#include "xla_plugin/ops/fft/kernels/entry.cuh"
#include "xla_plugin/ops/fft/kernels/fixed_lines.h"

namespace jaxplug::gpu_fft {

// One value for each line of a thread's group.
template <class Value>
struct Group {
  Value values[kGroupLines];

  __device__ __forceinline__ Value& operator[](int i) { return values[i]; }
  __device__ __forceinline__ const Value& operator[](int i) const { return values[i]; }
};

// The group of f(0), f(1), ...
template <class F>
__device__ __forceinline__ auto each_line(F f) {
  return Group<decltype(f(0))>{{f(0), f(1), f(2), f(3)}};
}

template <class T>
__device__ __forceinline__ Complex<T> table_entry(const void* table, int index) {
  return CudaThreads::load_constant(static_cast<const Complex<T>*>(table) + index);
}

inline constexpr int kAnyLayout = -1;

template <int kFixed>
__device__ constexpr LineTile kFixedLayout = kFixedLines[kFixed].layout();

// The layout that the host chose, as a constant if the kernel is one of kFixedLines.
template <int kFixed>
__device__ __forceinline__ const LineTile& layout_of(const LineTile& chosen) {
  if constexpr (kFixed == kAnyLayout) {
    return chosen;
  } else {
    return kFixedLayout<kFixed>;
  }
}

template <class T, int kFixed>
class SharedLines {
 public:
  using Value = Complex<T>;

  __device__ __forceinline__ explicit SharedLines(const LineTile& chosen)
      : layout_(layout_of<kFixed>(chosen)),
        tile_(layout_.tile),
        twiddles_(chosen.twiddles),
        share_(layout_.share_of(threadIdx.x)) {}

  static __device__ __forceinline__ Value* memory() {
    extern __shared__ double2 shared[];
    return reinterpret_cast<Value*>(shared);
  }

  __device__ __forceinline__ const LineTile& layout() const { return layout_; }
  __device__ __forceinline__ int group() const { return share_.line; }

  // Calls body(index) for this thread's share of the indices below `count`.
  template <class Body>
  __device__ __forceinline__ void for_each(int count, Body body) const {
#pragma unroll 1
    for (int index = share_.index; index < count; index += layout_.lanes.value) body(index);
  }

  // Calls use(index, load(index)) likewise, with kDepth loads in flight.
  template <int kDepth, class Load, class Use>
  __device__ __forceinline__ void for_each(int count, Load load, Use use) const {
    const int step = layout_.lanes.value;
#pragma unroll 1
    for (int first = share_.index; first < count; first += kDepth * step) {
      decltype(load(0)) loaded[kDepth];
#pragma unroll
      for (int d = 0; d < kDepth; ++d)
        loaded[d] = load(first + d * step < count ? first + d * step : first);
#pragma unroll
      for (int d = 0; d < kDepth; ++d) {
        if (d == 0 || first + d * step < count) use(first + d * step, loaded[d]);
      }
    }
  }

  // Points k and n - k of packed samples go together. Calls pair(k) for each k below n / 2, and
  // middle(n / 2) if that is whole, which is far less work.
  template <class Pair, class Middle>
  __device__ __forceinline__ void for_each_pair(Pair pair, Middle middle) const {
    for_each((tile_.n + 1) / 2, pair);
    if (tile_.n % 2 == 0 && share_.index == layout_.lanes.value - 1) middle(tile_.n / 2);
  }

  // Sets a point of each line to value(i).
  template <class F>
  __device__ __forceinline__ void put(int point, F value) const {
    const int place = layout_.point_place(point);
#pragma unroll
    for (int i = 0; i < kGroupLines; ++i) {
      if (holds(i)) at(i, place) = value(i);
    }
  }

  __device__ __forceinline__ Group<Value> get(int bin) const {
    const int place = layout_.bin_place(bin);
    return each_line([&](int i) { return at(holds(i) ? i : 0, place); });
  }

  // The forward transform of every line, between two barriers.
  __device__ __forceinline__ void transform() const {
    __syncthreads();
    if constexpr (kFixed == kAnyLayout) {
#pragma unroll 1
      for (int s = 0; s < tile_.stage_count; ++s) {
        LineRadices<T>::select(tile_.stages[s].radix.value,
                               [&](auto radix) { run_stage<radix.value>(s); });
        __syncthreads();
      }
    } else {
      run_fixed_stages<0>();
    }
  }

 private:
  template <int kStage>
  __device__ __forceinline__ void run_fixed_stages() const {
    constexpr Tile kTile = kFixedLines[kFixed].layout().tile;
    run_stage<kTile.stages[kStage].radix.value>(kStage);
    __syncthreads();
    if constexpr (kStage + 1 < kTile.stage_count) run_fixed_stages<kStage + 1>();
  }

  template <int R>
  __device__ __forceinline__ void run_stage(int s) const {
    const Stage& stage = tile_.stages[s];
    CudaThreads::for_each(tile_.items(stage), [&](int number) {
      run_butterfly<R>(stage, layout_.stage_place(s, tile_.item(stage, number)));
    });
  }

  template <int R>
  __device__ __forceinline__ void run_butterfly(const Stage& stage, Place place) const {
    Value v[R];
#pragma unroll
    for (int r = 0; r < R; ++r) v[r] = memory()[place.first + r * place.stride];
    butterfly(v);
    if (stage.span.value > 1) {
      Value powers[R];
#pragma unroll
      for (int row = 0; row < twiddle_rows(R); ++row) {
        powers[twiddle_power(row)] =
            table_entry<T>(twiddles_, stage.twiddles + place.twiddle + row * stage.span.value);
      }
#pragma unroll
      for (int r = 1; r < R; ++r) {
        v[r] = v[r] * (r < 4 || r % 4 == 0 ? powers[r] : powers[r % 4] * powers[r - r % 4]);
      }
    }
#pragma unroll
    for (int r = 0; r < R; ++r) memory()[place.first + r * place.stride] = v[r];
  }

  __device__ __forceinline__ bool holds(int i) const { return i == 0 || i < tile_.lines.value; }

  __device__ __forceinline__ Value& at(int i, int place) const {
    return memory()[(share_.line + i * layout_.groups.value) * tile_.line_pitch + place];
  }

  const LineTile& layout_;
  const Tile& tile_;
  const void* twiddles_;
  Item share_;
};

}  // namespace jaxplug::gpu_fft

// Defines NAME_single_INDEX, the kernel of one of kFixedLines.
#define JAXPLUG_FIXED_LINES_KERNEL(name, Kernel, Params, index)                        \
  extern "C" __global__ void __maxnreg__(64)                                           \
      name##_single_##index(const __grid_constant__ jaxplug::gpu_fft::Params params) { \
    jaxplug::gpu_fft::Kernel<float, index>(params).run();                              \
  }
