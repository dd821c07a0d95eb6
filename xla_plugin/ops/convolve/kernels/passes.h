// The parameters of the kernels that convolve real signals.
#pragma once

#include "xla_plugin/ops/convolve/kernels/rows.h"

namespace jaxplug::convolution {

using Value = gpu_fft::Complex<float>;

// Every block transforms a tile of 16 x 16 x 16 points, of which each thread holds 16.
inline constexpr int kThreads = 256;
inline constexpr int kTilePoints = 16 * kThreads;
inline constexpr int kPaddedTilePoints = 17 * kThreads;

// Transforms rows, multiplies them and transforms them back. A team of threads takes one filter
// through a slice of its examples, so the filter's spectrum and gradient never leave the block.
struct RowPass {
  Rows rows[kRoles];
  Numbering filters, examples;
  int log2_team;  // A team of 16 to 256 threads holds 16 points each.
  int bins;       // Into how many such transforms a pass over columns has split a row.
  int log2_cluster;
  int slices;
  int slice_length;
  bool has_output;
  const Value* twiddles;
};

// The blocks that a multiprocessor holds, if it has the shared memory.
inline constexpr int kResidentForward = 3, kResidentBackward = 2;

constexpr int row_pass_shared_bytes(bool is_backward) {
  return (kPaddedTilePoints + (is_backward ? 2 : 1) * kTilePoints + 8 * 16) * sizeof(Value);
}

// The same going forward, for panels of strided rows that one block holds at once.
struct PanelPass {
  RowPass rows;
  void* spectra;
  int tasks;         // Panels times examples.
  int log2_abreast;  // The neighbouring panels that go through an example together.
  gpu_fft::LongDivisor examples;
  int stagger_cycles;  // Between the starts of one group of eight blocks and the next.
};

inline constexpr int kPanelTiles = 8;
inline constexpr int kPanelSharedBytes =
    2 * (kPaddedTilePoints + 8 * 16) * sizeof(Value) + kPanelTiles * kTilePoints * sizeof(float);

// Moves rows between their array and the scratch. There they are dense, in the order of `row`.
struct Staging {
  Rows array, scratch;
  Numbering filters, examples;
  bool examples_first;  // Whether neighbouring rows differ in their example, not in their filter.
  int log2_abreast;     // The rows that neighbouring threads take, if the samples are strided.
};

// Copies tiles of rows whose samples are strided.
inline constexpr int kCopyRows = 32, kCopySlots = 256;

// Sees each row as a matrix, and transforms its columns, whose length is radix << log2_rest.
struct ColumnPass {
  Staging staging;
  int radix;
  int log2_rest;
  int log2_columns;
  const Value* roots;  // Of the order of four times a column's length.
};

// totals[f, i] = the sum over s of terms[f, s, i], added to what it holds if `accumulate`.
struct SumPass {
  const float* terms;
  float* totals;
  int slices;
  int width;  // Of the terms that are defined.
  int pitch;
  int log2_parts;  // The threads that share one sum.
  bool accumulate;
};

}  // namespace jaxplug::convolution
