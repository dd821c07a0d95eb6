// Reads and writes a thread's group of lines in global memory.
#pragma once

#include "xla_plugin/ops/dct/kernels/params.h"
#include "xla_plugin/ops/fft/kernels/line_tile.cuh"

namespace jaxplug::gpu_fft {

template <class T>
struct alignas(16) Vector4 {
  Group<T> values;
};

// Lines of any stride and length, a number at a time.
template <class T>
class AnyLines {
 public:
  __device__ __forceinline__ AnyLines(const DctParams& params, const LineTile& layout,
                                      const DctBuffer& buffer, int64_t first_line, int group)
      : params_(params), buffer_(buffer) {
#pragma unroll
    for (int i = 0; i < kGroupLines; ++i) {
      const int slot =
          params.aligned_columns ? group * kGroupLines + i : group + i * layout.groups.value;
      exists_[i] = slot < layout.tile.lines.value && first_line + slot < params.lines;
      starts_[i] = start_of(params, buffer, first_line + slot);
    }
  }

  static __device__ __forceinline__ T* start_of(const DctParams& params, const DctBuffer& buffer,
                                                int64_t line) {
    const auto [outer, column] = params.inner.divide(line);
    return static_cast<T*>(buffer.data) + outer * buffer.length * params.inner.value + column;
  }

  __device__ __forceinline__ Group<T> load(int index) const {
    const int position = buffer_.reversed ? params_.n - 1 - index : index;
    const bool is_stored = static_cast<unsigned>(position) < buffer_.stored;
    const int64_t offset = position * params_.inner.value;
    return each_line([&](int i) { return is_stored && exists_[i] ? starts_[i][offset] : T{0}; });
  }

  template <class F>
  __device__ __forceinline__ void store(int index, F value) const {
    const int64_t offset = (buffer_.reversed ? params_.n - 1 - index : index) * params_.inner.value;
#pragma unroll
    for (int i = 0; i < kGroupLines; ++i) {
      if (exists_[i]) starts_[i][offset] = value(i);
    }
  }

  // Points 4 q to 4 q + 3 of each line.
  __device__ __forceinline__ Group<Group<T>> load_run(int q) const {
    const Group<Group<T>> points = each_line([&](int j) { return load(4 * q + j); });
    return each_line([&](int i) { return each_line([&](int j) { return points[j][i]; }); });
  }

  template <class F>
  __device__ __forceinline__ void store_run(int q, F run) const {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (4 * q + j < params_.n) store(4 * q + j, [&](int i) { return run(i)[j]; });
    }
  }

 private:
  const DctParams& params_;
  const DctBuffer& buffer_;
  Group<T*> starts_;
  Group<bool> exists_;
};

// Whole contiguous lines, whose runs are aligned vectors.
template <class T>
class AlignedRows {
 public:
  __device__ __forceinline__ AlignedRows(const DctParams& params, const LineTile& layout,
                                         const DctBuffer& buffer, int64_t first_line, int group)
      : origin_(buffer.reversed ? 2 * layout.tile.n - 1 : 0), step_(buffer.reversed ? -1 : 1) {
    const int lines = min(params.lines - first_line, int64_t{layout.tile.lines.value});
    T* tile = static_cast<T*>(buffer.data) + first_line * (2 * layout.tile.n);
#pragma unroll
    for (int i = 0; i < kGroupLines; ++i) {
      const int slot = group + i * layout.groups.value;
      exists_[i] = slot < lines;
      starts_[i] = tile + (exists_[i] ? slot * 2 * layout.tile.n : 0);
    }
  }

  __device__ __forceinline__ Group<T> load(int index) const {
    return each_line([&](int i) { return starts_[i][origin_ + index * step_]; });
  }

  template <class F>
  __device__ __forceinline__ void store(int index, F value) const {
#pragma unroll
    for (int i = 0; i < kGroupLines; ++i) {
      if (exists_[i]) starts_[i][origin_ + index * step_] = value(i);
    }
  }

  // Runs are never reversed.
  __device__ __forceinline__ Group<Group<T>> load_run(int q) const {
    return each_line([&](int i) {
      return Vector4<T>(reinterpret_cast<const Vector4<T>*>(starts_[i])[q]).values;
    });
  }

  template <class F>
  __device__ __forceinline__ void store_run(int q, F run) const {
#pragma unroll
    for (int i = 0; i < kGroupLines; ++i) {
      if (exists_[i]) reinterpret_cast<Vector4<T>*>(starts_[i])[q] = {run(i)};
    }
  }

 private:
  int origin_, step_;
  Group<T*> starts_;
  Group<bool> exists_;
};

// Whole strided lines, each group of which is one aligned vector. n is a multiple of 4.
template <class T>
class AlignedColumns {
 public:
  __device__ __forceinline__ AlignedColumns(const DctParams& params, const LineTile& layout,
                                            const DctBuffer& buffer, int64_t first_line, int group)
      : exists_(first_line + group * kGroupLines < params.lines),
        step_(params.inner.value / kGroupLines) {
    const int64_t line = first_line + (exists_ ? group * kGroupLines : 0);
    start_ = reinterpret_cast<Vector4<T>*>(AnyLines<T>::start_of(params, buffer, line));
    if (buffer.reversed) start_ += (params.n - 1) * step_, step_ = -step_;
  }

  __device__ __forceinline__ Group<T> load(int index) const {
    return Vector4<T>(start_[index * step_]).values;
  }

  template <class F>
  __device__ __forceinline__ void store(int index, F value) const {
    if (exists_) start_[index * step_] = {each_line(value)};
  }

  __device__ __forceinline__ Group<Group<T>> load_run(int q) const {
    const Group<Group<T>> points = each_line([&](int j) { return load(4 * q + j); });
    return each_line([&](int i) { return each_line([&](int j) { return points[j][i]; }); });
  }

  template <class F>
  __device__ __forceinline__ void store_run(int q, F run) const {
#pragma unroll
    for (int j = 0; j < 4; ++j) store(4 * q + j, [&](int i) { return run(i)[j]; });
  }

 private:
  bool exists_;
  int64_t step_;
  Vector4<T>* start_;
};

}  // namespace jaxplug::gpu_fft
