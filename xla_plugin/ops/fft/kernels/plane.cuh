// The plane kernel. plane_pass.h describes its work.
#pragma once

#include <jaxplug/cluster.cuh>

#include "xla_plugin/ops/fft/kernels/butterfly.h"
#include "xla_plugin/ops/fft/kernels/plane_pass.h"
#include "xla_plugin/ops/fft/kernels/signal.h"

namespace jaxplug::gpu_fft {

__device__ __forceinline__ void store_remote(uint32_t address, Complex<float> v) {
  asm volatile("st.shared::cluster.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(v.re), "f"(v.im));
}
__device__ __forceinline__ void store_remote(uint32_t address, Complex<double> v) {
  asm volatile("st.shared::cluster.v2.f64 [%0], {%1, %2};" ::"r"(address), "d"(v.re), "d"(v.im));
}
__device__ __forceinline__ void load_remote(uint32_t address, Complex<float>& v) {
  asm volatile("ld.shared::cluster.v2.f32 {%0, %1}, [%2];" : "=f"(v.re), "=f"(v.im) : "r"(address));
}
__device__ __forceinline__ void load_remote(uint32_t address, Complex<double>& v) {
  asm volatile("ld.shared::cluster.v2.f64 {%0, %1}, [%2];" : "=d"(v.re), "=d"(v.im) : "r"(address));
}

// Hides where a value came from. Otherwise the compiler works it out again for every butterfly, or
// keeps all that follows from it in registers that the butterflies need.
__device__ __forceinline__ uint32_t opaque(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

class Terms {
 public:
  __device__ __forceinline__ Terms(const Numbering& numbering, uint32_t number) {
    terms_[2] = __umulhi(number, numbering.over_low);
    terms_[0] = number - terms_[2] * numbering.low;
    terms_[1] = __umulhi(terms_[0], numbering.over_first);
    terms_[3] = __umulhi(terms_[2], numbering.over_third);
    terms_[4] = __umulhi(terms_[2], numbering.over_fourth);
  }

  __device__ __forceinline__ uint32_t sum(const Weighting& weights) const {
    uint32_t total = 0;
#pragma unroll
    for (int t = 0; t < kPlaneTerms; ++t) total += weights[t] * terms_[t];
    return total;
  }

 private:
  uint32_t terms_[kPlaneTerms];
};

template <class T, class RadixList, bool kInCluster>
class PlaneBlock {
 public:
  using Value = Complex<T>;

  __device__ __forceinline__ PlaneBlock(const PlanePass& pass, void* shared)
      : pass_(pass), shared_(opaque(__cvta_generic_to_shared(shared))) {
    if constexpr (kInCluster) rank_ = cluster_rank(), index_ = cluster_index();
    const auto [outer, tile] = pass.tiles.divide(index_);
    lines_ = min(pass.lines - tile * pass.lines_per_tile, int64_t{pass.lines_per_tile});
    source_ = origin(pass.source, outer, tile) + rank_ * pass.source.rank_stride;
    sink_ = origin(pass.sink, outer, tile) + rank_ * pass.sink.rank_stride;
  }

  __device__ __forceinline__ void run() const {
    // No block of a cluster may be written to before it runs, or read after it has ended.
    if (exchanges(0)) cluster_arrive_relaxed();
    cache_twiddles();
    if (exchanges(0)) cluster_wait();
    // One loop for the stages and their rounds, so that nothing is hoisted out of the inner one.
#pragma unroll 1
    for (int s = 0, done = 0;;) {
      run_item(s, done + threadIdx.x);
      done += blockDim.x;
      if (done < pass_.stages[s].items) continue;
      done = 0;
      if (++s == pass_.stage_count) break;
      if (s == 1) {
        prefetch();
        asm volatile("cp.async.wait_all;" ::: "memory");
      }
      if (exchanges(s - 1) || exchanges(s)) {
        cluster_sync();
      } else {
        __syncthreads();
      }
    }
    if (kInCluster && !exchanges(0)) cluster_arrive_relaxed(), cluster_wait();
  }

 private:
  // One butterfly, or one run of pairs of bins.
  struct Item {
    bool first, last, remote;
    uint32_t shared;
    uint32_t column;
    Value* global;  // In the first and the last stage.
  };

  static __device__ __forceinline__ Value* origin(const PlaneEnd& end, int64_t outer,
                                                  int64_t tile) {
    return static_cast<Value*>(end.data) + outer * end.outer_stride + tile * end.tile_stride;
  }

  static __device__ __forceinline__ Value& at(uint32_t address) {
    return *static_cast<Value*>(__cvta_shared_to_generic(address));
  }

  __device__ __forceinline__ bool exchanges(int s) const {
    return kInCluster && s == pass_.exchange.stage;
  }

  __device__ __forceinline__ const PlaneFactors<T>& factors() const {
    if constexpr (sizeof(T) == sizeof(float)) {
      return pass_.single;
    } else {
      return pass_.twice;
    }
  }

  // Later stages would each wait for theirs: a cluster's barrier empties the L1 cache, and a small
  // launch never fills it.
  __device__ __forceinline__ void cache_twiddles() const {
#pragma unroll 1
    for (int s = 1 + threadIdx.x / 32; s < pass_.stage_count; s += blockDim.x / 32) {
      const PlaneStage& stage = pass_.stages[s];
#pragma unroll 1
      for (int i = threadIdx.x % 32; i < stage.cached; i += 32) {
        const uint32_t to = shared_ + stage.cache + i * sizeof(Value);
        const Value* from = static_cast<const Value*>(stage.twiddles) + i;
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from),
                     "n"(sizeof(Value)));
      }
    }
  }

  // Keeps memory busy while the few blocks that fit a multiprocessor all compute.
  __device__ __forceinline__ void prefetch() const {
    const Prefetch& ahead = pass_.prefetch;
    if (ahead.tiles_ahead == 0) return;
    const int ranks = kInCluster ? cluster_size() : 1;
    const uint32_t index = opaque(index_) + ahead.tiles_ahead;
    if (index * ranks >= gridDim.x) return;
    const auto [outer, tile] = pass_.tiles.divide(index);
    if ((tile + 1) * pass_.lines_per_tile > pass_.lines) return;
    const char* source = reinterpret_cast<const char*>(origin(pass_.source, outer, tile));
#pragma unroll 1
    for (int i = rank_ * blockDim.x + threadIdx.x; i < ahead.count; i += ranks * blockDim.x) {
      const auto [row, column] = ahead.per_row.divide(i);
      const char* address = source + row * ahead.pitch + column * ahead.step;
      asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
    }
  }

  __device__ __forceinline__ void run_item(int s, int number) const {
    const PlaneStage& stage = pass_.stages[s];
    bool exists = number < stage.items;
    if (exchanges(s)) {
      number += rank_ * stage.items;
      exists &= number < pass_.exchange.items;
    }
    const Terms terms(stage.numbering, number);
    const uint32_t place = terms.sum(stage.place) + rank_ * stage.place_per_rank;
    Item item{s == 0,       s + 1 == pass_.stage_count,
              exchanges(s), shared_ + (place & 0xffff) * uint32_t{sizeof(Value)},
              place >> 16,  nullptr};
    const auto locate = [&](const PlaneEnd& end, Value* tile) {
      item.global = tile + terms.sum(end.offset);
      if (lines_ < pass_.lines_per_tile) exists &= terms.sum(end.line) < lines_;
    };
    if (item.first) {
      locate(pass_.source, source_);
    } else if (item.last) {
      locate(pass_.sink, sink_);
    }
    if (!exists) return;
    if (stage.kind == PlaneStage::kRealBins) return real_bins(stage, item);
    RadixList::select(stage.radix, [&](auto radix) { transform<radix.value>(stage, item); });
  }

  static __device__ __forceinline__ Value load(const Value* address) {
    __builtin_assume(__isGlobal(address));
    return *address;
  }

  __device__ __forceinline__ Value signed_source(Value v) const {
    return {v.re, v.im * factors().source_sign};
  }

  __device__ __forceinline__ void store(Value* address, Value v) const {
    __builtin_assume(__isGlobal(address));
    *address = {v.re * factors().sink.re, v.im * factors().sink.im};
  }

  __device__ __forceinline__ uint32_t remote(const Item& item, int r) const {
    const auto [rank, offset] = pass_.exchange.points[r];
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(item.shared + offset), "r"(rank));
    return address;
  }

