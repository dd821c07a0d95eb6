// A warp's segments of one operand in shared memory, and their coalesced way there and back.
#pragma once

#include "xla_plugin/ops/recurrence/kernels/numbers.cuh"
#include "xla_plugin/ops/recurrence/kernels/params.h"
#include "xla_plugin/ops/recurrence/kernels/ptx.cuh"

namespace jaxplug::recurrence {

inline constexpr unsigned kWholeWarp = 0xffffffff;

// Where a segment lies in an operand, in elements. Only steps [begin, end) are in the sequence.
struct Span {
  int64_t offset;
  int64_t stride;
  int begin;
  int end;
};

// What shared memory holds for arrays of type Stored.
template <class Stored>
using TileElement = std::conditional_t<std::is_same_v<Stored, Mixed>, float, Stored>;

template <int kBytes>
using Words = std::conditional_t<kBytes == 16, uint4, uint2>;

// Consecutive steps of a segment.
template <class T>
struct Piece {
  static constexpr int kSteps = kVectorBytes / sizeof(T);
  T steps[kSteps];
};

// kContiguous says that neighbouring steps are neighbours in global memory; otherwise neighbouring
// sequences are. Shared memory keeps the same neighbours together.
template <class Stored, bool kContiguous>
class Segments {
 public:
  using T = TileElement<Stored>;

  explicit __device__ Segments(int operand)
      : memory_(dynamic_shared_memory() +
                (operand * blockDim.x + (threadIdx.x - lane())) * kMaxSegmentBytes) {}

  // All lanes call these three together. A fetch takes `await_copies`, a warp barrier and
  // `finish_fetch`, and may spoil the steps outside the span.
  __device__ void fetch(Elements array, Span own, bool has_vectors) const {
    with_stored_type<Stored>(array, [&]<class U>(U) {
      const U* source = static_cast<const U*>(array.data);
      if (has_vectors || kVector == 1) {
        constexpr int kBytes = kVector * sizeof(U);
        for_each_vector(own, own.begin / kVector, [&](T* slot, int64_t offset) {
          copy_async<kBytes>(slot, source + offset);
        });
        // The rest of the last vector may lie past the end of the array.
        if (const int rest = own.end % kVector; kContiguous && rest > 0) {
          const int step = own.end - rest;
          copy_part_async<kBytes>(at(lane(), step), source + own.offset + step, rest * sizeof(U));
        }
      } else {
        for_each_element(own, [&](T* slot, int64_t offset) {
          if constexpr (sizeof(U) >= 4) {
            copy_async<sizeof(U)>(slot, source + offset);
          } else {
            *slot = convert<T>(source[offset]);
          }
        });
      }
    });
  }

  // Vectors of a narrower type have arrived in the first half of their places.
  __device__ void finish_fetch(Elements array, bool has_vectors) const {
    with_stored_type<Stored>(array, [&]<class U>(U) {
      if constexpr (!std::is_same_v<U, T>) {
        if (!has_vectors) return;
#pragma unroll
        for (int i = 0; i < kMaxSegmentBytes / kVectorBytes; ++i) {
          char* slot = memory_ + (i * kWarpSize + lane()) * kVectorBytes;
          move<kVector>(reinterpret_cast<T*>(slot), reinterpret_cast<const U*>(slot));
        }
        __syncwarp();
      }
    });
  }

  // Call it after a warp barrier.
  __device__ void store(Elements array, Span own, bool has_vectors) const {
    with_stored_type<Stored>(array, [&]<class U>(U) {
      U* target = static_cast<U*>(array.data);
      if (has_vectors || kVector == 1) {
        for_each_vector(own, (own.begin + kVector - 1) / kVector,
                        [&](T* slot, int64_t offset) { move<kVector>(target + offset, slot); });
        if constexpr (kContiguous && kVector > 1) store_partial_vectors(target, own);
      } else {
        for_each_element(own, [&](T* slot, int64_t offset) { target[offset] = convert<U>(*slot); });
      }
    });
    __syncwarp();
  }

  // The rest touch only this lane's own segment.
  __device__ Piece<T> read(int index) const {
    Piece<T> piece;
    if constexpr (kContiguous) {
      const uint4 vector = *reinterpret_cast<const uint4*>(at(lane(), index * kVector));
      memcpy(&piece, &vector, sizeof(piece));
    } else {
#pragma unroll
      for (int i = 0; i < kVector; ++i) piece.steps[i] = *at(lane(), index * kVector + i);
    }
    return piece;
  }

  __device__ void write(int index, const Piece<T>& piece) const {
    if constexpr (kContiguous) {
      uint4 vector;
      memcpy(&vector, &piece, sizeof(piece));
      *reinterpret_cast<uint4*>(at(lane(), index * kVector)) = vector;
    } else {
#pragma unroll
      for (int i = 0; i < kVector; ++i) *at(lane(), index * kVector + i) = piece.steps[i];
    }
  }

  // `steps` is a whole number of pieces.
  __device__ void fill(int steps, T value) const { pad({}, steps, value); }

