// Where a block of the single-tile kernel works, and how its shared memory is laid out.
#pragma once

#include "xla_plugin/ops/matmul/kernels/operand.cuh"

namespace jaxplug::matmul {

// The rows or columns that a block multiplies. TMA is slow on boxes that cross the end of an array,
// so the last ones move back, and leave the results before `wanted` to their neighbours.
struct Span {
  int wanted, first;

  __device__ Span(int wanted, int last_first) : wanted(wanted), first(min(wanted, last_first)) {}
};

// Shared memory holds barriers, and then stages, which the results replace in the end.
class SingleTileBlock {
 public:
  enum NamedBarrier { kBarriersReady = 1, kStagesRead, kSumsReady, kResultsStored };

  struct Barriers {
    Mbarrier full[kMaxSingleTileStages], empty[kMaxSingleTileStages];
  };
  static_assert(sizeof(Barriers) <= kSingleTileBarrierBytes);

  __device__ SingleTileBlock(uint8_t* bytes, const SingleTileParameters& p)
      : p(p), barriers(*reinterpret_cast<Barriers*>(bytes)), bytes_(bytes) {}

  __device__ Place place() const {
    const int near = blockIdx.x >> p.split_shift, far = blockIdx.y;
    return p.goes_down ? Place{far, near} : Place{near, far};
  }

  __device__ Span rows() const { return {place().y * p.rows, p.last_row}; }

  __device__ Span columns(int panel) const {
    return {(place().x * p.panels + panel) * kPanelColumns, p.last_column};
  }

  __device__ int split() const { return blockIdx.x & ((1 << p.split_shift) - 1); }

  __device__ Range steps() const {
    const int begin = split() * p.split_steps;
    return {begin, min(begin + p.split_steps, p.steps)};
  }

  __device__ uint8_t* results() const { return bytes_ + kSingleTileBarrierBytes; }

  // In the first stage. The panels of B come first, and then A.
  __device__ uint8_t* b(int panel) const { return results() + panel * kPanelBytes; }
  __device__ uint8_t* a() const { return b(p.panels); }

  const SingleTileParameters& p;
  Barriers& barriers;

 private:
  uint8_t* bytes_;
};

// A consumer warp's way round the stages.
class SingleTileReader {
 public:
  // Lane i tells block i of those that share the loads.
  __device__ SingleTileReader(const SingleTileBlock& block, int steps)
      : block_(block),
        empty_(remote_address(block.barriers.empty,
                              min(lane_index(), block.p.sharers - 1) + block.split())),
        refilled_steps_(lane_index() < block.p.sharers ? max(steps - block.p.stages, 0) : 0) {}

  // Returns the next stage, once it is full.
  __device__ int wait() {
    const DynamicRingPosition position = next_;
    next_.advance(block_.p.stages);
    block_.barriers.full[position.stage].wait(position.parity);
    return position.stage;
  }

  // Nobody waits after the last use of a stage, so that arrival could find its block gone.
  __device__ void release(int stage, int step) const {
    arrive_if(unsigned(step) < refilled_steps_, empty_ + stage * sizeof(Mbarrier));
  }

 private:
  const SingleTileBlock& block_;
  const unsigned empty_, refilled_steps_;
  DynamicRingPosition next_;
};

}  // namespace jaxplug::matmul
