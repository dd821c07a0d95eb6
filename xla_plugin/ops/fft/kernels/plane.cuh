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

template <class T, PlaneMode kMode>
class PlaneBlock {
 public:
  using Value = Complex<T>;
  static constexpr bool kInCluster = kMode == PlaneMode::kInCluster;
  static constexpr bool kPaired = kMode == PlaneMode::kPaired;

  __device__ __forceinline__ PlaneBlock(const PlanePass& pass, void* shared)
      : pass_(pass), shared_(opaque(__cvta_generic_to_shared(shared))) {
    if constexpr (kInCluster) rank_ = cluster_rank(), index_ = cluster_index();
    const auto [outer, tile] = pass.tiles.divide_short(index_);
    lines_ = tile == pass.last_tile ? pass.last_lines : 0;
    source_ = origin(pass.source, outer, tile) + rank_ * pass.source.rank_stride;
    sink_ = origin(pass.sink, outer, tile) + rank_ * pass.sink.rank_stride;
  }

  // Runs any stages with these radices.
  template <class RadixList>
  __device__ __forceinline__ void run() const {
    begin([&] {
#pragma unroll 1
      for (int s = 1 + threadIdx.x / 32; s < pass_.stage_count; s += blockDim.x / 32) {
        cache_twiddles(pass_.stages[s], threadIdx.x % 32, 32);
      }
    });
    // One loop for the stages and their rounds, so that nothing is hoisted out of the inner one.
#pragma unroll 1
    for (int s = 0, done = 0;;) {
      const PlaneStage& stage = pass_.stages[s];
      const Role role{s == 0, s + 1 == pass_.stage_count, exchanges(s)};
      with_item(stage, role, done + threadIdx.x, [&](const Item& item) {
        if (stage.kind == PlaneStage::kRealBins) return real_bins(stage, item);
        RadixList::select(stage.radix,
                          [&](auto radix) { transform<radix.value>(stage, stage.kind, item); });
      });
      done += blockDim.x;
      if (done < stage.items) continue;
      if (role.last) break;
      end_stage(s == 0, exchanges(s) || exchanges(s + 1));
      done = 0, ++s;
    }
    end();
  }

  // Runs these stages, written as unrolled_code() gives them.
  template <int... kCodes>
  __device__ __forceinline__ void run_unrolled() const {
    begin([&] {
      int s = 0;
      ((s > 0 && kCodes > 0 ? cache_twiddles(pass_.stages[s], threadIdx.x, blockDim.x) : void(),
        ++s),
       ...);
    });
    int s = 0;
    (run_stage<kCodes>(s++, sizeof...(kCodes)), ...);
    end();
  }

 private:
  struct Role {
    bool first, last, remote;
  };

  // One butterfly, or one run of pairs of bins.
  struct Item : Role {
    uint32_t shared;
    uint32_t column;
    Value* global;     // In the first and the last stage.
    bool has_partner;  // Whether a pair has its second row.
  };

  static __device__ __forceinline__ Value* origin(const PlaneEnd& end, uint32_t outer,
                                                  uint32_t tile) {
    return static_cast<Value*>(end.data) +
           (uint64_t{outer} * end.outer_stride + uint64_t{tile} * end.tile_stride);
  }

