// The element types that operations take. Device code reads this too.
#pragma once

#include <cstdint>

namespace jaxplug {

enum class DType : int32_t { kBF16, kF16, kF32, kF64, kC64, kC128, kS32, kE4M3, kE5M2, kOther };

// In bytes. kOther has no size.
constexpr int size_of(DType dtype) {
  constexpr int kSizes[] = {2, 2, 4, 8, 8, 16, 4, 1, 1, 0};
  return kSizes[static_cast<int>(dtype)];
}

constexpr bool is_fp8(DType dtype) { return dtype == DType::kE4M3 || dtype == DType::kE5M2; }

constexpr bool is_complex(DType dtype) { return dtype == DType::kC64 || dtype == DType::kC128; }

// The type of a complex number's parts. Any other type is its own.
constexpr DType real_type(DType dtype) {
  return dtype == DType::kC64 ? DType::kF32 : dtype == DType::kC128 ? DType::kF64 : dtype;
}

}  // namespace jaxplug
