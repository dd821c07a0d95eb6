// The parameters of the short-time kernels. problem.h says what they compute.
#pragma once

#include "xla_plugin/ops/fft/kernels/line_tile.h"
#include "xla_plugin/ops/stft/padding.h"

namespace jaxplug::gpu_fft {

// A tile's lines are consecutive frames, counted through the whole batch.
struct StftParams {
  LineTile layout;
  const void* x;
  const void* window;
  void* y;
  const void* ramp;  // exp(-2 pi i k / n_fft)
  int64_t lines;
  LongDivisor frames;
  int64_t length;
  int64_t hop;
  int64_t pad;
  PadMode pad_mode;
  int n_fft;
  double power;
};

// The overlapping sum is cut into rows of `hop` samples, and frame t adds to the rows from t on.
// A block makes a segment of one signal's rows, a tile of frames at a time.
struct IstftParams {
  LineTile layout;
  const void* z;
  const void* window;
  void* y;
  const void* ramp;
  int64_t frames;
  int64_t length;
  int64_t hop;
  int64_t start;
  int64_t first_row, end_row;
  int64_t segment_rows;
  LongDivisor segments;  // Of each signal.
  Divisor width;         // Of a row, as far as frames reach: the less of hop and n_fft.
  int frame_rows;        // How many rows a frame adds to.
  int n_fft;
  bool normalize;
};

}  // namespace jaxplug::gpu_fft