  template <int R>
  __device__ __forceinline__ void transform(const PlaneStage& stage, const Item& item) const {
    const bool twiddled = stage.kind == PlaneStage::kTwiddledButterfly;
    Value v[R], w[R] = {};
    if (item.first) {
      const Value* point = item.global;
#pragma unroll
      for (int r = 0; r < R; ++r, point += pass_.source.jump) v[r] = load(point);
      const Value* row = static_cast<const Value*>(stage.twiddles) + item.column;
#pragma unroll
      for (int i = 0; i < twiddle_rows(R); ++i, row += stage.span) w[twiddle_power(i)] = load(row);
#pragma unroll
      for (int r = 0; r < R; ++r) v[r] = signed_source(v[r]);
    } else if (item.remote) {
#pragma unroll
      for (int r = 0; r < R; ++r) load_remote(remote(item, r), v[r]);
    } else {
      uint32_t point = item.shared;
#pragma unroll
      for (int r = 0; r < R; ++r, point += stage.jump) v[r] = at(point);
      if (twiddled) {
        uint32_t row = shared_ + stage.cache + item.column * sizeof(Value);
#pragma unroll
        for (int i = 0; i < twiddle_rows(R); ++i, row += stage.span * sizeof(Value)) {
          w[twiddle_power(i)] = at(row);
        }
      }
    }

    if (stage.kind != PlaneStage::kCopy) butterfly(v);

    if (item.last) {
      Value* point = item.global;
#pragma unroll
      for (int r = 0; r < R; ++r, point += pass_.sink.jump) store(point, v[r]);
      return;
    }
    if (twiddled) {
#pragma unroll
      for (int r = 1; r < R; ++r) {
        v[r] = v[r] * (r < 4 || r % 4 == 0 ? w[r] : w[r % 4] * w[r - r % 4]);
      }
    }
    if (item.remote) {
#pragma unroll
      for (int r = 0; r < R; ++r) store_remote(remote(item, r), v[r]);
    } else {
      uint32_t point = opaque(item.shared);
#pragma unroll
      for (int r = 0; r < R; ++r, point += stage.jump) at(point) = v[r];
    }
  }

