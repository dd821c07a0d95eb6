#include "xla_plugin/ops/moe/cuda/run.h"

#include <string>
#include <utility>

#include "embedded_kernels.h"
#include "xla_plugin/core/error.h"
#include "xla_plugin/cuda/stream.h"
#include "xla_plugin/ops/moe/cuda/arguments.h"
#include "xla_plugin/ops/moe/cuda/few_tokens.h"

namespace jaxplug::moe {
namespace {

// One of the tiled products. Its A is gathered if the parameters say from where.
struct Product {
  std::string_view kernel;
  Matrices a, b, result;
  ProductParameters parameters;
};

// The kernels of one pass. In the initialize stage it only loads them.
class Pass {
 public:
  Pass(const cuda::Stream& stream, cuda::Stage stage, const Problem& problem)
      : stream_(stream), executes_(stage == cuda::Stage::kExecute), p_(problem), work_(problem) {}

  void forward() {
    route();
    Product first = by_matrices("moe_hidden", p_.w_in, p_.d, p_.pre_activation_width());
    first.parameters.gathered = p_.x;
    first.parameters.n = p_.n;
    first.parameters.tiles_across = ceil_div(p_.n, p_.nonlinearity.gated ? kTileN / 2 : kTileN);
    multiply(first);
    multiply_rows(work_.hidden, p_.n, p_.w_out);
    combine(p_.y);
  }

  void backward() {
    const Gradients& wanted = p_.gradients;
    const int64_t m = p_.pre_activation_width();
    route();
    Product first = by_matrices("moe_hidden_gradient", p_.w_out.transposes(), p_.d, p_.n);
    first.parameters.gathered = p_.y;
    multiply(first);
    // While initializing, any address may be null.
    if (wanted.weights || !executes_) {
      launch(helper("moe_sum_weight_gradients"), flat_grid(p_.most_rows()), p_.choices,
             work_.routing, work_.weight_gradients, 2 * first.parameters.tiles_across,
             first.parameters.most_rows, wanted.weights);
    }
    if (wanted.w_out || !executes_) {
      weight_gradient(p_.y, work_.hidden, p_.n, wanted.w_out, !p_.w_out.transposed);
    }
    if (wanted.w_in || !executes_) {
      weight_gradient(p_.x, work_.pre_activation_gradient, m, wanted.w_in, p_.w_in.transposed);
    }
    if (wanted.x || !executes_) {
      multiply_rows(work_.pre_activation_gradient, m, p_.w_in.transposes());
      combine(wanted.x);
    }
  }

 private:
  const cuda::Function& helper(std::string_view name) const {
    return stream_.context().function(kernels::moe_route_sm90a, name);
  }

  const cuda::Function& typed(std::string_view name, bool transposed) const {
    const auto& binary = p_.type == DType::kF16 ? kernels::moe_f16_sm90a : kernels::moe_bf16_sm90a;
    return stream_.context().function(binary, std::string(name) + (transposed ? "_t" : "_n"));
  }

  // Every kernel but the first may start early, and waits before it reads what another wrote.
  template <class... Arguments>
  void launch(const cuda::Function& kernel, LaunchConfig config, const Arguments&... arguments) {
    config.dependent = std::exchange(has_launched_, true);
    if (executes_) stream_.launch(kernel, config, arguments...);
  }

  static LaunchConfig flat_grid(int64_t threads) {
    return {.grid = ceil_div(threads, kCombineThreads), .block = kCombineThreads};
  }

  void route() {
    constexpr int kThreads = 32 * kRouteWarps;
    const LaunchConfig config{.grid = std::min(kRouteBlocks, ceil_div(p_.choices.slots, kThreads)),
                              .block = kThreads,
                              .shared_memory = 4 * (kRouteWarps + 3) * p_.choices.expert_count};
    launch(helper("moe_count"), config, p_.choices, work_.routing);
    launch(helper("moe_route"), config, p_.choices, work_.routing);
  }

  void combine(void* result) {
    launch(helper("moe_combine"), flat_grid(p_.tokens * p_.d / kVector), p_.choices,
           work_.routing.rows, combine_parameters(p_, work_, result));
  }

