#include "xla_plugin/ops/moe/cuda/few_tokens.h"

#include <algorithm>

#include "embedded_kernels.h"
#include "xla_plugin/cuda/stream.h"
#include "xla_plugin/ops/moe/cuda/arguments.h"

namespace jaxplug::moe {
namespace {

StreamedProduct product(const ExpertMatrices& matrices, const void* input, int32_t k, int32_t n,
                        Nonlinearity nonlinearity, void* result, void* pre_activation) {
  const int32_t strips = ceil_div(n, nonlinearity.gated ? kPanel : 2 * kPanel);
  return {matrices, input, n, k, strips, nonlinearity, result, pre_activation};
}

CUtensorMap map_of(const StreamedProduct& product, int64_t experts) {
  const ExpertMatrices& matrices = product.matrices;
  const int64_t size = size_of(matrices.type), n = product.n << product.nonlinearity.gated;
  return matrices.transposed
             ? tensor_map({matrices.data, experts, n, product.k, size}, kPanel, kRowBytes / size)
             : tensor_map({matrices.data, experts, product.k, n, size}, kStreamDepth);
}

// Each stage has room for the rows of an expert that every token chose.
void lay_out_stages(StreamParameters& s, const Problem& p) {
  constexpr int kSwizzleAlignment = 1024;
  // More would only lengthen the queues in which the grid's barrier waits.
  constexpr int kBytesInFlight = 96 * 1024;
  s.rows_per_pass = std::min<int64_t>(kStreamRows, ceil_div(p.tokens, 8) * 8);
  s.panels_bytes =
      2 * kPanel * kStreamDepth * std::max(size_of(p.w_in.type), size_of(p.w_out.type));
  const int bytes =
      s.panels_bytes + 2 * kPanel * sizeof(float) + s.rows_per_pass * 2 * kStreamDepth;
  s.stage_bytes = ceil_div(bytes, kSwizzleAlignment) * kSwizzleAlignment;
  s.stages = kBytesInFlight / s.panels_bytes;
  while (s.stages * s.stage_bytes + stream_table_bytes(s.stages, p.choices) >
         matmul::kSharedBytes) {
    --s.stages;
  }
}

}  // namespace

// Streaming wastes no tensor work on padding, but reads a matrix again for each kStreamRows rows.
bool suits_streaming(const Problem& p) {
  constexpr int kMostSlots = 2048, kMostMeanRows = 16;
  const int slots = p.choices.slots;
  const bool few = slots <= kMostSlots &&
                   (p.tokens <= kStreamRows || slots <= kMostMeanRows * p.choices.expert_count);
  return !p.backward && (p.is_scaled() || few);
}

void run_streamed(const cuda::Stream& stream, cuda::Stage stage, const Problem& p) {
  const cuda::Function& kernel = stream.context().function(
      kernels::moe_stream_sm90a, p.type == DType::kF16 ? "moe_stream_f16" : "moe_stream_bf16");
  if (stage != cuda::Stage::kExecute) return;
  const Workspace work(p);
  StreamParameters parameters{
      .choices = p.choices,
      .products = {product(p.w_in, p.x, p.d, p.n, p.nonlinearity, work.hidden, p.pre_activation),
                   product(p.w_out, work.hidden, p.n, p.d, {}, work.terms, nullptr)},
      .combine = combine_parameters(p, work, p.y)};
  lay_out_stages(parameters, p);
  const int64_t experts = p.choices.expert_count;
  const StreamMaps<CUtensorMap> maps{map_of(parameters.products[0], experts),
                                     map_of(parameters.products[1], experts)};
  const LaunchConfig config{.grid = stream.context().device().sm_count,
                            .block = kStreamThreads,
                            .shared_memory = matmul::kSharedBytes,
                            .cooperative = true};
  stream.launch(kernel, config, maps, parameters);
}

}  // namespace jaxplug::moe
