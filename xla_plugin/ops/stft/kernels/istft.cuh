// The inverse short-time transform. A block transforms a tile of frames, adds them up, stores the
// rows that are complete, and carries the others to its next tile. It begins a few frames before
// its segment, so blocks share nothing and every run adds in the same order.
#pragma once

#include <limits>

#include "xla_plugin/ops/fft/kernels/line_tile.cuh"
#include "xla_plugin/ops/fft/kernels/signal.h"
#include "xla_plugin/ops/stft/kernels/params.h"

namespace jaxplug::gpu_fft {

// A fixed kernel takes frames and hops that are both even.
template <class T, int kFixed = kAnyLayout>
class Synthesis {
 public:
  using Value = Complex<T>;

  __device__ __forceinline__ explicit Synthesis(const IstftParams& params)
      : params_(params), tile_(layout_of<kFixed>(params.layout).tile), shared_(params.layout) {
    const auto [signal, segment] = params.segments.divide(blockIdx.x);
    signal_ = signal;
    begin_ = params.first_row + segment * params.segment_rows;
  }

  __device__ __forceinline__ void run() const {
    const int lines = tile_.lines.value, carried = (params_.frame_rows - 1) * params_.width.value;
    T* carries = reinterpret_cast<T*>(shared_.memory() + lines * tile_.line_pitch);
    CudaThreads::for_each(carried, [&](int i) { carries[i] = 0; });
    int turn = 0;
#pragma unroll 1
    for (int64_t frame = max(begin_ - (params_.frame_rows - 1), int64_t{0}); frame < end();
         frame += lines) {
      load(frame);
      shared_.transform();
      if (kFixed != kAnyLayout || (is_packed() && params_.width.value % 2 == 0)) {
        overlap_add<2>(frame, carries + turn, carries + (carried - turn));
      } else {
        overlap_add<1>(frame, carries + turn, carries + (carried - turn));
      }
      turn = carried - turn;
      __syncthreads();
    }
  }

 private:
  static constexpr int kRows = 4;  // That a thread sums at once.

  __device__ __forceinline__ int64_t end() const {
    return min(begin_ + params_.segment_rows, params_.end_row);
  }
  __device__ __forceinline__ bool is_packed() const {
    return kFixed != kAnyLayout || params_.n_fft != tile_.n;
  }

  // The forward transform of the conjugate bins gives the samples.
  __device__ __forceinline__ void load(int64_t first_frame) const {
    const int points = tile_.n, bins = (is_packed() ? points : points / 2) + 1,
              groups = shared_.layout().groups.value;
    const int64_t frame = first_frame + shared_.group();
    const Value* first =
        static_cast<const Value*>(params_.z) + (signal_ * params_.frames + frame) * bins;
    const auto exists = each_line(
        [&](int i) { return i < tile_.lines.value && frame + i * groups < params_.frames; });
    const auto read = [&](int k, bool is_real) {
      return each_line([&](int i) {
        const Value bin = exists[i] ? table_entry<T>(first, i * groups * bins + k) : Value{};
        return Value{bin.re, is_real ? 0 : -bin.im};
      });
    };
    if (!is_packed()) {
      return shared_.for_each(bins, [&](int k) {
        const Group<Value> z = read(k, k == 0);
        shared_.put(k, [&](int i) { return z[i]; });
        if (k > 0) shared_.put(points - k, [&](int i) { return conj(z[i]); });
      });
    }
    shared_.for_each(points / 2 + 1, [&](int k) {
      const Group<Value> low = read(k, k == 0), high = read(points - k, k == 0);
      const Value w = table_entry<T>(params_.ramp, k);
      const auto pairs = each_line([&](int i) { return split_pair(low[i], high[i], w); });
      shared_.put(k, [&](int i) { return pairs[i].even + pairs[i].odd; });
      if (k > 0) shared_.put(points - k, [&](int i) { return conj(pairs[i].even - pairs[i].odd); });
    });
  }

