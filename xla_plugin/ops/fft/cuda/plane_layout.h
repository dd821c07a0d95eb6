// Turns a choice of radices and tile into the stages of the plane kernel.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "xla_plugin/ops/fft/kernels/plane_pass.h"
#include "xla_plugin/ops/fft/problem.h"

namespace jaxplug::gpu_fft {

// What one pass of the plane kernel transforms. Everything counts complex numbers: a real row has
// twice `columns` samples, and one more bin than `columns`.
struct Planes {
  FftKind kind;  // Of the rows' transform.
  DType precision;
  bool down;    // Whether each column is transformed.
  bool across;  // Whether each row is.
  int64_t count, rows, columns;
  int64_t source_pitch, sink_pitch;  // Between rows.
  int64_t unread_rows = 0;           // After each plane of the source.
  // If not 0, each row is a pair of real ones with `columns` samples, from planes of this many real
  // rows. The source's pitch then counts reals.
  int64_t paired_rows = 0;

  int64_t source_stride() const { return (rows + unread_rows) * source_pitch; }
  int64_t sink_stride() const { return rows * sink_pitch; }

  bool is_real() const { return kind != FftKind::kComplexToComplex; }
  auto operator<=>(const Planes&) const = default;
};

struct PlaneTiling {
  std::vector<int> down, across;  // The radices of each axis, in the order of their stages.
  int leading = 0;                // How many of the stages `down` come before those `across`.
  // Whether a stage only moves the rows between global and shared memory, since they are too short
  // for their own stages to fill a sector. It is the first from real rows, and otherwise the last.
  bool copies = false;
  int planes = 1;  // In a tile.
  int width = 0;   // Its columns: all, if the rows are transformed.
  int cluster = 1;
  int threads = 0;
  int prefetch = 0;  // How many tiles ahead, if any.

  bool is_wide() const;  // Whether it needs the kernel for large radices.
};

// One stage of a tiling.
struct PlaneStep {
  PlaneStage::Kind kind;
  bool down;
  int digit;  // An index into that axis's radices.
  int radix;
  int points;  // In the whole tile, as it is at this stage.

  int items(const Planes& planes) const;
};

std::vector<PlaneStep> steps_of(const Planes& planes, const PlaneTiling& tiling);

// The shared memory that a block needs at least, with no padding.
int64_t least_shared_memory(const Planes& planes, const PlaneTiling& tiling);

struct PlaneLayout {
  PlaneTiling tiling;
  PlanePass pass;  // It lacks what changes from call to call: addresses, factors and counts.
  int shared_memory;
  double conflicts;  // Accesses of shared memory, over what they would be with no bank conflict.
};

// Pads the tile against bank conflicts as far as `shared_memory` allows. There is no result if it
// does not fit, or if a stage has more digits to tell apart than the kernel can.
std::optional<PlaneLayout> lay_out(const Planes& planes, const PlaneTiling& tiling,
                                   int shared_memory);

}  // namespace jaxplug::gpu_fft