  Matrices by_row(const void* data, int64_t columns) const {
    return {data, 1, p_.most_rows(), columns};
  }

  Matrices by_expert(const void* data, int64_t rows, int64_t columns, bool transposed) const {
    if (transposed) std::swap(rows, columns);
    return {data, p_.choices.expert_count, rows, columns};
  }

  ProductParameters parameters(int64_t k, int64_t n) const {
    return {.choices = p_.choices,
            .routing = work_.routing,
            .n = static_cast<int32_t>(n),
            .k = static_cast<int32_t>(k),
            .tiles_across = static_cast<int32_t>(ceil_div(n, kTileN)),
            .most_rows = static_cast<int32_t>(p_.most_rows()),
            .gathered_width = static_cast<int32_t>(p_.d),
            .nonlinearity = p_.nonlinearity,
            .pre_activation = p_.pre_activation,
            .hidden = work_.hidden,
            .pre_activation_gradient = work_.pre_activation_gradient,
            .weight_gradients = work_.weight_gradients};
  }

  // A product whose B, of k by n, is `matrices`.
  Product by_matrices(std::string_view kernel, const ExpertMatrices& matrices, int64_t k,
                      int64_t n) const {
    Product product{.kernel = kernel,
                    .b = by_expert(matrices.data, k, n, matrices.transposed),
                    .parameters = parameters(k, n)};
    product.b.element_bytes = size_of(matrices.type);
    product.parameters.b = matrices;
    product.parameters.b_width = n;
    return product;
  }

  // Makes the terms that combine() adds up.
  void multiply_rows(const void* rows, int64_t k, const ExpertMatrices& matrices) {
    Product product = by_matrices("moe_rows", matrices, k, p_.d);
    product.a = by_row(rows, k);
    product.result = by_row(work_.terms, p_.d);
    multiply(product);
  }

  // result (d, n) = the transpose of each expert's `tokens` (rows, d), times its `rows` (rows, n)
  void weight_gradient(const void* tokens, const void* rows, int64_t n, void* result,
                       bool transposed) {
    Product product{.kernel = "moe_weight_gradient",
                    .b = by_row(rows, n),
                    .result = by_expert(result, p_.d, n, transposed),
                    .parameters = parameters(0, n)};
    product.parameters.gathered = tokens;
    product.parameters.transposes_result = transposed;
    multiply(product);
  }

  void multiply(const Product& product) {
    const cuda::Function& kernel = typed(product.kernel, product.parameters.b.transposed);
    const int64_t down =
        std::max(p_.most_rows(), p_.choices.expert_count * (p_.d + kTileM)) / kPanel;
    require(down * product.parameters.tiles_across <= INT32_MAX / 2,
            "a product has more than 2^30 tiles; split the tokens");
    LaunchConfig config{.block = matmul::kThreads,
                        .shared_memory = matmul::kSharedBytes,
                        .cluster = kClusterBlocks};
    config.grid = kernel.resident_blocks(config);
    if (!executes_) return;
    const CUtensorMap result = product.parameters.transposes_result
                                   ? tensor_map(product.result, kPanel, kWarpRows)
                                   : tensor_map(product.result, kWarpRows);
    const matmul::TensorMaps<CUtensorMap> maps{
        tensor_map(product.a, kPanel), tensor_map(product.b, kPanel, kPanel, kRowBytes), result};
    launch(kernel, config, maps, product.parameters);
  }

  const cuda::Stream& stream_;
  const bool executes_;
  const Problem& p_;
  const Workspace work_;
  bool has_launched_ = false;
};

}  // namespace

void run(const cuda::Stream& stream, cuda::Stage stage, const Problem& problem) {
  if (const int capability = stream.context().device().capability; capability != 90) {
    fail(ErrorKind::kFailedPrecondition, "this program was built for sm_90a, and this GPU is sm_",
         capability, "; export it without arch=\"sm_90a\"");
  }
  if (suits_streaming(problem)) return run_streamed(stream, stage, problem);
  require(problem.tokens * problem.d / kVector <= UINT32_MAX,
          "x takes 64 GiB or more; split the tokens");
  Pass pass(stream, stage, problem);
  problem.backward ? pass.backward() : pass.forward();
}

}  // namespace jaxplug::moe