  // Neighbouring samples, which a thread sums together.
  template <int kCount>
  struct alignas(kCount * sizeof(T)) Samples {
    T values[kCount];

    __device__ __forceinline__ void add_product(const Samples& a, const Samples& b) {
#pragma unroll
      for (int c = 0; c < kCount; ++c) values[c] += a.values[c] * b.values[c];
    }
    static __device__ __forceinline__ Samples& at(T* address) {
      return *reinterpret_cast<Samples*>(address);
    }
  };

  // Rows count from the tile's first frame. Part t of a frame is its samples from t * width on.
  template <int kCount>
  __device__ __forceinline__ void overlap_add(int64_t first_frame, T* carried, T* next) const {
    using Run = Samples<kCount>;
    const int lines = tile_.lines.value, width = params_.width.value, parts = params_.frame_rows;
    const int rows = lines + parts - 1;
    const T* window = static_cast<const T*>(params_.window);
    T* samples = reinterpret_cast<T*>(shared_.memory());
    // The signal's frames, as far as they matter to these rows.
    const int earlier = min(first_frame, int64_t{parts});
    const unsigned present = earlier + min(params_.frames - first_frame, int64_t{rows});
    const Span span = span_from(first_frame);

    CudaThreads::for_each((rows + kRows - 1) / kRows * width / kCount, [&](int number) {
      const auto [quotient, column] = params_.width.divide(number * kCount);
      const int row = quotient * kRows;
      Run sums[kRows] = {}, envelopes[kRows] = {};
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (row + i < parts - 1) sums[i] = Run::at(carried + (row + i) * width + column);
      }
      const int last = params_.normalize && row < lines ? parts : min(parts, row + kRows);
#pragma unroll 1
      for (int t = max(row - lines + 1, 0), j = t * width + column; t < last && j < params_.n_fft;
           ++t, j += width) {
        Run w;
#pragma unroll
        for (int c = 0; c < kCount; ++c) w.values[c] = __ldg(window + j + c);
        const bool is_pair = kCount == 2 || is_packed();
        T* part = samples + 2 * shared_.layout().bin_place(is_pair ? j >> 1 : j) +
                  (kCount == 1 && is_pair ? j & 1 : 0);
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          const int line = row + i - t;
          if (static_cast<unsigned>(line) < lines)
            sums[i].add_product(w, Run::at(part + line * 2 * tile_.line_pitch));
          if (static_cast<unsigned>(line + earlier) < present) envelopes[i].add_product(w, w);
        }
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (row + i < lines) {
#pragma unroll
          for (int c = 0; c < kCount; ++c) {
            store(span, (row + i) * params_.hop + column + c, sums[i].values[c],
                  envelopes[i].values[c]);
          }
        } else if (row + i < rows) {
          Run::at(next + (row + i - lines) * width + column) = sums[i];
        }
      }
    });
  }

  // The samples of y that are this block's, and how far the first lies after a tile's first row.
  struct Span {
    T* data;
    int64_t offset;
    uint64_t count;
  };

  __device__ __forceinline__ Span span_from(int64_t row) const {
    const int64_t first = max(begin_ * params_.hop, params_.start);
    const int64_t last = min(end() * params_.hop, params_.start + params_.length);
    return {static_cast<T*>(params_.y) + signal_ * params_.length + (first - params_.start),
            first - row * params_.hop, static_cast<uint64_t>(last - first)};
  }

  __device__ __forceinline__ void store(const Span& span, int64_t sample, T sum, T envelope) const {
    const uint64_t index = sample - span.offset;
    const bool is_uncovered = params_.normalize && envelope < std::numeric_limits<T>::min();
    const T divisor = (params_.normalize && !is_uncovered ? envelope : 1) * params_.n_fft;
    if (index < span.count) span.data[index] = is_uncovered ? 0 : sum / divisor;
  }

  const IstftParams& params_;
  const Tile& tile_;
  SharedLines<T, kFixed> shared_;
  int64_t signal_;
  int64_t begin_;  // The segment's first row.
};

}  // namespace jaxplug::gpu_fft
