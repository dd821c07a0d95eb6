// Each chunk of rows takes up to three passes: into the scratch, through the row kernel, and out.
// The outer two transform the columns of long rows, and only copy strided ones that are short.
#include "xla_plugin/ops/convolve/cuda/real_run.h"

#include <algorithm>
#include <bit>

#include "embedded_kernels.h"
#include "xla_plugin/core/ceil_div.h"
#include "xla_plugin/core/error.h"
#include "xla_plugin/ops/convolve/cuda/real_plan.h"
#include "xla_plugin/ops/convolve/segments.h"
#include "xla_plugin/ops/fft/cuda/device_runner.h"

namespace jaxplug::convolution {
namespace {

using gpu_fft::TableKey;

// Strides that put consecutive numbers `stride` apart. Returns the offset of the first.
int64_t pack(const Numbering& axes, int64_t stride, int64_t* strides) {
  const int64_t offset = axes.first * stride;
  for (int axis = 0; axis < axes.rank; stride *= axes.sizes[axis++].value) strides[axis] = stride;
  return offset;
}

class Launcher {
 public:
  Launcher(gpu_fft::DeviceRunner& runner, const RealPlan& plan, const Buffers& buffers,
           void* scratch)
      : runner_(runner),
        plan_(plan),
        length_(plan.length),
        buffers_(buffers),
        scratch_(static_cast<std::byte*>(scratch)),
        filters_(plan.filters),
        examples_(plan.examples) {
    const int middle = 1 << (length_.log2_team - 4);
    TableKey twiddles{TableKey::kTwiddles, DType::kF32, 256 * middle, 0, {16, 16}};
    if (middle > 1) twiddles.radices = {16, middle, 16};
    twiddles_ = static_cast<const Value*>(runner.table(twiddles));
    if (length_.log2_rest == 0) return;
    const int order = 4 * length_.bins();
    roots_ = static_cast<const Value*>(runner.table({TableKey::kRamp, DType::kF32, order, order}));
  }

  void run() {
    for_each_chunk(filters_, plan_.filters.count, plan_.chunk_filters, [&] {
      move(kFilter, true);
      for_each_chunk(examples_, plan_.examples.count, plan_.chunk_examples, [&] {
        move(kInput, true);
        move(kPrimal, true);
        convolve_rows();
        move(kOutput, false);
      });
      move(kSum, false);
    });
  }

 private:
  // Every chunk has the same kernels, so the initialize stage needs only the first.
  template <class Body>
  void for_each_chunk(Numbering& axes, int64_t count, int64_t size, Body body) {
    for (int64_t first = 0; first < count; first += size) {
      axes.first = first, axes.count = std::min(size, count - first);
      body();
      if (runner_.stage == cuda::Stage::kInitialize) return;
    }
  }

  template <class Pass>
  void launch(const cuda::EmbeddedBinary& binary, std::string_view name, int64_t blocks,
              const Pass& pass, int shared_bytes = 0) const {
    const cuda::Function& function = runner_.stream.context().function(binary, name);
    if (runner_.stage == cuda::Stage::kInitialize) return;
    runner_.stream.launch(function,
                          {.grid = blocks, .block = kThreads, .shared_memory = shared_bytes}, pass);
  }

  static bool is_per_filter(Role role) { return role == kFilter || role == kSum; }

  Rows in_array(Role role) const {
    Rows rows = plan_.uses[role].rows;
    rows.data = buffers_.*plan_.uses[role].buffer;
    return rows;
  }

  // With the given distances, in rows, between filters and between examples.
  Rows in_scratch(Role role, int64_t byte_offset, int64_t filter_rows, int64_t example_rows) const {
    const Use& use = plan_.uses[role];
    Rows rows = use.rows;
    rows.data = scratch_ + byte_offset;
    rows.dtype = use.staged_dtype;
    rows.stride = 1;
    rows.offset = -pack(filters_, filter_rows * use.pitch, rows.filter_strides) -
                  pack(examples_, example_rows * use.pitch, rows.example_strides);
    // Every point of a long row is there, even where its samples are not.
    if (rows.dtype == DType::kC64) rows.origin = rows.hop = 0, rows.length = rows.end;
    return rows;
  }

  Rows in_scratch(Role role) const {
    const int64_t offset = plan_.uses[role].scratch_offset;
    if (is_per_filter(role)) return in_scratch(role, offset, 1, 0);
    return plan_.examples_first ? in_scratch(role, offset, examples_.count, 1)
                                : in_scratch(role, offset, 1, filters_.count);
  }

