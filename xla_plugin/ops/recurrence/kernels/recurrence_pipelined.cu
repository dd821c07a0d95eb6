// The recurrence and its backward pass for many sequences that are neighbours in memory, in any mix
// of float16, bfloat16 and float32. It is the plain loop, with a thread for each sequence.
//
// Producer warps keep several stages of rows on their way from memory. Two groups of consumer warps
// take the stages in turn: while one runs the loop and stores its results, the other reads the next
// stage into registers. One barrier a stage paces them all.
#include "xla_plugin/ops/recurrence/kernels/pipeline.h"
#include "xla_plugin/ops/recurrence/kernels/ptx.cuh"
#include "xla_plugin/ops/recurrence/kernels/rules.cuh"

namespace jaxplug::recurrence {
namespace {

constexpr int kLanesPerRow = kProducerThreads / kVectorBytes;
constexpr int kBytesPerCopy = kLanesPerRow * kVectorBytes;  // Of a row, by its lanes together.

__device__ int misalignment(int64_t bytes) { return bytes & (kVectorBytes - 1); }

// A strip's rows in one array, in the order of the walk and in elements.
struct Rows {
  int64_t first;
  int32_t stride;
};

// One operand's stages in shared memory. A row has the same alignment here as in global memory,
// so whole vectors can carry it wherever it starts.
template <int kStripWidth>
struct Ring {
  __device__ Ring(Elements array, Rows rows, char* memory)
      : array(array),
        rows(rows),
        size(array.dtype == DType::kF32 ? 4 : 2),
        pitch(kStripWidth * size + kVectorBytes + misalignment(rows.stride * size)),
        memory(memory + misalignment(rows.first * size)) {}

  static constexpr int stage_bytes(int size) { return Pipeline{kStripWidth}.stage_bytes(size); }

  __device__ void read(int slot, int column, float (&values)[kStageRows]) const {
    with_stored_type<Mixed>(array, [&]<class U>(U) {
      const char* start = memory + slot * stage_bytes(sizeof(U)) + column * sizeof(U);
#pragma unroll
      for (int i = 0; i < kStageRows; ++i) {
        values[i] = widen(*reinterpret_cast<const U*>(start + i * pitch));
      }
    });
  }

  Elements array;
  Rows rows;
  int size;   // Of an element.
  int pitch;  // In bytes.
  char* memory;
};

// One producer thread's share of filling a ring. Its rows are a multiple of kVectorBytes apart, so
// they all are aligned alike.
template <int kStripWidth>
class Copier {
 public:
  // `rows` is 0 for an operand that is not needed.
  __device__ Copier(const Ring<kStripWidth>& ring, int64_t rows, int columns, int thread)
      : stride_(int64_t{ring.rows.stride} * ring.size * kVectorBytes),
        pitch_(ring.pitch * kVectorBytes),
        stage_bytes_(ring.stage_bytes(ring.size)) {
    const int row = thread / kLanesPerRow;
    const int64_t start = (ring.rows.first + int64_t{row} * ring.rows.stride) * ring.size;
    const int skip = thread % kLanesPerRow * kVectorBytes - misalignment(start);
    source_ = static_cast<const char*>(ring.array.data) + start + skip;
    target_ = ring.memory + row * ring.pitch + skip;
    bytes_ = columns * ring.size - skip;
    rows_ = rows - row;
  }

  __device__ void fetch_next(int slot) {
#pragma unroll
    for (int i = 0; i < kStageRows / kVectorBytes; ++i, source_ += stride_, rows_ -= kVectorBytes) {
      char* target = target_ + slot * stage_bytes_ + i * pitch_;
#pragma unroll
      for (int byte = 0; byte <= kStripWidth * sizeof(float); byte += kBytesPerCopy) {
        if (rows_ > 0 && byte < bytes_) {
          copy_part_async<kVectorBytes>(target + byte, source_ + byte,
                                        min(bytes_ - byte, kVectorBytes));
        }
      }
    }
  }

 private:
  const int64_t stride_;
  const int pitch_;
  const int stage_bytes_;
  const char* source_;
  char* target_;
  int bytes_;     // From this thread's first vector to the end of a row.
  int32_t rows_;  // From its next row to the last.
};

template <class Rule, int kStripWidth, int kStages>
class Strip {
 public:
  explicit __device__ Strip(const PipelineParams& params)
      : problem_(params.problem),
        length_(problem_.length),
        stages_((length_ + kTurnRows - 1) / kTurnRows * kConsumerGroups),
        first_column_(blockIdx.x % params.strips * kStripWidth),
        columns_(min(problem_.inner - first_column_, int64_t{kStripWidth})),
        first_sequence_(blockIdx.x / params.strips * problem_.inner + first_column_),
        input_(problem_.input, rows_of(problem_.offset(first_sequence_)), dynamic_shared_memory()),
        a_(problem_.a, rows_of(problem_.a_layout.offset(first_sequence_)),
           dynamic_shared_memory() + ring_bytes(input_.size)),
        earlier_(problem_.states, {input_.rows.first + input_.rows.stride, input_.rows.stride},
                 dynamic_shared_memory() + ring_bytes(input_.size) +
                     (a_varies() ? ring_bytes(a_.size) : 0)) {}

  __device__ void run() const {
    constexpr int kConsumers = kConsumerGroups * kStripWidth;
    if (threadIdx.x >= kConsumers) return produce(threadIdx.x - kConsumers);
    consume(threadIdx.x / kStripWidth, threadIdx.x % kStripWidth);
  }