  // Turns points k and n - k of a row into twice its bins k and n - k, or the bins into the points.
  __device__ __forceinline__ void real_bins(const PlaneStage& stage, const Item& item) const {
    const RealRows& real = pass_.real;
    const uint32_t n = real.points;
    const Value root = load(static_cast<const Value*>(stage.twiddles) + item.column);
    const auto bin = [&](uint32_t k) -> Value& {
      return at(item.shared + (k + __umulhi(k, real.over_group) * real.padding) * sizeof(Value));
    };
    const auto convert = [&](int i, uint32_t k, Value low, Value high) {
      if (i == 0 && k == 0 && real.from_bins) low.im = high.im = 0;
      const auto [even, odd] = split_pair(low, high, root * factors().bins[i]);
      return Pair<T>{even + odd, conj(even - odd)};
    };

    if (item.first) {
      Value low[kPairsEach + 1], high[kPairsEach + 1];
#pragma unroll
      for (int i = 0; i <= kPairsEach; ++i) {
        const uint32_t k = min(item.column + i * stage.span, n / 2);
        low[i] = load(item.global + k), high[i] = load(item.global + (n - k));
      }
#pragma unroll
      for (int i = 0; i <= kPairsEach; ++i) {
        const uint32_t k = item.column + i * stage.span;
        const auto [a, b] = convert(i, k, signed_source(low[i]), signed_source(high[i]));
        if (2 * k <= n) bin(k) = a, bin(n - k) = b;
      }
      return;
    }
#pragma unroll
    for (int i = 0; i <= kPairsEach; ++i) {
      const uint32_t k = item.column + i * stage.span;
      if (2 * k > n) break;
      Value &low = bin(k), &high = bin(n - k);
      const auto [a, b] = convert(i, k, low, k == 0 && !real.from_bins ? low : high);
      if (item.last) {
        store(item.global + k, a), store(item.global + (n - k), b);
      } else {
        low = a, high = b;
      }
    }
  }

  const PlanePass& pass_;
  uint32_t shared_;
  int rank_ = 0;
  uint32_t index_ = blockIdx.x;  // Of the tile.
  uint32_t lines_;
  Value* source_;
  Value* sink_;
};

}  // namespace jaxplug::gpu_fft

#define JAXPLUG_PLANE_KERNEL(name, T, RadixList, in_cluster, registers) \
  extern "C" __global__ void __maxnreg__(registers)                     \
      name(const __grid_constant__ jaxplug::gpu_fft::PlanePass pass) {  \
    using namespace jaxplug::gpu_fft;                                   \
    extern __shared__ double2 shared[];                                 \
    PlaneBlock<T, RadixList, in_cluster>(pass, shared).run();           \
  }
