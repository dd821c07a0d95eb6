#include "xla_plugin/ops/stft/problem.h"

#include <algorithm>
#include <cmath>

#include "xla_plugin/core/error.h"
#include "xla_plugin/ops/fft/problem.h"

namespace jaxplug {
namespace {

void check_range(std::string_view name, int64_t value, int64_t least) {
  require(value >= least && value <= kMaxSignalLength, name, " is ", value, "; it must be from ",
          least, " to ", kMaxSignalLength);
}

// Checks what the two directions share, and returns n_fft.
int64_t check_arrays(const Array& signal, const Array& window, const Array& spectra) {
  require(signal.dtype == DType::kF32 || signal.dtype == DType::kF64, signal.name,
          " must be float32 or float64");
  require(window.dtype == signal.dtype, "window must have the type of ", signal.name);
  require(real_type(spectra.dtype) == signal.dtype, spectra.name, " must have the precision of ",
          signal.name);
  require(
      signal.rank() >= 1 && window.rank() == signal.rank() && spectra.rank() == signal.rank() + 1,
      "the shapes must be (..., samples) for ", signal.name,
      ", (..., n_fft) for window and (..., frames, bins) for ", spectra.name);
  const Shape batch = signal.shape.first(signal.rank() - 1);
  require(std::ranges::equal(batch, spectra.shape.first(batch.size())), signal.name, " has shape ",
          ShapeText{signal.shape}, " but ", spectra.name, " has ", ShapeText{spectra.shape});
  const int64_t n_fft = window.shape.back();
  check_range("n_fft", n_fft, 1);
  check_range("the signal's length", signal.shape.back(), 0);
  require(element_count(window.shape) > 0 || element_count(batch) == 0, "window is empty");
  require(spectra.shape.back() == n_fft / 2 + 1, spectra.name, " has ", spectra.shape.back(),
          " bins, but n_fft = ", n_fft, " gives ", n_fft / 2 + 1);
  return n_fft;
}

void check_apart(const Array& y, const Array& x, const Array& window) {
  const bool has_data = element_count(y.shape) > 0 && y.data != nullptr;
  require(!has_data || (y.data != x.data && y.data != window.data), "y must not alias an operand");
}

PadMode parse_pad_mode(std::string_view name) {
  if (name == "constant") return PadMode::kConstant;
  if (name == "reflect") return PadMode::kReflect;
  if (name == "replicate") return PadMode::kReplicate;
  require(name == "circular", "pad_mode is '", name,
          "'; it must be 'constant', 'reflect', 'replicate' or 'circular'");
  return PadMode::kCircular;
}

}  // namespace

StftProblem make_stft_problem(const Array& x, const Array& window, const Array& y, int64_t hop,
                              int64_t pad, std::string_view pad_mode, double power) {
  const int64_t n_fft = check_arrays(x, window, y), length = x.shape.back();
  check_apart(y, x, window);
  check_range("hop", hop, 1);
  check_range("pad", pad, 0);
  require(power >= 0 && std::isfinite(power), "power is ", power, "; it must be finite and >= 0");
  require(is_complex(y.dtype) == (power == 0), "y must be complex if power is 0, and else real");
  const PadMode mode = parse_pad_mode(pad_mode);
  const int64_t sources = mode == PadMode::kReflect    ? pad + 1
                          : mode == PadMode::kCircular ? pad
                                                       : 1;
  const int64_t least = std::max(n_fft - 2 * pad, sources);
  require(length >= least, "x has ", length, " samples, and needs at least ", least);
  const int64_t frames = (length + 2 * pad - n_fft) / hop + 1;
  require(y.shape[x.rank() - 1] == frames, "y has ", y.shape[x.rank() - 1], " frames, but x gives ",
          frames);
  const int64_t batch = element_count(x.shape.first(x.rank() - 1));
  return {x.dtype, batch, length, frames, n_fft, hop, pad, mode, power};
}

IstftProblem make_istft_problem(const Array& z, const Array& window, const Array& y, int64_t hop,
                                int64_t start, bool normalize) {
  const int64_t n_fft = check_arrays(y, window, z), frames = z.shape[y.rank() - 1];
  check_apart(y, z, window);
  require(is_complex(z.dtype), "z must be complex");
  check_range("hop", hop, 1);
  check_range("start", start, 0);
  check_range("the number of frames", frames, 1);
  require(frames - 1 <= 4 * kMaxSignalLength / hop, frames, " frames, ", hop,
          " apart, span more than ", 4 * kMaxSignalLength, " samples");
  const int64_t batch = element_count(y.shape.first(y.rank() - 1));
  return {y.dtype, batch, y.shape.back(), frames, n_fft, hop, start, normalize};
}

}  // namespace jaxplug
