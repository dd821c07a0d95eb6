#include "xla_plugin/ops/matmul/decode.h"

#include <algorithm>
#include <bit>
#include <initializer_list>
#include <utility>
#include <vector>

#include "xla_plugin/core/batch.h"
#include "xla_plugin/core/error.h"

namespace jaxplug::matmul {
namespace {

void check_count(const Array& array, size_t leading_axes) {
  const Shape shape = array.shape.first(leading_axes);
  if (std::ranges::count(shape, 0) > 0) return;
  int64_t count = 1;
  for (int64_t size : shape) {
    require(size <= kMaxCount / count, array.name, " holds more than ", kMaxCount, " matrices");
    count *= size;
  }
}

// The batch of a result whose examples have `example_rank` axes.
Batch batch_of(const Array& result, size_t example_rank) {
  const size_t rank = result.shape.size();
  require(example_rank <= rank && rank <= example_rank + kMaxBatchAxes, result.name, " must have ",
          example_rank, " to ", example_rank + kMaxBatchAxes, " axes, not ", rank);
  check_count(result, rank - example_rank);
  return Batch(result.shape, rank - example_rank);
}

// The shape of one example of `array`, which must have this rank.
Shape example(const Batch& batch, const Array& array, size_t rank) {
  require(array.shape.size() == batch.rank() + rank, array.name, " must have ", batch.rank() + rank,
          " axes, ", batch.rank(), " of them the batch's, not ", array.shape.size());
  for (int64_t size : array.shape) {
    require(size <= kMaxCount, array.name, " has an axis longer than ", kMaxCount);
  }
  check_count(array, batch.rank());
  require(batch.size() == 0 || batch.entries(array.shape) > 0, array.name,
          " has an empty batch axis");
  return batch.example(array.shape);
}

void expect(const Batch& batch, const Array& array, std::initializer_list<int64_t> expected) {
  const Shape shape = example(batch, array, expected.size());
  require(std::ranges::equal(shape, expected), array.name, " must end in ", ShapeText{expected},
          ", not ", ShapeText{shape});
}

Broadcast broadcast(const Batch& batch, const Array& array) {
  Broadcast broadcast;
  for (int axis = batch.rank() - 1, i = 0; axis >= 0 && batch.size() > 0; --axis, ++i) {
    broadcast.extents[i] = batch.shape()[axis];
    broadcast.strides[i] = broadcast.extents[i] > 1 ? batch.stride(array.shape, axis) : 0;
    if (broadcast.strides[i] != 0) broadcast.axes = i + 1;
  }
  return broadcast;
}

Matrices matrices(const Batch& batch, const Array& array, bool transposed) {
  return {array.data, transposed, batch.entries(array.shape), broadcast(batch, array)};
}

bool is_half(DType dtype) { return dtype == DType::kBF16 || dtype == DType::kF16; }

// What all the targets ask of their two factors and their result.
Problem start_problem(const Batch& batch, const Array& a, const Array& b, const Array& result,
                      Scratch scratch, bool has_scales = false) {
  if (has_scales) {
    require(is_fp8(a.dtype) || is_half(a.dtype), a.name,
            " must be e4m3, e5m2, bfloat16 or float16");
    require(is_fp8(b.dtype), b.name, " must be e4m3 or e5m2");
    require(is_half(result.dtype) || result.dtype == DType::kF32, result.name,
            " must be bfloat16, float16 or float32");
  } else {
    require(is_half(a.dtype), a.name, " must be bfloat16 or float16");
    require(b.dtype == a.dtype, b.name, " must have the dtype of ", a.name);
    require(result.dtype == a.dtype || result.dtype == DType::kF32, result.name,
            " must be float32 or have the dtype of ", a.name);
  }
  for (const Array* array : {&a, &b, &result}) {
    const int multiple = is_fp8(array->dtype) ? 16 : 8;
    require(array->shape.size() >= 2, array->name, " must have at least 2 axes");
    require(array->shape.back() % multiple == 0, "the last axis of ", array->name,
            " must be a multiple of ", multiple, ", not ", array->shape.back(),
            "; pad it with zeros");
  }
  if (scratch.bytes > 0) check_aligned("scratch", scratch.data, 128);
  return {.type = a.dtype,
          .batch = batch.size(),
          .epilogue = {.type = result.dtype},
          .result = result.data,
          .scratch = scratch.data,
          .scratch_bytes = scratch.bytes};
}

Activation parse_activation(std::string_view name) {
  if (name == "relu") return Activation::kRelu;
  if (name == "gelu") return Activation::kGelu;
  if (name == "silu") return Activation::kSilu;
  require(name == "none", "activation must be none, relu, gelu or silu, not '", name, "'");
  return Activation::kNone;
}

void add_groups(Problem& problem, const Batch& batch, const GroupedCall& call, Grouping grouping,
                int64_t count) {
  require(call.sizes.dtype == DType::kS32, call.sizes.name, " must be int32");
  require(call.offset.dtype == DType::kS32, call.offset.name, " must be int32");
  require(call.scratch.bytes >= kMinGroupedScratch, "scratch must hold at least ",
          kMinGroupedScratch, " bytes, not ", call.scratch.bytes);
  const int64_t size_count = example(batch, call.sizes, 1)[0];
  expect(batch, call.offset, {});
  const Array& grouped = grouping == Grouping::kRows ? call.rhs : call.result;
  check_count(grouped, grouped.rank() - 2);
  problem.groups = {.grouping = grouping,
                    .count = static_cast<int32_t>(count),
                    .sizes = static_cast<const int32_t*>(call.sizes.data),
                    .size_count = static_cast<int32_t>(size_count),
                    .sizes_batch = broadcast(batch, call.sizes),
                    .offset = static_cast<const int32_t*>(call.offset.data),
                    .offset_batch = broadcast(batch, call.offset)};
}

// `values` is (..., lines, depth).
Scales decode_scales(const Array& values, const OperandScales& scales) {
  const auto& [array, block_lines, block_depth, transposed] = scales;
  const auto count = [&](int64_t size, int64_t block, int64_t least) {
    require(block == 0 ||
                (least <= block && block <= kMaxCount && std::has_single_bit<uint64_t>(block)),
            "a block of ", array.name, " has the size ", block,
            ", which must be 0 or a power of two from ", least);
    return block == 0 ? 1 : ceil_div(size, block);
  };
  const uint32_t down = count(values.shape[values.rank() - 2], block_lines, 1);
  const uint32_t along = count(values.shape.back(), block_depth, kScaledTileK);
  std::vector<int64_t> shape(values.shape.begin(), values.shape.end() - 2);
  shape.insert(shape.end(), {transposed ? along : down, transposed ? down : along});
  require(array.dtype == DType::kF32 && std::ranges::equal(array.shape, shape), array.name,
          " must be float32, of shape ", ShapeText{shape});
  const auto shift = [](uint64_t block) { return block == 0 ? 0 : std::countr_zero(block); };
  return {.data = static_cast<const float*>(array.data),
          .line_shift = shift(block_lines),
          .step_shift = shift(block_depth / kScaledTileK),
          .line_stride = block_lines == 0 ? 0
                         : transposed     ? 1
                                          : along,
          .step_stride = along == 1   ? 0
                         : transposed ? down
                                      : 1,
          .matrix_stride = int64_t{down} * along};
}

Scaling decode_scaling(const Array& a, const Array& b, const ProductScales& scales) {
  if (!is_fp8(a.dtype)) {
    require(element_count(scales.a.array.shape) == 0, scales.a.array.name, " must be empty, since ",
            a.name, " is not FP8");
    return {a.dtype, b.dtype, {}, decode_scales(b, scales.b)};
  }
  Scaling scaling{a.dtype, b.dtype, decode_scales(a, scales.a), decode_scales(b, scales.b)};
  const auto& [array, block_lines, _, transposed] = scales.b;
  require(block_lines <= 1 || block_lines >= 128, "a block of ", array.name,
          " must have 1 column or at least 128, not ", block_lines);
  if (block_lines != 1) return scaling;
  check_aligned(array.name, array.data, 16);
  if (scaling.b.step_stride == 0) scaling.columns = std::exchange(scaling.b, {}).data;
  require(scaling.columns || transposed, array.name, " must be transposed, for blocks of 1 column");
  return scaling;
}

// Examples that differ only in A are one tall product, which fills its tiles better.
void fold_batch_into_rows(Problem& p, const Array& a, const Array& result) {
  const bool only_a_varies = p.b.batch.axes == 0 && p.epilogue.bias_batch.axes == 0;
  const size_t axes = result.shape.size() - 2;
  if (!only_a_varies || p.a.transposed || p.batch * p.m > kMaxCount) return;
  if (!std::ranges::equal(a.shape.first(axes), result.shape.first(axes))) return;
  if (p.scaling) {
    const Scales& rows = p.scaling->a;
    if (rows.line_shift != 0 || rows.line_stride * p.m != rows.matrix_stride) return;
  }
  p.m *= p.batch;
  p.batch = 1;
  p.a = {p.a.data};
}

}  // namespace

void check_aligned(std::string_view name, const void* data, int bytes) {
  require(reinterpret_cast<uintptr_t>(data) % bytes == 0, name, " must start on a ", bytes,
          "-byte boundary");
}

Problem decode_dense(const DenseCall& call) {
  const Batch batch = batch_of(call.result, 2);
  Problem p =
      start_problem(batch, call.a, call.b, call.result, call.scratch, call.scales.has_value());
  const Shape a = example(batch, call.a, 2);
  p.m = a[call.transpose_a];
  p.k = a[!call.transpose_a];
  p.n = example(batch, call.b, 2)[!call.transpose_b];
  expect(batch, call.b, {call.transpose_b ? p.n : p.k, call.transpose_b ? p.k : p.n});
  expect(batch, call.result, {p.m, p.n});
  p.a = matrices(batch, call.a, call.transpose_a);
  p.b = matrices(batch, call.b, call.transpose_b);
  if (call.scales) p.scaling = decode_scaling(call.a, call.b, *call.scales);
  p.overlapped = call.overlapped;
  p.epilogue.activation = parse_activation(call.activation);
  if (const auto& bias = call.bias) {
    require(is_half(bias->dtype) || bias->dtype == DType::kF32, bias->name,
            " must be bfloat16, float16 or float32");
    expect(batch, *bias, {p.n});
    check_aligned(bias->name, bias->data, 8);
    p.epilogue.bias = bias->data;
    p.epilogue.bias_type = bias->dtype;
    p.epilogue.bias_batch = broadcast(batch, *bias);
  }
  if (const auto& addend = call.addend) {
    require(
        addend->dtype == call.result.dtype && std::ranges::equal(addend->shape, call.result.shape),
        addend->name, " must have the shape and dtype of ", call.result.name);
    p.epilogue.accumulate = true;
    p.addend = addend->data;
  }
  fold_batch_into_rows(p, call.a, call.result);
  require(!p.widens_b() || p.k > 0, call.a.name, " is not FP8, so it must have columns");
  require(!p.widens_b() || std::max(p.batch, p.m) <= kMaxSingleTileGrid, call.a.name,
          " is not FP8, so it may have at most ", kMaxSingleTileGrid, " rows and matrices");
  return p;
}

Problem decode_grouped(const GroupedCall& call, bool transpose_rhs) {
  const Batch batch = batch_of(call.result, 2);
  Problem p =
      start_problem(batch, call.lhs, call.rhs, call.result, call.scratch, call.scales.has_value());
  const Shape lhs = example(batch, call.lhs, 2), rhs = example(batch, call.rhs, 3);
  p.m = lhs[0];
  p.k = lhs[1];
  p.n = rhs[transpose_rhs ? 1 : 2];
  expect(batch, call.rhs, {rhs[0], transpose_rhs ? p.n : p.k, transpose_rhs ? p.k : p.n});
  expect(batch, call.result, {p.m, p.n});
  p.a = matrices(batch, call.lhs, false);
  p.b = matrices(batch, call.rhs, transpose_rhs);
  if (call.scales) p.scaling = decode_scaling(call.lhs, call.rhs, *call.scales);
  require(!p.widens_b(), call.lhs.name, " must be e4m3 or e5m2");
  add_groups(p, batch, call, Grouping::kRows, rhs[0]);
  return p;
}

Problem decode_grouped_gradient(const GroupedCall& call) {
  const Batch batch = batch_of(call.result, 3);
  Problem p = start_problem(batch, call.lhs, call.rhs, call.result, call.scratch);
  const Shape lhs = example(batch, call.lhs, 2);
  const int64_t groups = example(batch, call.result, 3)[0];
  p.k = lhs[0];
  p.m = lhs[1];
  p.n = example(batch, call.rhs, 2)[1];
  expect(batch, call.rhs, {p.k, p.n});
  expect(batch, call.result, {groups, p.m, p.n});
  p.a = matrices(batch, call.lhs, true);
  p.b = matrices(batch, call.rhs, false);
  add_groups(p, batch, call, Grouping::kSum, groups);
  return p;
}

}  // namespace jaxplug::matmul
