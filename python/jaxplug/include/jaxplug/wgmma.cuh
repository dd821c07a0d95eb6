// Hopper's warpgroup matrix product. Needs sm_90a.
//
// A warpgroup is four consecutive warps, the first a multiple of four. All its threads call each
// function together:
//
//   jaxplug::wgmma_fence(sums);
//   jaxplug::wgmma<jaxplug::ElementType::kBfloat16>(sums, a, b);  // one or more
//   jaxplug::wgmma_commit();
//   jaxplug::wgmma_wait<0>(sums);
#pragma once

#include <jaxplug/shared.cuh>
#include <jaxplug/tensor_map.cuh>

// The instruction names every accumulator, so its text and operands are built up by macros.
// clang-format off
#define JAXPLUG_LIST_8 "%0, %1, %2, %3"
#define JAXPLUG_LIST_16 JAXPLUG_LIST_8 ", %4, %5, %6, %7"
#define JAXPLUG_LIST_32 JAXPLUG_LIST_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define JAXPLUG_LIST_48 JAXPLUG_LIST_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define JAXPLUG_LIST_64 JAXPLUG_LIST_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define JAXPLUG_LIST_80 JAXPLUG_LIST_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define JAXPLUG_LIST_96 JAXPLUG_LIST_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define JAXPLUG_LIST_112 JAXPLUG_LIST_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define JAXPLUG_LIST_128 JAXPLUG_LIST_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define JAXPLUG_LIST_144 JAXPLUG_LIST_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define JAXPLUG_LIST_160 JAXPLUG_LIST_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define JAXPLUG_LIST_176 JAXPLUG_LIST_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define JAXPLUG_LIST_192 JAXPLUG_LIST_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define JAXPLUG_LIST_208 JAXPLUG_LIST_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define JAXPLUG_LIST_224 JAXPLUG_LIST_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define JAXPLUG_LIST_240 JAXPLUG_LIST_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define JAXPLUG_LIST_256 JAXPLUG_LIST_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define JAXPLUG_BIND_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define JAXPLUG_BIND_8 JAXPLUG_BIND_FOUR(0)
#define JAXPLUG_BIND_16 JAXPLUG_BIND_8, JAXPLUG_BIND_FOUR(4)
#define JAXPLUG_BIND_32 JAXPLUG_BIND_16, JAXPLUG_BIND_FOUR(8), JAXPLUG_BIND_FOUR(12)
#define JAXPLUG_BIND_48 JAXPLUG_BIND_32, JAXPLUG_BIND_FOUR(16), JAXPLUG_BIND_FOUR(20)
#define JAXPLUG_BIND_64 JAXPLUG_BIND_48, JAXPLUG_BIND_FOUR(24), JAXPLUG_BIND_FOUR(28)
#define JAXPLUG_BIND_80 JAXPLUG_BIND_64, JAXPLUG_BIND_FOUR(32), JAXPLUG_BIND_FOUR(36)
#define JAXPLUG_BIND_96 JAXPLUG_BIND_80, JAXPLUG_BIND_FOUR(40), JAXPLUG_BIND_FOUR(44)
#define JAXPLUG_BIND_112 JAXPLUG_BIND_96, JAXPLUG_BIND_FOUR(48), JAXPLUG_BIND_FOUR(52)
#define JAXPLUG_BIND_128 JAXPLUG_BIND_112, JAXPLUG_BIND_FOUR(56), JAXPLUG_BIND_FOUR(60)
#define JAXPLUG_BIND_144 JAXPLUG_BIND_128, JAXPLUG_BIND_FOUR(64), JAXPLUG_BIND_FOUR(68)
#define JAXPLUG_BIND_160 JAXPLUG_BIND_144, JAXPLUG_BIND_FOUR(72), JAXPLUG_BIND_FOUR(76)
#define JAXPLUG_BIND_176 JAXPLUG_BIND_160, JAXPLUG_BIND_FOUR(80), JAXPLUG_BIND_FOUR(84)
#define JAXPLUG_BIND_192 JAXPLUG_BIND_176, JAXPLUG_BIND_FOUR(88), JAXPLUG_BIND_FOUR(92)
#define JAXPLUG_BIND_208 JAXPLUG_BIND_192, JAXPLUG_BIND_FOUR(96), JAXPLUG_BIND_FOUR(100)
#define JAXPLUG_BIND_224 JAXPLUG_BIND_208, JAXPLUG_BIND_FOUR(104), JAXPLUG_BIND_FOUR(108)
#define JAXPLUG_BIND_240 JAXPLUG_BIND_224, JAXPLUG_BIND_FOUR(112), JAXPLUG_BIND_FOUR(116)
#define JAXPLUG_BIND_256 JAXPLUG_BIND_240, JAXPLUG_BIND_FOUR(120), JAXPLUG_BIND_FOUR(124)

