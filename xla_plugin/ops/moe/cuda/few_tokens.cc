#include "xla_plugin/ops/moe/cuda/few_tokens.h"

#include <algorithm>
#include <optional>
#include <string>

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

// For stages that are `depth` steps of the sum deep.
CUtensorMap map_of(const StreamedProduct& product, int64_t experts, int depth) {
  const ExpertMatrices& matrices = product.matrices;
  const int64_t size = size_of(matrices.type), n = product.n << product.nonlinearity.gated;
  return matrices.transposed ? tensor_map({matrices.data, experts, n, product.k, size}, kPanel,
                                          std::min<int>(depth, kRowBytes / size), kRowBytes)
                             : tensor_map({matrices.data, experts, product.k, n, size}, depth);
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

// As much of the first slots' matrices as memory delivers during the routing.
void plan_prefetch(StreamParameters& s, const Problem& p, int blocks) {
  constexpr int64_t kBytes = 3 << 20;
  s.matrix_bytes = p.d * p.pre_activation_width() * size_of(p.w_in.type);
  s.prefetched_bytes = std::min(s.matrix_bytes, kBytes) / (blocks * kRowBytes) * kRowBytes;
  const int64_t slots = s.prefetched_bytes ? ceil_div(kBytes, s.matrix_bytes) : 0;
  s.prefetched_slots = std::min<int64_t>(slots, p.choices.slots);
}

template <class Parameters>
void launch(const cuda::Stream& stream, const cuda::Function& kernel, int threads, int depth,
            const Parameters& parameters) {
  const int64_t experts = parameters.choices.expert_count;
  const StreamMaps<CUtensorMap> maps{map_of(parameters.products[0], experts, depth),
                                     map_of(parameters.products[1], experts, depth)};
  const LaunchConfig config{.grid = stream.context().device().sm_count,
                            .block = threads,
                            .shared_memory = matmul::kSharedBytes,
                            .cooperative = true};
  stream.launch(kernel, config, maps, parameters);
}

// The parameters of the kernel for few slots, if each of its passes can have a block, the tokens
// fit beside the stages, and the terms fit the scratch.
std::optional<FewSlotsParameters> as_few_slots(const Problem& p, const Workspace& work,
                                               int blocks) {
  // With more in flight, memory serves some blocks so much sooner that the last ones end alone.
  constexpr int64_t kBytesInFlight = 6 << 20, kMostParts = 4;
  const StreamedProduct first =
      product(p.w_in, p.x, p.d, p.n, p.nonlinearity, nullptr, p.pre_activation);
  const int64_t passes = int64_t{p.choices.slots} * first.strips;
  const int64_t token_bytes = 2 * (ceil_div(p.d, kPanel) * kPanel + kVector);
  const int64_t room =
      (matmul::kSharedBytes - kFewSlotsFixedBytes - p.tokens * token_bytes) / kFewSlotsStageBytes;
  if (p.choices.slots > kMaxFewSlots || passes > blocks || room < kMinFewSlotsStages ||
      2 * passes > p.most_rows()) {
    return {};
  }
  const int64_t wanted = kBytesInFlight / (passes * kFewSlotsStageBytes >> p.w_in.is_scaled());
  return FewSlotsParameters{
      .choices = p.choices,
      .stages = int32_t(
          std::clamp<int64_t>(std::min(wanted, room), kMinFewSlotsStages, kMaxFewSlotsStages)),
      .parts = uint32_t(std::min(blocks / passes, kMostParts)),
      .tokens = int32_t(p.tokens),
      .token_bytes = int32_t(token_bytes),
      .products = {first, product(p.w_out, nullptr, p.n, p.d, {}, p.y, nullptr)},
      .terms = static_cast<float*>(work.terms)};
}

}  // namespace

// Streaming wastes no tensor work on padding, but reads a matrix again for each kStreamRows rows.
bool suits_streaming(const Problem& p) {
  constexpr int kMostSlots = 2048, kMostMeanRows = 16;
  const int slots = p.choices.slots;
  const bool few = slots <= kMostSlots &&
                   (p.tokens <= kStreamRows || slots <= kMostMeanRows * p.choices.expert_count);
  return !p.backward && (few || !p.fits_tiles());
}

void run_streamed(const cuda::Stream& stream, cuda::Stage stage, const Problem& p) {
  const std::string type = p.type == DType::kF16 ? "f16" : "bf16";
  const bool executes = stage == cuda::Stage::kExecute;
  const Workspace work(p);
  cuda::Context& context = stream.context();
  if (const auto parameters = as_few_slots(p, work, context.device().sm_count)) {
    const auto& kernel = context.function(kernels::moe_few_slots_sm90a, "moe_few_slots_" + type);
    if (executes) launch(stream, kernel, kFewSlotsThreads, kPanel, *parameters);
    return;
  }
  const auto& kernel = context.function(kernels::moe_stream_sm90a, "moe_stream_" + type);
  StreamParameters parameters{
      .choices = p.choices,
      .products = {product(p.w_in, p.x, p.d, p.n, p.nonlinearity, work.hidden, p.pre_activation),
                   product(p.w_out, work.hidden, p.n, p.d, {}, work.terms, nullptr)},
      .combine = combine_parameters(p, work, p.y)};
  lay_out_stages(parameters, p);
  plan_prefetch(parameters, p, context.device().sm_count);
  if (executes) launch(stream, kernel, kStreamThreads, kStreamDepth, parameters);
}

}  // namespace jaxplug::moe