  // Sets the steps outside the span.
  __device__ void pad(Span span, int steps, T value) const {
    if (span.begin == 0 && span.end == steps) return;
    Piece<T> piece;
#pragma unroll
    for (T& step : piece.steps) step = value;
    constexpr int kUnroll = kContiguous ? kMaxSegmentBytes / kVectorBytes : 1;
#pragma unroll kUnroll
    for (int step = 0; step < kMaxSegmentBytes / sizeof(T); step += kVector) {
      if (step + kVector <= span.begin || step >= span.end) write(step / kVector, piece);
    }
    // Unrolled, as the whole block waits for the few threads that have these steps.
    const int before = span.begin / kVector * kVector, after = span.end / kVector * kVector;
#pragma unroll
    for (int i = 0; i < kVector - 1; ++i) {
      if (kContiguous && before + i < span.begin) *at(lane(), before + i) = value;
      if (after < span.end && after + i + 1 >= span.end) *at(lane(), after + i + 1) = value;
    }
  }

 private:
  static constexpr int kVector = Piece<T>::kSteps;

  template <class To, class From>
  static __device__ To convert(From x) {
    if constexpr (std::is_same_v<To, From>) {
      return x;
    } else {
      return narrow<To>(widen(x));
    }
  }

  // In one load and one store, which may overlap.
  template <int kCount, class To, class From>
  static __device__ void move(To* target, const From* source) {
    const auto bits = *reinterpret_cast<const Words<kCount * sizeof(From)>*>(source);
    From from[kCount];
    memcpy(from, &bits, sizeof(from));
    To to[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) to[i] = convert<To>(from[i]);
    Words<sizeof(to)> converted;
    memcpy(&converted, to, sizeof(to));
    *reinterpret_cast<Words<sizeof(to)>*>(target) = converted;
  }

  static __device__ unsigned lane() { return threadIdx.x % kWarpSize; }

  __device__ T* at(unsigned owner, unsigned step) const {
    if constexpr (kContiguous) {
      // Swizzled, so that owners who read the same piece do not meet in a bank.
      const unsigned swizzle = owner * kVectorBytes % kMaxSegmentBytes;
      const unsigned byte = step * unsigned{sizeof(T)};
      return reinterpret_cast<T*>(memory_ + (owner * kMaxSegmentBytes + (byte ^ swizzle)));
    } else {
      return reinterpret_cast<T*>(memory_) + (step * kWarpSize + owner);
    }
  }

  // The ends of a sequence may share their vectors with its neighbours.
  template <class U>
  __device__ void store_partial_vectors(U* target, Span own) const {
    if ((own.begin | own.end) % kVector == 0) return;
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      const int bound = side == 0 ? own.begin : own.end;
      if (bound % kVector == 0) continue;
      const Piece<T> piece = read(bound / kVector);
      const int first = bound / kVector * kVector;
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const int step = first + i;
        if (step >= own.begin && step < own.end)
          target[own.offset + step] = convert<U>(piece.steps[i]);
      }
    }
  }

  // These call `visit(slot, offset)` for this lane's share of what the warp's spans hold. Owners
  // pack what the others need to know, which saves shuffles.

  // Along time, it takes a segment's vectors from `first`, as far as they are whole.
  template <class Visit>
  __device__ void for_each_vector(Span own, int first, Visit visit) const {
    if constexpr (kContiguous) {
      constexpr unsigned kVectors = kMaxSegmentBytes / kVectorBytes;
      const unsigned wanted = ((1u << own.end / kVector) - 1) >> first << first;
      const unsigned vector = lane() % kVectors;
#pragma unroll
      for (unsigned owner = 0; owner < kWarpSize; owner += kWarpSize / kVectors) {
        const unsigned mine = owner + lane() / kVectors;
        const int64_t packed = __shfl_sync(kWholeWarp, own.offset << kVectors | wanted, mine);
        const int64_t offset = (packed >> kVectors) + vector * kVector;
        if (static_cast<unsigned>(packed) >> vector & 1) visit(at(mine, vector * kVector), offset);
      }
    } else {
      const unsigned owner = lane() % (kWarpSize / kVector) * kVector;
      down_rows<8>(kVector == 1 ? own : span_of(owner, own), owner, kVector, visit);
    }
  }

  template <class Visit>
  __device__ void for_each_element(Span own, Visit visit) const {
    // Halves go through registers, so only unrolling has several in flight.
    constexpr int kUnroll = sizeof(T) < 4 ? 16 : std::is_same_v<T, Stored> ? 8 : 4;
    if constexpr (kContiguous) {
      constexpr unsigned kSteps = kMaxSegmentBytes / sizeof(T);
#pragma unroll 4
      for (unsigned element = lane(), round = 0; round < kSteps; ++round, element += kWarpSize) {
        const Span span = span_of(element / kSteps, own);
        const int step = element % kSteps;
        if (step >= span.begin && step < span.end)
          visit(at(element / kSteps, step), span.offset + step);
      }
    } else {
      down_rows<kUnroll>(own, lane(), 1, visit);
    }
  }

  // For interleaved sequences, of which the warp takes `rows` steps at a time.
  template <int kUnroll, class Visit>
  __device__ void down_rows(Span span, unsigned owner, int rows, Visit visit) const {
    int step = lane() / (kWarpSize / rows);
    int64_t offset = span.offset + step * span.stride;
#pragma unroll kUnroll
    for (; step < span.end; step += rows, offset += rows * span.stride)
      visit(at(owner, step), offset);
  }

  static __device__ Span span_of(unsigned owner, Span own) {
    const int64_t packed =
        __shfl_sync(kWholeWarp, own.offset << 16 | own.begin << 8 | own.end, owner);
    return {packed >> 16, own.stride, static_cast<int>(packed >> 8 & 0xff),
            static_cast<int>(packed & 0xff)};
  }

  char* memory_;
};

}  // namespace jaxplug::recurrence
