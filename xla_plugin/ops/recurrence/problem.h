// What one call of a recurrence target computes, on any platform. Device code reads it too.
#pragma once

#include <cstdint>

#include "xla_plugin/core/dtype.h"

// Inlined on the host, because code for several SIMD levels calls it.
#ifdef __CUDACC__
#define JAXPLUG_HOST_DEVICE __host__ __device__
#else
#define JAXPLUG_HOST_DEVICE [[gnu::always_inline]]
#endif

namespace jaxplug::recurrence {

// Half precision keeps its state in float32.
constexpr int state_bytes(DType dtype) { return size_of(dtype) == 2 ? 4 : size_of(dtype); }

// Where an operand that may be broadcast keeps each sequence. Sequences are numbered in row-major
// order over every axis but time; neighbouring axes merge into one run where they can.
struct Layout {
  static constexpr int kMaxRuns = 16;

  struct Run {
    int64_t size;
    int64_t stride;  // In elements; 0 where the operand is broadcast.
  };

  int64_t time_stride;
  int rank;
  Run runs[kMaxRuns];  // Innermost first.

  // The offset of a sequence's first element.
  JAXPLUG_HOST_DEVICE int64_t offset(int64_t sequence) const {
    int64_t total = 0;
    for (int i = 0; i + 1 < rank; ++i) {
      const int64_t rest = sequence / runs[i].size;
      total += (sequence - rest * runs[i].size) * runs[i].stride;
      sequence = rest;
    }
    return rank == 0 ? 0 : total + sequence * runs[rank - 1].stride;
  }
};

// An operand or a result.
struct Elements {
  void* data;
  DType dtype;

  JAXPLUG_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
};

// For each sequence, where "t-1" is t+1 if the recurrence is reversed and h[-1] is `initial`:
//   forward   output[t] = h[t] = a[t] * h[t-1] + input[t]
//   backward  output[t] = input[t] + a[t+1] * output[t+1]
//             a_grad[t] = output[t] * h[t-1],  initial_grad = a[0] * output[0]
//
// `input`, `output`, `states` and `a_grad` are (sequences / inner, length, inner), row-major.
// `initial` and `initial_grad` hold one element a sequence.
struct Problem {
  DType dtype;    // Of every array, or float32 if they are mixed.
  bool is_mixed;  // Whether each array has its own type: float16, bfloat16 or float32.
  bool backward;
  bool descending;  // Whether this pass starts at the last index.
  int64_t sequences;
  int64_t length;
  int64_t inner;
  Layout a_layout;

  Elements a;
  Elements input;
  Elements initial;  // Null for zeros.
  Elements states;   // h. Read only for `a_grad`.
  Elements output;
  Elements a_grad;        // Null if not wanted.
  Elements initial_grad;  // Null if not wanted.

  // The offset of a sequence's first element in `input` and the operands of its shape.
  JAXPLUG_HOST_DEVICE int64_t offset(int64_t sequence) const {
    const int64_t outer = inner == 1 ? sequence : sequence / inner;
    return sequence + outer * (length - 1) * inner;
  }
};

}  // namespace jaxplug::recurrence