 private:
  static constexpr bool kIsBackward = std::is_same_v<Rule, Backward>;
  static constexpr int kConsumerGroups = 2;
  static constexpr int kTurnRows = kConsumerGroups * kStageRows;

  static constexpr int ring_bytes(int size) {
    return Pipeline{kStripWidth, kStages}.ring_bytes(size);
  }

  static __device__ void next_stage() { named_barrier_sync(1, Pipeline{kStripWidth}.threads()); }

  __device__ bool a_varies() const { return problem_.a_layout.time_stride != 0; }
  __device__ bool wants_a_grad() const { return kIsBackward && problem_.a_grad; }

  __device__ Rows rows_of(int64_t offset) const {
    const int32_t stride = problem_.inner;
    return problem_.descending ? Rows{offset + (problem_.length - 1) * stride, -stride}
                               : Rows{offset, stride};
  }

  // Each barrier hands over a full stage, and takes back the one before it.
  __device__ void produce(int thread) const {
    Copier input(input_, length_, columns_, thread);
    Copier a(a_, a_varies() ? length_ : 0, columns_, thread);
    Copier earlier(earlier_, wants_a_grad() ? length_ - 1 : 0, columns_, thread);
    int slot = 0;
#pragma unroll 1
    for (int stage = 1 - kStages; stage < stages_ + 1; ++stage) {
      if (stage >= 0) {
        await_copies_except<kStages - 2>();
        next_stage();
      }
      input.fetch_next(slot);
      a.fetch_next(slot);
      if constexpr (kIsBackward) earlier.fetch_next(slot);
      commit_copies();
      slot = slot + 1 == kStages ? 0 : slot + 1;
    }
  }

  __device__ void consume(int group, int column) const {
    __shared__ float states[kStripWidth];
    const bool exists = column < columns_;
    const int64_t sequence = first_sequence_ + column;
    float initial = 0, a[kStageRows], x[kStageRows], earlier[kStageRows];
    if (exists && problem_.initial) initial = read_element<Mixed>(problem_.initial, sequence);
    if (exists && !a_varies()) {
      const float constant = read_element<Mixed>(problem_.a, problem_.a_layout.offset(sequence));
#pragma unroll
      for (float& each : a) each = constant;
    }
    if (group == 0) states[column] = kIsBackward ? 0 : initial;

    if (group == 1) next_stage();
#pragma unroll 1
    for (uint32_t stage = group; stage < stages_; stage += kConsumerGroups) {
      const int first = stage * kStageRows, rows = exists ? length_ - first : 0;
      next_stage();
      if (a_varies()) a_.read(stage % kStages, column, a);
      input_.read(stage % kStages, column, x);
      if (wants_a_grad()) earlier_.read(stage % kStages, column, earlier);

      next_stage();
      float state = states[column];
      for_each_row(rows, [&](int i) { x[i] = Rule::step(a[i], x[i], state); });
      states[column] = state;

      const int64_t offset = input_.rows.first + int64_t{first} * input_.rows.stride + column;
      store(problem_.output, offset, rows, x);
      if (kIsBackward && rows > 0 && rows <= kStageRows) {
        if (problem_.initial_grad) write_element<Mixed>(problem_.initial_grad, sequence, state);
#pragma unroll
        for (int i = 0; i < kStageRows; ++i) earlier[i] = i + 1 == rows ? initial : earlier[i];
      }
      if (wants_a_grad()) {
#pragma unroll
        for (int i = 0; i < kStageRows; ++i) x[i] = multiply(x[i], earlier[i]);
        store(problem_.a_grad, offset, rows, x);
      }
    }
    if (group == 0) next_stage();
  }

  // A full stage needs no tests.
  template <class Body>
  static __device__ void for_each_row(int rows, Body body) {
    if (rows >= kStageRows) {
#pragma unroll
      for (int i = 0; i < kStageRows; ++i) body(i);
    } else if (rows > 0) {
#pragma unroll
      for (int i = 0; i < kStageRows - 1; ++i) {
        if (i < rows) body(i);
      }
    }
  }

  __device__ void store(Elements array, int64_t offset, int rows,
                        const float (&values)[kStageRows]) const {
    with_stored_type<Mixed>(array, [&]<class U>(U) {
      U* start = static_cast<U*>(array.data) + offset;
      for_each_row(rows, [&](int i) { start[i * input_.rows.stride] = narrow<U>(values[i]); });
    });
  }

  const Problem& problem_;
  const int length_;
  const int stages_;
  const int first_column_;
  const int columns_;
  const int64_t first_sequence_;
  const Ring<kStripWidth> input_;
  const Ring<kStripWidth> a_;
  const Ring<kStripWidth> earlier_;  // The state before each step.
};

}  // namespace

#define JAXPLUG_PIPELINED_KERNEL(name, Rule, pipeline)                \
  extern "C" __global__ void __launch_bounds__(pipeline.threads(), 1) \
      name(const __grid_constant__ PipelineParams params) {           \
    Strip<Rule, pipeline.width, pipeline.stages>(params).run();       \
  }

JAXPLUG_PIPELINED_KERNEL(forward_narrow, Forward, kNarrowPipeline)
JAXPLUG_PIPELINED_KERNEL(forward_wide, Forward, kWidePipeline)
JAXPLUG_PIPELINED_KERNEL(backward_narrow, Backward, kNarrowPipeline)

}  // namespace jaxplug::recurrence
