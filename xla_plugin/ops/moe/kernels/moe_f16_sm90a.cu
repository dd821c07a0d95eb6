// The layer's products on float16 operands.
#include "xla_plugin/ops/moe/kernels/product.cuh"

namespace jaxplug::moe {

JAXPLUG_MOE_PRODUCTS(DType::kF16)

}  // namespace jaxplug::moe
