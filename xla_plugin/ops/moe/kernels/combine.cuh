// The sum over each token's slots, which ends both passes.
#pragma once

#include "xla_plugin/ops/moe/kernels/ptx.cuh"

namespace jaxplug::moe {

// Makes Vector `column` of a token's result, from the rows of terms that `row_of(slot)` names.
template <int kInFlight, class RowOf>
__device__ void combine(const Choices& choices, const CombineParameters& p, int token, int column,
                        RowOf row_of) {
  const int vectors = p.width / kVector;
  const int begin = token * choices.top_k, end = begin + choices.top_k;
  float sums[kVector] = {};
  bool has_absent = false;
#pragma unroll 1
  for (int first = begin; first < end; first += kInFlight) {
    int rows[kInFlight];
    float weights[kInFlight];
    uint4 terms[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int slot = min(first + i, end - 1);
      rows[i] = row_of(slot);
      weights[i] = p.weighted ? weight_of(choices, slot) : 1;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      has_absent |= rows[i] == kAbsent;
      if (first + i >= end) rows[i] = kAbsent;
      const uint4* term = static_cast<const uint4*>(p.terms) + int64_t{rows[i]} * vectors + column;
      terms[i] = rows[i] == kAbsent ? uint4{} : __ldcs(term);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const float weight = rows[i] == kAbsent ? 0 : weights[i];
      float values[kVector];
      unpack_all(p.type, Vector{terms[i].x, terms[i].y, terms[i].z, terms[i].w}.pairs, values);
#pragma unroll
      for (int j = 0; j < kVector; ++j) sums[j] = fmaf(weight, values[j], sums[j]);
    }
  }
  static_cast<Vector*>(p.result)[int64_t{token} * vectors + column] = packed(p.type, sums);

#pragma unroll 1
  for (int slot = begin; has_absent && p.pre_activation && slot < end; ++slot) {
    if (row_of(slot) != kAbsent) continue;
    const int count = p.pre_activation_width / kVector;
    Vector* unused = static_cast<Vector*>(p.pre_activation) + int64_t{slot} * count;
#pragma unroll 1
    for (int i = column; i < count; i += vectors) unused[i] = {};
  }
}

}  // namespace jaxplug::moe
