// Brings a consumer thread the scales of its rows and columns, one step ahead of their use. They
// are read in the order in which they are stored.
//
// Steps count from the start of the whole sum. For steps `first` to `end`, call start(), and then
// advance() in each step, after which operator[] gives that step's scales.
#pragma once

#include "xla_plugin/ops/matmul/kernels/storage.cuh"

namespace jaxplug::matmul {

__device__ __forceinline__ uint64_t step_offset(const Scales& scales, unsigned step) {
  return uint64_t{step >> scales.step_shift} * scales.step_stride;
}

// For kLines lines of one operand, `spacing` apart. The four lanes that hold the same lines each
// load the scales of one of the next four steps, and hand them round.
template <int kLines>
class ScaleReader {
 public:
  __device__ ScaleReader(const Scales& scales, int matrix, int first_line, int spacing, int lines)
      : scales_(scales) {
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      // A line beyond the last, whose results are not stored, takes the last one's scales.
      const unsigned block = min(first_line + i * spacing, lines - 1) >> scales.line_shift;
      starts_[i] =
          scales.data + matrix * scales.matrix_stride + uint64_t{block} * scales.line_stride;
      loaded_[i] = 1;  // for an operand with no scales
    }
  }

  __device__ void start(int first, int end) {
    if (!scales_.data) return;
    const uint64_t offset = step_offset(scales_, min(first + lane_index() % kLanes, end - 1));
#pragma unroll
    for (int i = 0; i < kLines; ++i) loaded_[i] = __ldg(starts_[i] + offset);
  }

  __device__ void advance(int step, int first, int end) {
    const int lane = (step - first) % unsigned{kLanes};
#pragma unroll
    for (int i = 0; i < kLines; ++i) current_[i] = __shfl_sync(~0u, loaded_[i], lane, kLanes);
    if (lane == kLanes - 1) start(step + 1, end);
  }

  __device__ float operator[](int line) const { return current_[line]; }

 private:
  static constexpr int kLanes = 4;

  const Scales& scales_;
  const float* starts_[kLines];
  float loaded_[kLines], current_[kLines];
};

// For 128 columns that each have their own scale, stored beside their neighbours'. Each lane loads
// four, and the warp hands them round through `buffer`, which must be its own and idle.
class ColumnScaleReader {
 public:
  __device__ ColumnScaleReader(const Scales& scales, int matrix, int first_column, int columns,
                               StoreBuffer& buffer)
      : scales_(scales),
        start_(scales.data + matrix * scales.matrix_stride +
               min(first_column + 4 * lane_index(), columns - 4)),
        pairs_(reinterpret_cast<Pairs*>(buffer)) {}

  __device__ void start(int first, int end) {
    loaded_ =
        __ldg(reinterpret_cast<const float4*>(start_ + step_offset(scales_, min(first, end - 1))));
  }

  __device__ void advance(int step, int, int end) {
    const int lane = lane_index();
    __syncwarp();
    pairs_[lane % 2 * 2].at[lane / 2] = {loaded_.x, loaded_.y};
    pairs_[lane % 2 * 2 + 1].at[lane / 2] = {loaded_.z, loaded_.w};
    __syncwarp();
    current_ = pairs_[lane % 4];
    start(step + 1, end);
  }

  // Counts the columns of which this thread holds sums.
  __device__ float operator[](int index) const {
    return index % 2 ? current_.at[index / 2].y : current_.at[index / 2].x;
  }

 private:
  // Those of one lane in four, padded so that the next one's begin in other banks.
  struct alignas(16) Pairs {
    float2 at[16 + 2];
  };

  const Scales& scales_;
  const float* start_;
  Pairs* pairs_;
  float4 loaded_;
  Pairs current_;
};

}  // namespace jaxplug::matmul
