// Convolves contiguous rows that a block holds, or the bins that a pass over columns has left.
#include <jaxplug/shared.cuh>

#include "xla_plugin/ops/convolve/kernels/row_pass.cuh"

namespace jaxplug::convolution {
namespace {

// Each thread loads the points that it transforms.
struct Team {
  __device__ __forceinline__ Team(const RowPass& pass, uint32_t number)
      : bin(number % pass.bins),
        share(pass, number / pass.bins,
              (bin * 16 << pass.log2_team) + (threadIdx.x & ((1 << pass.log2_team) - 1)),
              pass.log2_team) {}

  __device__ __forceinline__ void expect(bool) const {}
  __device__ __forceinline__ bool receive(const Rows&, bool follows_inverse, Value (&)[16]) const {
    return follows_inverse;
  }
  __device__ __forceinline__ void send(const Rows&, bool, Value (&)[16]) const {}
  __device__ __forceinline__ void finish() const {}

  int bin;
  Share share;
};

template <bool kBackward>
__device__ __forceinline__ void convolve_rows(const RowPass& pass) {
  const Team team(pass, (blockIdx.x << (8 - pass.log2_team)) + (threadIdx.x >> pass.log2_team));
  convolve_slice(pass, team, dynamic_shared<RowMemory<kBackward>>());
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads, kResidentForward)
    convolve_rows_forward(const __grid_constant__ RowPass pass) {
  convolve_rows<false>(pass);
}

extern "C" __global__ void __launch_bounds__(kThreads, kResidentBackward)
    convolve_rows_backward(const __grid_constant__ RowPass pass) {
  convolve_rows<true>(pass);
}

}  // namespace jaxplug::convolution
