// What one call of jaxplug_stft_v1 or jaxplug_istft_v1 computes, on any platform.
//
// The window has n_fft reals. It has the batch's axes too, but every signal reads its first entry.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

#include "xla_plugin/core/array.h"
#include "xla_plugin/ops/stft/padding.h"

namespace jaxplug {

// z[b, t, k] = sum over j < n_fft of window[j] x[b, t hop + j - pad] exp(-2 pi i j k / n_fft).
//
// x is real and (batch, length), and continues past its ends as `source_of` says. y is
// (batch, frames, bins()), and holds z, or the reals abs(z) ^ power if that is not 0.
struct StftProblem {
  DType precision;  // kF32 or kF64.
  int64_t batch;
  int64_t length;
  int64_t frames;
  int64_t n_fft;
  int64_t hop;
  int64_t pad;
  PadMode pad_mode;
  double power;

  int64_t bins() const { return n_fft / 2 + 1; }

  auto operator<=>(const StftProblem&) const = default;
};

// y[b, s] = sum over the frames t in which j = s + start - t hop is from 0 to n_fft - 1, of
// window[j] irfft(z[b, t])[j]. irfft divides by n_fft, and ignores the imaginary parts of bin 0 and
// of the Nyquist bin.
//
// z is complex and (batch, frames, bins()), and y is real and (batch, length). With `normalize`,
// y is divided by the same sum of window[j]^2, and is 0 where that is below the least normal
// number.
struct IstftProblem {
  DType precision;  // kF32 or kF64.
  int64_t batch;
  int64_t length;
  int64_t frames;
  int64_t n_fft;
  int64_t hop;
  int64_t start;
  bool normalize;

  int64_t bins() const { return n_fft / 2 + 1; }

  auto operator<=>(const IstftProblem&) const = default;
};

// These throw unless the arguments describe a transform.
StftProblem make_stft_problem(const Array& x, const Array& window, const Array& y, int64_t hop,
                              int64_t pad, std::string_view pad_mode, double power);
IstftProblem make_istft_problem(const Array& z, const Array& window, const Array& y, int64_t hop,
                                int64_t start, bool normalize);

}  // namespace jaxplug
