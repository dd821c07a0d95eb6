// The instructions that the scan needs.
#pragma once

#include <jaxplug/shared.cuh>

namespace jaxplug::recurrence {

inline __device__ char* dynamic_shared_memory() {
  extern __shared__ __align__(128) char memory[];
  return memory;
}

// Starts to copy 4, 8 or 16 aligned bytes from global to shared memory.
template <int kBytes>
__device__ void copy_async(void* target, const void* source) {
  const unsigned address = shared_address(target);
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(source)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(source),
                 "n"(kBytes)
                 : "memory");
  }
}

// The same, but it reads only the first `bytes`, and fills the rest with zeros.
template <int kBytes>
__device__ void copy_part_async(void* target, const void* source, int bytes) {
  const unsigned address = shared_address(target);
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source),
                 "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(source),
                 "n"(kBytes), "r"(bytes)
                 : "memory");
  }
}

inline __device__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but the latest kPending groups of this thread's committed copies.
template <int kPending>
__device__ void await_copies_except() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

inline __device__ void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Each of the four words is atomic among the blocks of a GPU, but not the whole.
inline __device__ uint4 load_relaxed(const uint4* source) {
  uint4 words;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(source)
               : "memory");
  return words;
}

inline __device__ void store_relaxed(uint4* target, uint4 words) {
  asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(target), "r"(words.x),
               "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

}  // namespace jaxplug::recurrence
