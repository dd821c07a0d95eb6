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
    if (!length_.has_column_passes()) return;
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
  void launch(const cuda::EmbeddedBinary& binary, std::string_view name, const LaunchConfig& config,
              const Pass& pass) const {
    const cuda::Function& function = runner_.stream.context().function(binary, name);
    if (runner_.stage == cuda::Stage::kExecute) runner_.stream.launch(function, config, pass);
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
    if (rows.dtype == DType::kC64) {
      rows.origin = rows.hop = rows.begin = 0;
      rows.length = rows.end = length_.points();
    }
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
    // A tile of columns is as square as it can be, so that both sides move whole sectors.
    const int log2_lanes = 8 - length_.log2_rest;
    const int64_t neighbours = std::min(std::abs(staging.array.stride), rows);
    const int log2_rows = std::min<int>(std::bit_width<uint64_t>(neighbours - 1),
                                        length_.has_column_passes() ? (log2_lanes + 1) / 2 : 5);
    staging.log2_abreast = log2_rows;
    if (!length_.has_column_passes()) {
      return launch(kernels::convolve_copies, inward ? "convolve_gather" : "convolve_scatter",
                    {ceil_div(rows, kCopyRows) * ceil_div(use.rows.end, kCopySlots), kThreads},
                    staging);
    }
    const int log2_columns = length_.log2_team + 4;
    launch(kernels::convolve_columns,
           inward ? "convolve_columns_forward" : "convolve_columns_inverse",
           {ceil_div(rows, 1 << log2_rows) << (log2_columns - log2_lanes + log2_rows), kThreads},
           ColumnPass{staging, length_.radix, length_.log2_rest, log2_columns, roots_});
  }

  void convolve_rows() const {
    const int slice_length = ceil_div(examples_.count, plan_.slices);
    RowPass pass{.filters = filters_,
                 .examples = examples_,
                 .log2_team = length_.log2_team,
                 .bins = length_.bins(),
                 .log2_cluster = std::countr_zero<unsigned>(plan_.cluster),
                 .slices = static_cast<int>(ceil_div(examples_.count, slice_length)),
                 .slice_length = slice_length,
                 .has_output = plan_.uses[kOutput].buffer != nullptr,
                 .twiddles = twiddles_};
    for (const Role role : kAllRoles) {
      const Use& use = plan_.uses[role];
      if (use.buffer) pass.rows[role] = use.pitch > 0 ? in_scratch(role) : in_array(role);
    }
    if (plan_.terms_offset) pass.rows[kSum] = in_scratch(kSum, *plan_.terms_offset, pass.slices, 1);
    plan_.kernel == RowKernel::kPanels ? launch_panels(pass) : launch_rows(pass);
    if (plan_.terms_offset) add_slices(pass.slices);
  }

  void launch_panels(const RowPass& rows) const {
    const int panel_rows = kPanelTiles * kTilePoints / length_.points();
    const int panels = filters_.count / panel_rows, blocks = runner_.sm_count;
    // Eight panels are two cache lines wide, or more.
    const int log2_abreast =
        std::min(std::countr_zero<uint64_t>(plan_.adjacent_rows / panel_rows), 3);
    const auto run = [&](std::string_view name, int examples) {
      const int tasks = panels * examples;
      // The starts are spread over half of one task's time, which pays only if there are several.
      const int stagger_cycles = tasks >= 6 * blocks ? 1800 : 0;
      launch(kernels::convolve_panels_sm90a, name,
             {.grid = std::min(tasks, blocks),
              .block = {kThreads, 2},
              .shared_memory = kPanelSharedBytes},
             PanelPass{rows, scratch_, tasks, log2_abreast, examples, stagger_cycles});
    };
    run("convolve_panel_spectra", 1);
    run("convolve_panels", examples_.count);
  }

  void launch_rows(const RowPass& pass) const {
    const bool is_plain = plan_.kernel == RowKernel::kContiguous;
    const std::string stem = is_plain                                  ? "convolve_rows"
                             : plan_.kernel == RowKernel::kLongCluster ? "convolve_long"
                                                                       : "convolve_strided";
    const int64_t points = int64_t{length_.points()} * filters_.count * pass.slices;
    launch(is_plain ? kernels::convolve_rows : kernels::convolve_clusters_sm90a,
           stem + (plan_.is_backward() ? "_backward" : "_forward"),
           {.grid = ceil_div(points, plan_.cluster * kTilePoints) * plan_.cluster,
            .block = kThreads,
            .shared_memory = row_pass_shared_bytes(plan_.is_backward()),
            .cluster = plan_.cluster},
           pass);
  }

  void add_slices(int slices) const {
    const Use& sum = plan_.uses[kSum];
    const int pitch = sum.row_bytes() / sizeof(float);
    const SumPass pass{.terms = reinterpret_cast<float*>(scratch_ + *plan_.terms_offset),
                       .totals = reinterpret_cast<float*>(scratch_ + sum.scratch_offset),
                       .slices = slices,
                       .width = length_.has_column_passes() ? pitch : sum.rows.end,
                       .pitch = pitch,
                       .log2_parts = std::min<int>(std::bit_width<unsigned>(slices / 8), 5),
                       .accumulate = examples_.first > 0};
    launch(kernels::convolve_copies, "convolve_sum",
           {filters_.count * ceil_div(pass.width, kThreads >> pass.log2_parts), kThreads}, pass);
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
  const bool is_aligned =
      std::ranges::all_of(std::array{buffers.x, buffers.k, buffers.y, scratch.data},
                          [](void* data) { return reinterpret_cast<uintptr_t>(data) % 16 == 0; });
  gpu_fft::run_stage(
      stream, stage, std::tuple(problem, scratch.bytes, is_aligned), [&](auto& runner) {
        if (assignments(problem)[0].is_zero()) {
          return runner.zero(buffers.y,
                             problem.rows() * problem.y.length * size_of(problem.y.dtype));
        }
        const auto plan = plan_real(problem, stream.context().device(), scratch.bytes, is_aligned);
        require(plan.has_value(), "scratch has ", scratch.bytes,
                " bytes, but this convolution needs ", least_scratch(problem));
        run_plan(runner, *plan, buffers, scratch.data);
      });
}

}  // namespace jaxplug::convolution
