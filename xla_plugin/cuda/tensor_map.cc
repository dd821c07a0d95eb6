#include "xla_plugin/cuda/tensor_map.h"

#include "xla_plugin/cuda/context.h"
#include "xla_plugin/cuda/driver.h"

namespace jaxplug::cuda {
namespace {

// The rules that depend on run-time sizes and addresses. The driver names none that it enforces.
void validate(const TensorMapSpec& spec) {
  require(spec.rank >= 1 && spec.rank <= kMaxTensorMapRank, "a tensor map has rank 1 to 5, not ",
          spec.rank);
  require(reinterpret_cast<uintptr_t>(spec.address) % 16 == 0,
          "a tensor map's data must start on a 16-byte boundary");
  for (int axis = 0; axis < spec.rank; ++axis) {
    require(spec.shape[axis] >= 1 && spec.shape[axis] <= int64_t{1} << 32,
            "a tensor map's axes hold 1 to 2^32 elements, not ", spec.shape[axis]);
    require(spec.box[axis] >= 1 && spec.box[axis] <= 256,
            "a tensor map's box holds 1 to 256 elements an axis, not ", spec.box[axis]);
    require(spec.element_strides[axis] >= 1 && spec.element_strides[axis] <= 8,
            "a tensor map's element strides are 1 to 8, not ", spec.element_strides[axis]);
    int64_t stride = spec.byte_strides[axis];
    require(
        axis == 0 || (stride >= 0 && stride % 16 == 0 && stride < int64_t{1} << 40),
        "a tensor map has a ", stride,
        "-byte stride, and strides must be multiples of 16 bytes below 2^40; pad the last axis");
  }
}

int64_t element_bytes(CUtensorMapDataType type) {
  switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8:
      return 1;
    case CU_TENSOR_MAP_DATA_TYPE_UINT16:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16:
      return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT64:
    case CU_TENSOR_MAP_DATA_TYPE_INT64:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT64:
      return 8;
    default:
      return 4;
  }
}

// On Blackwell, drivers may set bit 85 for a tensor that spans under 128 KiB, and TMA then forms
// illegal addresses. NVIDIA's release notes for driver 595.71.05 say to clear it.
void correct_for_blackwell(const TensorMapSpec& spec, CUtensorMap& map) {
  constexpr uint64_t kBit85 = uint64_t{1} << 21;
  if ((map.opaque[1] & kBit85) == 0) return;
  double span = spec.shape[0] * element_bytes(spec.type);  // the sum may pass 2^63
  for (int axis = 1; axis < spec.rank; ++axis) {
    span += static_cast<double>(spec.shape[axis] - 1) * spec.byte_strides[axis];
  }
  if (span >= 128 << 10) return;
  CUcontext context;
  check(driver().cuCtxGetCurrent(&context), "find the current context");
  const int major = Context::of(context).device().capability / 10;
  if (major >= 10 && major <= 12) map.opaque[1] &= ~kBit85;
}

}  // namespace

CUtensorMap encode_tensor_map(const TensorMapSpec& spec) {
  validate(spec);
  std::array<cuuint64_t, kMaxTensorMapRank> shape, byte_strides;
  std::array<cuuint32_t, kMaxTensorMapRank> box, element_strides;
  for (int axis = 0; axis < kMaxTensorMapRank; ++axis) {
    shape[axis] = spec.shape[axis];
    byte_strides[axis] = spec.byte_strides[axis];
    box[axis] = spec.box[axis];
    element_strides[axis] = spec.element_strides[axis];
  }
  CUtensorMap map;
  check(driver().cuTensorMapEncodeTiled(&map, spec.type, spec.rank, const_cast<void*>(spec.address),
                                        shape.data(), byte_strides.data() + 1, box.data(),
                                        element_strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                        spec.swizzle, spec.l2_promotion, spec.oob_fill),
        "encode a tensor map");
  correct_for_blackwell(spec, map);
  return map;
}

}  // namespace jaxplug::cuda