// Each N, with the numbers of the seven operands that follow its accumulators.
#define JAXPLUG_EACH_N(X) \
  X(8, 4, 5, 6, 7, 8, 9, 10) X(16, 8, 9, 10, 11, 12, 13, 14) \
  X(32, 16, 17, 18, 19, 20, 21, 22) X(48, 24, 25, 26, 27, 28, 29, 30) \
  X(64, 32, 33, 34, 35, 36, 37, 38) X(80, 40, 41, 42, 43, 44, 45, 46) \
  X(96, 48, 49, 50, 51, 52, 53, 54) X(112, 56, 57, 58, 59, 60, 61, 62) \
  X(128, 64, 65, 66, 67, 68, 69, 70) X(144, 72, 73, 74, 75, 76, 77, 78) \
  X(160, 80, 81, 82, 83, 84, 85, 86) X(176, 88, 89, 90, 91, 92, 93, 94) \
  X(192, 96, 97, 98, 99, 100, 101, 102) X(208, 104, 105, 106, 107, 108, 109, 110) \
  X(224, 112, 113, 114, 115, 116, 117, 118) X(240, 120, 121, 122, 123, 124, 125, 126) \
  X(256, 128, 129, 130, 131, 132, 133, 134)

#define JAXPLUG_WGMMA(n, depth_and_types, flag, inputs, ...)                           \
  asm volatile("{ .reg .pred p;\n setp.ne.b32 p, %" #flag ", 0;\n"                     \
               "wgmma.mma_async.sync.aligned.m64n" #n depth_and_types                  \
               " {" JAXPLUG_LIST_##n "}, " inputs "; }"                                \
               : JAXPLUG_BIND_##n                                                      \
               : "r"(int{accumulate}), __VA_ARGS__)

#define JAXPLUG_WGMMA_16(n, types, flag, i, j, m_contiguous, n_contiguous, ...)        \
  JAXPLUG_WGMMA(n, "k16.f32." types, flag,                                             \
                "%" #i ", %" #j ", p, 1, 1, %" #m_contiguous ", %" #n_contiguous,      \
                "l"(a), "l"(b), "n"(int{kMContiguous}), "n"(int{kNContiguous}))

#define JAXPLUG_WGMMA_HELD(n, types, flag, i0, i1, i2, i3, j, n_contiguous)            \
  JAXPLUG_WGMMA(n, "k16.f32." types, flag,                                             \
                "{%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #j ", p, 1, 1, %" #n_contiguous, \
                "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kNContiguous}))