  // The strides count as if every pair had both rows, and those of the source count reals.
  __device__ __forceinline__ Value* paired_address(bool in_source, uint32_t tile, uint32_t missing,
                                                   uint32_t offset) const {
    const PlaneEnd& end = in_source ? pass_.source : pass_.sink;
    const uint32_t row = in_source ? pass_.real.points : pass_.real.points / 2 + 1;
    const uint64_t index = uint64_t{tile} * end.tile_stride + offset - uint64_t{missing} * row;
    return reinterpret_cast<Value*>(static_cast<T*>(end.data) + (in_source ? index : 2 * index));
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

  template <class CacheTwiddles>
  __device__ __forceinline__ void begin(CacheTwiddles cache_twiddles) const {
    // No block of a cluster may be written to before it runs.
    if (exchanges(0)) cluster_arrive_relaxed();
    cache_twiddles();
    if (exchanges(0)) cluster_wait();
  }

  // Nor may it be read after it has ended.
  __device__ __forceinline__ void end() const {
    if (kInCluster && pass_.exchange.stage > 0) cluster_arrive_relaxed(), cluster_wait();
  }

  __device__ __forceinline__ void end_stage(bool is_first, bool across_cluster) const {
    if (is_first) {
      prefetch();
      asm volatile("cp.async.wait_all;" ::: "memory");
    }
    if (kInCluster && across_cluster) {
      cluster_sync();
    } else {
      __syncthreads();
    }
  }

  template <int kCode>
  __device__ __forceinline__ void run_stage(int s, int count) const {
    const PlaneStage& stage = pass_.stages[s];
    const bool first = s == 0, last = s + 1 == count;
    const Role role{first, last, (first || last) && exchanges(s)};
    int done = 0;
#pragma unroll 1
    do {
      with_item(stage, role, done + threadIdx.x, [&](const Item& item) {
        if constexpr (kCode == 0) {
          real_bins(stage, item);
        } else if constexpr (kCode > 0) {
          transform<kCode>(stage, PlaneStage::kTwiddledButterfly, item);
        } else {
          transform<-kCode>(stage, PlaneStage::kButterfly, item);
        }
      });
    } while ((done += blockDim.x) < stage.items);
    if (!last) end_stage(first, role.remote || (s + 2 == count && exchanges(s + 1)));
  }

  // Later stages would each wait for theirs: a cluster's barrier empties the L1 cache, and a small
  // launch never fills it.
  __device__ __forceinline__ void cache_twiddles(const PlaneStage& stage, int first,
                                                 int step) const {
#pragma unroll 1
    for (int i = first; i < stage.cached; i += step) {
      const uint32_t to = shared_ + stage.cache + i * sizeof(Value);
      const Value* from = static_cast<const Value*>(stage.twiddles) + i;
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from),
                   "n"(sizeof(Value)));
    }
  }

  // Keeps memory busy while the few blocks that fit a multiprocessor all compute.
  __device__ __forceinline__ void prefetch() const {
    const Prefetch& ahead = pass_.prefetch;
    if (ahead.tiles_ahead == 0) return;
    const int ranks = kInCluster ? cluster_size() : 1;
    const uint32_t index = opaque(index_) + ahead.tiles_ahead;
    if (index * ranks >= gridDim.x) return;
    const auto [outer, tile] = pass_.tiles.divide_short(index);
    if (tile == pass_.last_tile && pass_.last_lines != 0) return;
    const Value* first = origin(pass_.source, outer, tile);
    if constexpr (kPaired) {
      const auto [missing, pair] = pass_.pairs.per_plane.divide_short(tile * pass_.pairs.per_tile);
      first = paired_address(true, tile, missing, 0);
    }
    const char* source = reinterpret_cast<const char*>(first);
#pragma unroll 1
    for (int i = rank_ * blockDim.x + threadIdx.x; i < ahead.count; i += ranks * blockDim.x) {
      const auto [row, column] = ahead.per_row.divide(i);
      const char* address = source + row * ahead.pitch + column * Prefetch::kStep;
      asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
    }
  }

  // Calls body with the item of this number, if there is one.
  template <class Body>
  __device__ __forceinline__ void with_item(const PlaneStage& stage, Role role, int number,
                                            Body body) const {
    bool exists = number < stage.items;
    if (role.remote) {
      number += rank_ * stage.items;
      exists &= number < pass_.exchange.items;
    }
    const Terms terms(stage.numbering, number);
    const uint32_t place = terms.sum(stage.place) + rank_ * stage.place_per_rank;
    Item item{role, shared_ + (place & 0xffff) * uint32_t{sizeof(Value)}, place >> 16, nullptr};
    const auto locate = [&](const PlaneEnd& end, Value* tile) {
      item.global = tile + terms.sum(end.offset);
      if (lines_ != 0) exists &= terms.sum(end.line) < lines_;
    };
    if (kPaired && (role.first || role.last)) {
      const PlaneEnd& end = role.first ? pass_.source : pass_.sink;
      const uint32_t line = terms.sum(end.line);
      const auto [missing, pair] =
          pass_.pairs.per_plane.divide_short(index_ * pass_.pairs.per_tile + line);
      item.has_partner = pair + 1 != pass_.pairs.per_plane.value;
      item.global = paired_address(role.first, index_, missing, terms.sum(end.offset));
      if (lines_ != 0) exists &= line < lines_;
    } else if (role.first) {
      locate(pass_.source, source_);
    } else if (role.last) {
      locate(pass_.sink, sink_);
    }
    if (exists) body(item);
  }

  template <class Element>
  static __device__ __forceinline__ Element load(const Element* address) {
    __builtin_assume(__isGlobal(address));
    return *address;
  }

  template <int R>
  __device__ __forceinline__ void load_points(const Item& item, Value (&v)[R]) const {
    if constexpr (kPaired) {
      const T* sample = reinterpret_cast<const T*>(item.global);
#pragma unroll
      for (int r = 0; r < R; ++r, sample += pass_.source.jump) {
        v[r] = {load(sample), item.has_partner ? load(sample + pass_.real.points) : 0};
      }
    } else {
      const Value* point = item.global;
#pragma unroll
      for (int r = 0; r < R; ++r, point += pass_.source.jump) v[r] = load(point);
    }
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
  __device__ __forceinline__ void transform(const PlaneStage& stage, PlaneStage::Kind kind,
                                            const Item& item) const {
    const bool twiddled = kind == PlaneStage::kTwiddledButterfly;
    Value v[R], w[R] = {};
    if (item.first) {
      load_points(item, v);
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

    if (kind != PlaneStage::kCopy) butterfly(v);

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
  // Those of a pair of rows give twice bin k of each.
  __device__ __forceinline__ void real_bins(const PlaneStage& stage, const Item& item) const {
    const RealRows& real = pass_.real;
    const uint32_t n = opaque(real.points), step = opaque(stage.span);
    const Value root = load(static_cast<const Value*>(stage.twiddles) + item.column);
    const auto bin = [&](uint32_t k) -> Value& {
      return at(item.shared + (k + __umulhi(k, real.over_group) * real.padding) * sizeof(Value));
    };
    const auto convert = [&](int i, uint32_t k, Value low, Value high) {
      if (i == 0 && k == 0 && real.from_bins) low.im = high.im = 0;
      const auto [even, odd] = split_pair(low, high, root * factors().bins[i]);
      return Pair<T>{even + odd, conj(even - odd)};
    };

    if (!kPaired && item.first) {
      Value low[kPairsEach + 1], high[kPairsEach + 1];
#pragma unroll
      for (int i = 0; i <= kPairsEach; ++i) {
        const uint32_t k = min(item.column + i * step, n / 2);
        low[i] = load(item.global + k), high[i] = load(item.global + (n - k));
      }
#pragma unroll
      for (int i = 0; i <= kPairsEach; ++i) {
        const uint32_t k = item.column + i * step;
        const auto [a, b] = convert(i, k, signed_source(low[i]), signed_source(high[i]));
        if (2 * k <= n) bin(k) = a, bin(n - k) = b;
      }
      return;
    }
#pragma unroll
    for (int i = 0; i <= kPairsEach; ++i) {
      const uint32_t k = item.column + i * step;
      if (2 * k > n) break;
      Value &low = bin(k), &high = bin(n - k);
      if constexpr (kPaired) {
        const auto [a, b] = split_pair(low, k == 0 ? low : high, {-1, 0});
        store(item.global + k, a);
        if (item.has_partner) store(item.global + (n / 2 + 1 + k), b);
        continue;
      }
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
  uint32_t rank_ = 0;
  uint32_t index_ = blockIdx.x;  // Of the tile.
  uint32_t lines_;               // If it lacks some, or else 0.
  Value* source_;
  Value* sink_;
};

}  // namespace jaxplug::gpu_fft

// The last argument is the method of PlaneBlock to call.
#define JAXPLUG_PLANE_KERNEL(name, T, mode, registers, ...)            \
  extern "C" __global__ void __maxnreg__(registers)                    \
      name(const __grid_constant__ jaxplug::gpu_fft::PlanePass pass) { \
    using namespace jaxplug::gpu_fft;                                  \
    extern __shared__ double2 shared[];                                \
    PlaneBlock<T, PlaneMode::mode>(pass, shared).__VA_ARGS__();        \
  }
