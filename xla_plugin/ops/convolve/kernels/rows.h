// Where the rows of a real convolution lie. The GPU kernels and the CPU both read this.
//
// A *row* is one cyclic convolution: one signal, or one segment of it. Rows are numbered by their
// *filter*, and by their *example* among all the rows that share that filter.
#pragma once

#include <cstdint>

#include "xla_plugin/core/dtype.h"
#include "xla_plugin/ops/fft/kernels/arithmetic.h"

namespace jaxplug::convolution {

// The axes over which filters, or examples, are numbered. The first is the fastest.
struct Numbering {
  static constexpr int kMaxRank = 9;

  int rank;  // At least 1. The last axis needs no size.
  gpu_fft::LongDivisor sizes[kMaxRank];
  int first;  // The numbers that a launch covers.
  int count;
};

// Where the rows of one array lie. A row of n complex points has 2 n real slots: slot j is the real
// part of point j, and slot n + j its imaginary part.
struct Rows {
  void* data;
  DType dtype;     // kC64 for the points that lie between two passes.
  int64_t offset;  // Of slot 0 of row 0. Like the strides, it counts elements.
  int64_t stride;
  int64_t filter_strides[Numbering::kMaxRank];
  int64_t example_strides[Numbering::kMaxRank];

  // Slot s of segment q is sample origin + q * hop + s. It reads as zero, and is not written,
  // unless s is in [begin, end) and the sample in [0, length). Segments are the examples' last
  // axis.
  int64_t origin, hop, length;
  int begin, end;
};

// What an array is to a pass. Only the backward pass has the last two.
enum Role {
  kFilter,
  kInput,   // The signal, or the cotangent.
  kOutput,  // The result, or the signal's gradient.
  kPrimal,  // The signal of the forward pass.
  kSum,     // The filter's gradient. Its examples are the slices.
  kRoles
};
inline constexpr Role kAllRoles[] = {kFilter, kInput, kOutput, kPrimal, kSum};

struct Row {
  int64_t offset;
  int begin, end;  // The slots that are in memory.

  bool operator==(const Row&) const = default;
};

// Adds a number's offset, and returns its coordinate on the last axis.
JAXPLUG_INLINE uint32_t add_offset(const Numbering& axes, const int64_t* strides, uint32_t number,
                                   int64_t& offset) {
  int axis = 0;
  JAXPLUG_NO_UNROLL
  for (; axis + 1 < axes.rank; ++axis) {
    const auto [rest, coordinate] = axes.sizes[axis].divide_short(number);
    offset += coordinate * strides[axis];
    number = rest;
  }
  offset += number * strides[axis];
  return number;
}

// The filter and the example count from the launch's first. A row that does not exist is empty.
template <class Pass>
JAXPLUG_INLINE Row locate(const Pass& pass, const Rows& rows, int filter, int example,
                          bool exists) {
  int64_t offset = rows.offset;
  add_offset(pass.filters, rows.filter_strides, pass.filters.first + filter, offset);
  const uint32_t segment =
      add_offset(pass.examples, rows.example_strides, pass.examples.first + example, offset);
  const int64_t origin = rows.origin + segment * rows.hop;
  const auto clamp = [&](int64_t slot) {
    return static_cast<int>(slot < rows.begin ? rows.begin : slot > rows.end ? rows.end : slot);
  };
  return {offset, clamp(-origin), exists ? clamp(rows.length - origin) : 0};
}

}  // namespace jaxplug::convolution