#define JAXPLUG_WGMMA_8(n, types, flag, i, j, ...)                                     \
  JAXPLUG_WGMMA(n, "k32.f32." types, flag, "%" #i ", %" #j ", p, 1, 1", "l"(a), "l"(b))

#define JAXPLUG_CASE_HELD(n, ...)                                                      \
  if constexpr (kN == n) {                                                             \
    if constexpr (kType == ElementType::kFloat16) JAXPLUG_WGMMA_HELD(n, "f16.f16", __VA_ARGS__); \
    else JAXPLUG_WGMMA_HELD(n, "bf16.bf16", __VA_ARGS__);                              \
  }

#define JAXPLUG_CASE_16(n, ...)                                                        \
  if constexpr (kN == n) {                                                             \
    if constexpr (kType == ElementType::kFloat16) JAXPLUG_WGMMA_16(n, "f16.f16", __VA_ARGS__); \
    else JAXPLUG_WGMMA_16(n, "bf16.bf16", __VA_ARGS__);                                \
  }

#define JAXPLUG_CASE_8(n, ...)                                                         \
  if constexpr (kN == n) {                                                             \
    if constexpr (kA == kB && kA == Fp8::kE4M3) JAXPLUG_WGMMA_8(n, "e4m3.e4m3", __VA_ARGS__); \
    else if constexpr (kA == kB) JAXPLUG_WGMMA_8(n, "e5m2.e5m2", __VA_ARGS__);         \
    else if constexpr (kA == Fp8::kE4M3) JAXPLUG_WGMMA_8(n, "e4m3.e5m2", __VA_ARGS__); \
    else JAXPLUG_WGMMA_8(n, "e5m2.e4m3", __VA_ARGS__);                                 \
  }
// clang-format on

namespace jaxplug {

// Describes an operand that TMA wrote as rows of kSwizzle bytes, with that swizzle. Where the rows
// run along M or N, and the operand is wider than a row, `panel_bytes` is the distance from one
// such panel of rows to the next. Adding (bytes / 16) to the result moves its start.
template <int kSwizzle>
__device__ __forceinline__ unsigned long long wgmma_operand(const void* start,
                                                            unsigned panel_bytes = 16) {
  static_assert(kSwizzle == 32 || kSwizzle == 64 || kSwizzle == 128,
                "a swizzle spans 32, 64 or 128 bytes");
  constexpr unsigned kMode = kSwizzle == 128 ? 1 : kSwizzle == 64 ? 2 : 3;
  constexpr unsigned kEightRows = 8 * kSwizzle;
  constexpr unsigned long long kHigh = kEightRows / 16 | kMode << 30;
  const unsigned low = (shared_address(start) & 0x3ffff) / 16 | panel_bytes / 16 << 16;
  return kHigh << 32 | low;
}

namespace detail {

template <int kCount>
struct Columns {
  static constexpr int kValue = 2 * kCount;
  static_assert(kValue == 8 || (kValue % 16 == 0 && kValue <= 256),
                "N is 8 or a multiple of 16 up to 256, and a thread holds N / 2 sums");
};

}  // namespace detail

// Starts sums += A B, or sums = A B without `accumulate`, for A of 64 x 16 and B of 16 x N, where N
// is twice the length of `sums`. An operand's rows run along K unless its flag says otherwise.
// In lane l of warp w, sums[i] is row 16 w + l / 4 + 8 (i / 2 % 2), column 8 (i / 4) + 2 (l % 4) +
// i % 2.
template <ElementType kType, bool kMContiguous = false, bool kNContiguous = false, int kCount>
__device__ __forceinline__ void wgmma(float (&sums)[kCount], unsigned long long a,
                                      unsigned long long b, bool accumulate = true) {
  constexpr int kN = detail::Columns<kCount>::kValue;
  static_assert(kType == ElementType::kFloat16 || kType == ElementType::kBfloat16,
                "the operands are float16 or bfloat16");
  JAXPLUG_EACH_N(JAXPLUG_CASE_16)
}

// Like wgmma, with A in registers, which must not change until the product has been waited for.
// In lane l of warp w, a[i] is row 16 w + l / 4 + 8 (i % 2), columns 8 (i / 2) + 2 (l % 4) and the
// next.
template <ElementType kType, bool kNContiguous = false, int kCount>
__device__ __forceinline__ void wgmma_from_registers(float (&sums)[kCount], const unsigned (&a)[4],
                                                     unsigned long long b, bool accumulate = true) {
  constexpr int kN = detail::Columns<kCount>::kValue;
  static_assert(kType == ElementType::kFloat16 || kType == ElementType::kBfloat16,
                "the operands are float16 or bfloat16");
  JAXPLUG_EACH_N(JAXPLUG_CASE_HELD)
}

enum class Fp8 { kE4M3, kE5M2 };

// Like wgmma, for A of 64 x 32 and B of 32 x N, whose rows both run along K. The sums keep only
// about 13 bits, so add them to others in float32 after a few products.
template <Fp8 kA, Fp8 kB, int kCount>
__device__ __forceinline__ void wgmma_fp8(float (&sums)[kCount], unsigned long long a,
                                          unsigned long long b, bool accumulate = true) {
  constexpr int kN = detail::Columns<kCount>::kValue;
  JAXPLUG_EACH_N(JAXPLUG_CASE_8)
}

namespace detail {

// Stops the compiler from moving uses of the sums across this point.
template <int kCount>
__device__ __forceinline__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

}  // namespace detail

// Comes before a run of products, to order them after other uses of the sums.
template <int kCount>
__device__ __forceinline__ void wgmma_fence(float (&sums)[kCount]) {
  detail::pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Closes a group of products.
__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the latest kPending groups. The sums may be read once none is pending.
template <int kPending, int kCount>
__device__ __forceinline__ void wgmma_wait(float (&sums)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  detail::pin(sums);
}

// Lowers each thread's registers to kCount, a multiple of 8 from 24, for other warpgroups to claim.
// The kernel needs __launch_bounds__(threads, 1).
template <int kCount>
__device__ __forceinline__ void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

// Raises each thread's registers to kCount, a multiple of 8 up to 256, once they are free.
template <int kCount>
__device__ __forceinline__ void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace jaxplug

#undef JAXPLUG_LIST_8
#undef JAXPLUG_LIST_16
#undef JAXPLUG_LIST_32
#undef JAXPLUG_LIST_48
#undef JAXPLUG_LIST_64
#undef JAXPLUG_LIST_80
#undef JAXPLUG_LIST_96
#undef JAXPLUG_LIST_112
#undef JAXPLUG_LIST_128
#undef JAXPLUG_LIST_144
#undef JAXPLUG_LIST_160
#undef JAXPLUG_LIST_176
#undef JAXPLUG_LIST_192
#undef JAXPLUG_LIST_208
#undef JAXPLUG_LIST_224
#undef JAXPLUG_LIST_240
#undef JAXPLUG_LIST_256
#undef JAXPLUG_BIND_8
#undef JAXPLUG_BIND_16
#undef JAXPLUG_BIND_32
#undef JAXPLUG_BIND_48
#undef JAXPLUG_BIND_64
#undef JAXPLUG_BIND_80
#undef JAXPLUG_BIND_96
#undef JAXPLUG_BIND_112
#undef JAXPLUG_BIND_128
#undef JAXPLUG_BIND_144
#undef JAXPLUG_BIND_160
#undef JAXPLUG_BIND_176
#undef JAXPLUG_BIND_192
#undef JAXPLUG_BIND_208
#undef JAXPLUG_BIND_224
#undef JAXPLUG_BIND_240
#undef JAXPLUG_BIND_256
#undef JAXPLUG_BIND_FOUR
#undef JAXPLUG_EACH_N
#undef JAXPLUG_WGMMA
#undef JAXPLUG_WGMMA_16
#undef JAXPLUG_WGMMA_8
#undef JAXPLUG_WGMMA_HELD
#undef JAXPLUG_CASE_HELD
#undef JAXPLUG_CASE_16
#undef JAXPLUG_CASE_8
