#include "xla_plugin/ops/matmul/cuda/quantize.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "embedded_kernels.h"
#include "xla_plugin/core/ceil_div.h"
#include "xla_plugin/core/error.h"
#include "xla_plugin/cuda/stream.h"
#include "xla_plugin/ops/matmul/cuda/run.h"
#include "xla_plugin/ops/matmul/decode.h"

namespace jaxplug::matmul {
namespace {

constexpr int64_t kMaxBlockValues = kMaxQuantizeThreads * kQuantizeVectors * kQuantizeWidth;
constexpr int kLeastThreads = 256;

}  // namespace

Quantization::Quantization(const Array& x, const Array& values, const Array& scales,
                           int64_t block_rows, int64_t block_columns)
    : type_(x.dtype) {
  require(size_of(x.dtype) == 2 || x.dtype == DType::kF32, x.name,
          " must be bfloat16, float16 or float32");
  require(x.rank() >= 2, x.name, " must have at least 2 axes");
  require(is_fp8(values.dtype) && std::ranges::equal(values.shape, x.shape), values.name,
          " must be FP8, and have the shape of ", x.name);
  const int64_t rows = x.shape[x.rank() - 2], columns = x.shape.back();
  require(block_rows > 0 && block_columns > 0 && block_rows <= kMaxBlockValues / block_columns,
          "a block must hold 1 to ", kMaxBlockValues, " values, not ", block_rows, " x ",
          block_columns);
  require(columns % kQuantizeWidth == 0 && block_columns % kQuantizeWidth == 0, "the columns of ",
          x.name, " and of a block must be multiples of ", kQuantizeWidth);
  require(rows <= kMaxCount && columns <= kMaxCount, x.name, " has an axis longer than ",
          kMaxCount);
  const int64_t down = ceil_div(rows, block_rows), across = ceil_div(columns, block_columns);
  std::vector<int64_t> shape(x.shape.begin(), x.shape.end() - 2);
  shape.insert(shape.end(), {down, across});
  require(scales.dtype == DType::kF32 && std::ranges::equal(scales.shape, shape), scales.name,
          " must be float32, of shape ", ShapeText{shape});
  const int64_t blocks = element_count(shape);
  require(blocks <= kMaxCount, x.name, " has more than ", kMaxCount, " blocks");
  check_aligned(x.name, x.data, 16);
  check_aligned(values.name, values.data, 8);

  const uint32_t width = block_columns / kQuantizeWidth;
  const uint32_t threads = ceil_div<uint32_t>(block_rows * width, kQuantizeVectors);
  parameters_ = {.x = x.data,
                 .values = values.data,
                 .scales = static_cast<float*>(scales.data),
                 .type = values.dtype,
                 .rows = uint32_t(rows),
                 .width = uint32_t(columns / kQuantizeWidth),
                 .block_rows = uint32_t(block_rows),
                 .block_width = width,
                 .blocks_down = uint32_t(down),
                 .blocks_across = uint32_t(across),
                 .blocks = uint32_t(blocks),
                 .team_shift = uint32_t(std::bit_width(threads - 1))};
}

void Quantization::run(const cuda::Stream& stream, cuda::Stage stage) const {
  if (parameters_.blocks == 0) return;
  require_hopper(stream);
  const char* name = type_ == DType::kF32   ? "quantize_f32"
                     : type_ == DType::kF16 ? "quantize_f16"
                                            : "quantize_bf16";
  const cuda::Function& kernel = stream.context().function(kernels::quantize_sm90a, name);
  if (stage != cuda::Stage::kExecute) return;
  const int64_t team = 1 << parameters_.team_shift,
                threads = std::max<int64_t>(team, kLeastThreads);
  const int64_t grid = ceil_div<int64_t>(parameters_.blocks, threads / team);
  stream.launch(kernel, {.grid = grid, .block = threads}, parameters_);
}

}  // namespace jaxplug::matmul
