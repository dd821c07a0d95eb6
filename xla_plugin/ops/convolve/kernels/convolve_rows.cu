// Convolves rows whose samples are contiguous.
#include <jaxplug/shared.cuh>

#include "xla_plugin/ops/convolve/kernels/row_pass.cuh"

namespace jaxplug::convolution {
namespace {

class Team {
 public:
  __device__ __forceinline__ explicit Team(const RowPass& pass) : pass_(pass) {
    const uint32_t number = (blockIdx.x << (8 - pass.log2_team)) + (threadIdx.x >> pass.log2_team);
    const uint32_t row = number / pass.bins;
    bin = number % pass.bins;
    filter_ = row % pass.filters.count;
    slice_ = row / pass.filters.count;
  }

  __device__ __forceinline__ void load(Role role, int step, Value (&v)[16]) const {
    const Rows& rows = pass_.rows[role];
    const Row row = find(rows, example(step), role == kFilter ? slice_ < pass_.slices : has(step));
    if (rows.dtype != DType::kC64) return load_points(run(rows, row), 16, rows.dtype, v);
#pragma unroll
    for (Value& point : v) point = {};
    for_each_point(rows, row, [&](int r, Value& point) { v[r] = point; });
  }

  __device__ __forceinline__ void store(Role role, int step, const Value (&v)[16]) const {
    const Rows& rows = pass_.rows[role];
    const Row row = find(rows, role == kSum ? slice_ : example(step),
                         role == kSum ? slice_ < pass_.slices : has(step));
    if (rows.dtype != DType::kC64) return store_points(run(rows, row), 16, rows.dtype, v);
    for_each_point(rows, row, [&](int r, Value& point) { point = v[r]; });
  }

  int bin;

 private:
  __device__ __forceinline__ int member() const {
    return threadIdx.x & ((1 << pass_.log2_team) - 1);
  }
  __device__ __forceinline__ int example(int step) const {
    return slice_ * pass_.slice_length + step;
  }
  __device__ __forceinline__ bool has(int step) const {
    return example(step) < pass_.examples.count;
  }
  __device__ __forceinline__ Row find(const Rows& rows, int example, bool exists) const {
    return locate(pass_, rows, filter_, example, exists);
  }
  __device__ __forceinline__ Run run(const Rows& rows, Row row) const {
    return Run(rows, row, member(), pass_.log2_team);
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_point(const Rows& rows, Row row, Visit visit) const {
    if (row.end == 0) return;
    const int team = 1 << pass_.log2_team;
    Value* first = static_cast<Value*>(rows.data) + row.offset + (bin * 16 * team + member());
    __builtin_assume(__isGlobal(first));
#pragma unroll
    for (int r = 0; r < 16; ++r) visit(r, first[r * team]);
  }

  const RowPass& pass_;
  int filter_, slice_;
};

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads, 3)
    convolve_rows_forward(const __grid_constant__ RowPass pass) {
  Team team(pass);
  convolve_slice(pass, team, dynamic_shared<RowMemory<false>>());
}

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    convolve_rows_backward(const __grid_constant__ RowPass pass) {
  Team team(pass);
  convolve_slice(pass, team, dynamic_shared<RowMemory<true>>());
}

}  // namespace jaxplug::convolution
