// Lets the simulator's tests reach every tiling of a matrix product at small sizes.
#include "xla_plugin/ops/matmul/cuda/plan.h"

// Null restores the planner.
extern "C" [[gnu::visibility("default")]] void force_tiling(const jaxplug::matmul::Tiling* tiling) {
  jaxplug::matmul::use_tiling(tiling ? std::optional(*tiling) : std::nullopt);
}
