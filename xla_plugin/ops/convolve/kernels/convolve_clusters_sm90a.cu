// Convolves long or strided rows in one pass over memory. The blocks of a cluster load them
// together and hand each other the points through their tiles.
#include <jaxplug/cluster.cuh>
#include <jaxplug/shared.cuh>

#include "xla_plugin/ops/convolve/kernels/row_pass.cuh"

namespace jaxplug::convolution {
namespace {

// A thread writes a row's points to the places from which it read the last result. So only where
// no result came between must it wait for the others to be done with their tiles.
struct Exchange {
  __device__ __forceinline__ void expect(bool follows_inverse) const {
    if (!follows_inverse) cluster_arrive();
  }
  __device__ __forceinline__ void finish() const { cluster_wait(); }
};

// One row of 2 to 16 tiles. Each thread transforms some columns, and block b then takes their bin
// b.
struct LongTeam : Exchange {
  __device__ __forceinline__ LongTeam(const RowPass& pass, Value* tile)
      : bin(cluster_rank()),
        log2_bins(pass.log2_cluster),
        share(pass, cluster_index(), bin * kThreads + threadIdx.x, 8 + log2_bins),
        own(tile + tile_index(0, threadIdx.x / 16, threadIdx.x % 16)) {}

  __device__ __forceinline__ bool receive(const Rows&, bool follows_inverse, Value (&v)[16]) const {
    with_radix(log2_bins, [&](auto radix) {
      columns<radix.value, false>(v);
      if (!follows_inverse) cluster_wait();
#pragma unroll
      for (int i = 0; i < 16; ++i) store_remote(place<radix.value>(i), v[i]);
    });
    cluster_sync();
    read_tile<kOuterStride>(own, v);
    return true;
  }

  __device__ __forceinline__ void send(const Rows&, bool is_last, Value (&v)[16]) const {
    write_tile<kOuterStride>(own, v);
    cluster_sync();
    with_radix(log2_bins, [&](auto radix) {
#pragma unroll
      for (int i = 0; i < 16; ++i) load_remote(place<radix.value>(i), v[i]);
      columns<radix.value, true>(v);
    });
    if (is_last) cluster_arrive();
  }

  // The thread's points are R rows of 16 / R columns.
  template <int R, bool kInverse>
  static __device__ __forceinline__ void columns(Value (&v)[16]) {
#pragma unroll
    for (int column = 0; column < 16 / R; ++column) {
      folded_butterfly<R, kInverse, 16 / R>(column, v);
    }
  }

  template <int R>
  __device__ __forceinline__ unsigned place(int i) const {
    return remote_address(own + bin * kOuterStride, i / (16 / R)) +
           i % (16 / R) * R * kOuterStride * sizeof(Value);
  }

  static __device__ __forceinline__ unsigned remote_address(const void* own, unsigned rank) {
    unsigned remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(remote)
        : "r"(shared_address(own)), "r"(rank));
    return remote;
  }
  static __device__ __forceinline__ void store_remote(unsigned address, Value v) {
    asm volatile("st.shared::cluster.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(v.re), "f"(v.im));
  }
  static __device__ __forceinline__ void load_remote(unsigned address, Value& v) {
    asm volatile("ld.shared::cluster.v2.f32 {%0, %1}, [%2];"
                 : "=f"(v.re), "=f"(v.im)
                 : "r"(address));
  }

  int bin, log2_bins;
  Share share;
  Value* own;
};

// Rows that lie side by side, one for each team of the cluster. Neighbouring threads load
// neighbouring rows. A thread's 32 slots travel in eight cells, of which the last four may be
// padding.
struct StridedTeam : Exchange {
  static constexpr int bin = 0;
  static constexpr int kCellPitch = kThreads + 16;

  __device__ __forceinline__ StridedTeam(const RowPass& pass, Value* tile)
      : points(16 << pass.log2_team),
        log2_teams(8 - pass.log2_team),
        log2_rows(pass.log2_cluster + log2_teams),
        row(threadIdx.x & ((1 << log2_rows) - 1)),
        member((cluster_rank() * kThreads + threadIdx.x) >> log2_rows),
        share(pass, (cluster_index() << log2_rows) + row, member, pass.log2_team) {
    // Each team's cells are moved by one, against bank conflicts.
    float4* cells = reinterpret_cast<float4*>(tile);
    const int team = row & ((1 << log2_teams) - 1);
    own = cells + threadIdx.x + (threadIdx.x >> pass.log2_team);
    served = remote_pointer(cells + (team << pass.log2_team) + team + member, row >> log2_teams);
  }

  __device__ __forceinline__ bool receive(const Rows& rows, bool follows_inverse,
                                          Value (&v)[16]) const {
    if (!follows_inverse) cluster_wait();
    write(served, rows, v);
    cluster_sync();
    read(own, rows, v);
    return false;
  }

  __device__ __forceinline__ void send(const Rows& rows, bool is_last, Value (&v)[16]) const {
    __syncthreads();
    write(own, rows, v);
    cluster_sync();
    read(served, rows, v);
    if (is_last) cluster_arrive();
  }

  __device__ __forceinline__ void write(float4* cell, const Rows& rows,
                                        const Value (&v)[16]) const {
#pragma unroll
    for (int i = 0; i < 16; i += 4) {
      cell[i / 4 * kCellPitch] = {v[i].re, v[i + 1].re, v[i + 2].re, v[i + 3].re};
    }
    if (rows.end <= points) return;
#pragma unroll
    for (int i = 0; i < 16; i += 4) {
      cell[(4 + i / 4) * kCellPitch] = {v[i].im, v[i + 1].im, v[i + 2].im, v[i + 3].im};
    }
  }

  __device__ __forceinline__ void read(const float4* cell, const Rows& rows, Value (&v)[16]) const {
#pragma unroll
    for (int i = 0; i < 16; i += 4) {
      const float4 re = cell[i / 4 * kCellPitch];
      const float4 im = rows.end > points ? cell[(4 + i / 4) * kCellPitch] : float4{};
      v[i] = {re.x, im.x}, v[i + 1] = {re.y, im.y}, v[i + 2] = {re.z, im.z};
      v[i + 3] = {re.w, im.w};
    }
  }

  int points, log2_teams, log2_rows;
  int row, member;  // The thread whose points this one loads and stores.
  Share share;
  float4 *own, *served;
};

template <class Team, bool kBackward>
__device__ __forceinline__ void convolve_in_cluster(const RowPass& pass) {
  auto& memory = dynamic_shared<RowMemory<kBackward>>();
  convolve_slice(pass, Team(pass, memory.tile), memory);
}

}  // namespace

#define JAXPLUG_CLUSTER_KERNEL(name, Team, backward, resident)     \
  extern "C" __global__ void __launch_bounds__(kThreads, resident) \
      name(const __grid_constant__ RowPass pass) {                 \
    convolve_in_cluster<Team, backward>(pass);                     \
  }

JAXPLUG_CLUSTER_KERNEL(convolve_long_forward, LongTeam, false, kResidentForward)
JAXPLUG_CLUSTER_KERNEL(convolve_long_backward, LongTeam, true, kResidentBackward)
JAXPLUG_CLUSTER_KERNEL(convolve_strided_forward, StridedTeam, false, kResidentForward)
JAXPLUG_CLUSTER_KERNEL(convolve_strided_backward, StridedTeam, true, kResidentBackward)

}  // namespace jaxplug::convolution
