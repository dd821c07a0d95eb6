// A simple model of how long Hopper takes over a matrix product.
#pragma once

#include "xla_plugin/ops/matmul/problem.h"

namespace jaxplug::matmul {

// Operands up to this size stay in L2 from call to call.
inline constexpr double kMostCachedBytes = 40e6;

// The shape of each of `count` products; for groups, a typical one.
struct Work {
  double count, m, n, steps;
};

Work typical_work(const Problem& problem);

inline int cluster_blocks(const Tiling& t) {
  return t.cluster_size() * (t.single_tile ? t.splits : 1);
}

// Whether the rows of an operand start anywhere but on a cache line.
bool has_straddling_lines(const Problem& problem);

// A cluster lies within one group of about 16 multiprocessors, so large ones leave some unused.
int usable_sms(int cluster, int sm_count);

double predict_cycles(const Problem& problem, const Tiling& tiling, int sm_count);

}  // namespace jaxplug::matmul