  void move(Role role, bool inward) const {
    const Use& use = plan_.uses[role];
    if (use.pitch == 0) return;
    Staging staging{in_array(role), in_scratch(role), filters_, examples_, plan_.examples_first};
    if (is_per_filter(role)) staging.examples = {.rank = 1, .first = 0, .count = 1};
    const int64_t rows = staging.filters.count * staging.examples.count;
    if (length_.bins() == 1) {
      return launch(kernels::convolve_copies, inward ? "convolve_gather" : "convolve_scatter",
                    ceil_div(rows, kCopyRows) * ceil_div(use.slots, kCopySlots), staging);
    }
    // A tile is as square as it can be, so that both sides move whole sectors.
    const int log2_lanes = 8 - length_.log2_rest;
    const int64_t neighbours = std::min(std::abs(staging.array.stride), rows);
    const int log2_rows = std::min<int>(std::bit_width<uint64_t>(neighbours - 1),
                                        (log2_lanes + 1) / 2 + knob("CONV_TILE", 0));
    const int log2_columns = length_.log2_team + 4;
    launch(kernels::convolve_columns,
           inward ? "convolve_columns_forward" : "convolve_columns_inverse",
           ceil_div(rows, 1 << log2_rows) << (log2_columns - log2_lanes + log2_rows),
           ColumnPass{staging, length_.radix, length_.log2_rest, log2_columns, log2_rows, roots_});
  }

  void convolve_rows() const {
    const int slice_length = ceil_div(examples_.count, plan_.slices);
    RowPass pass{.filters = filters_,
                 .examples = examples_,
                 .log2_team = length_.log2_team,
                 .bins = length_.bins(),
                 .slices = static_cast<int>(ceil_div(examples_.count, slice_length)),
                 .slice_length = slice_length,
                 .has_output = plan_.uses[kOutput].buffer != nullptr,
                 .twiddles = twiddles_};
    for (const Role role : {kFilter, kInput, kOutput, kPrimal, kSum}) {
      const Use& use = plan_.uses[role];
      if (use.buffer) pass.rows[role] = use.pitch > 0 ? in_scratch(role) : in_array(role);
    }
    if (plan_.terms_offset) pass.rows[kSum] = in_scratch(kSum, *plan_.terms_offset, pass.slices, 1);
    const bool backward = plan_.uses[kSum].buffer != nullptr;
    const int64_t points = int64_t{length_.points()} * filters_.count * pass.slices;
    launch(kernels::convolve_rows, backward ? "convolve_rows_backward" : "convolve_rows_forward",
           ceil_div(points, kTilePoints), pass, row_pass_shared_bytes(backward));
    if (plan_.terms_offset) add_slices(pass.slices);
  }

  void add_slices(int slices) const {
    const Use& sum = plan_.uses[kSum];
    const int pitch = sum.row_bytes() / sizeof(float);
    const SumPass pass{.terms = reinterpret_cast<float*>(scratch_ + *plan_.terms_offset),
                       .totals = reinterpret_cast<float*>(scratch_ + sum.scratch_offset),
                       .slices = slices,
                       .width = length_.bins() > 1 ? pitch : sum.slots,
                       .pitch = pitch,
                       .accumulate = examples_.first > 0};
    launch(kernels::convolve_copies, "convolve_sum",
           filters_.count * ceil_div(pass.width, SumPass::kWidth), pass);
  }

  gpu_fft::DeviceRunner& runner_;
  const RealPlan& plan_;
  RowLength length_;
  const Buffers& buffers_;
  std::byte* scratch_;
  Numbering filters_, examples_;  // Those of the current chunk.
  const Value* twiddles_;
  const Value* roots_ = nullptr;
};

}  // namespace

void run_plan(gpu_fft::DeviceRunner& runner, const RealPlan& plan, const Buffers& buffers,
              void* scratch) {
  Launcher(runner, plan, buffers, scratch).run();
}

void run(const cuda::Stream& stream, cuda::Stage stage, const RealProblem& problem,
         const Buffers& buffers, Scratch scratch) {
  if (problem.rows() == 0 || problem.y.length == 0) return;
  gpu_fft::run_stage(stream, stage, std::pair(problem, scratch.bytes), [&](auto& runner) {
    if (assignments(problem)[0].is_zero()) {
      return runner.zero(buffers.y, problem.rows() * problem.y.length * size_of(problem.y.dtype));
    }
    const auto plan = plan_real(problem, runner.sm_count, scratch.bytes);
    require(plan.has_value(), "scratch has ", scratch.bytes, " bytes, but this convolution needs ",
            least_scratch(problem));
    run_plan(runner, *plan, buffers, scratch.data);
  });
}

}  // namespace jaxplug::convolution
