// The layer's products on bfloat16 operands.
#include "xla_plugin/ops/moe/kernels/product.cuh"

namespace jaxplug::moe {

JAXPLUG_MOE_PRODUCTS(DType::kBF16)

}  // namespace jaxplug::moe
