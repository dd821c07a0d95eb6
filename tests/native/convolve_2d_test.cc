// The CPU's convolution of images against the definition. Buffers have their exact size, so that
// sanitizers see a stray access.
#include <doctest/doctest.h>

#include <complex>
#include <random>
#include <vector>

#include "tests/native/thread_executor.h"
#include "xla_plugin/core/array.h"
#include "xla_plugin/ops/convolve_2d/cpu/run.h"

namespace jaxplug::convolve_2d {
namespace {

using Wide = std::complex<double>;

std::mt19937 generator(0);

int between(int least, int most) { return std::uniform_int_distribution(least, most)(generator); }

struct Stack {
  Stack(std::vector<int64_t> sizes, int parts)
      : shape(std::move(sizes)), parts(parts), values(element_count(shape) * parts) {
    for (float& value : values) value = between(-100, 100) / 100.0f;
  }

  Array array() { return {parts == 2 ? DType::kC64 : DType::kF32, shape, values.data()}; }

  Wide operator()(int image, int row, int column) const {
    if (row < 0 || row >= shape[1] || column < 0 || column >= shape[2]) return 0;
    const float* at = &values[((image % shape[0] * shape[1] + row) * shape[2] + column) * parts];
    return {at[0], parts == 2 ? at[1] : 0};
  }

  std::vector<int64_t> shape;
  int parts;
  std::vector<float> values;
};

TEST_CASE("random images, filters and windows") {
  testing::ThreadExecutor threads(3);
  for (int trial = 0; trial < 40; ++trial) {
    const int parts = trial % 4 == 3 ? 2 : 1, images = between(1, 3);
    const int side = trial % 2 ? 400 : 30, taps = trial % 5 ? 12 : kMaxTaps;
    Stack x({trial % 7 ? images : 1, between(1, side), between(1, side)}, parts);
    Stack k({trial % 3 ? 1 : images, between(1, taps), between(1, taps)}, parts);
    Stack y({images, between(1, side), between(1, side)}, parts);
    const int row_start = between(-5, taps), column_start = between(-5, taps);
    cpu::convolve_images(make_problem(x.array(), k.array(), y.array(), row_start, column_start),
                         threads);

    int wrong = 0;
    for (int sample = 0; sample < 100; ++sample) {
      // The first four are the corners.
      const auto pick = [&](int axis) {
        return sample < 4 ? (sample >> (axis - 1) & 1) * (y.shape[axis] - 1)
                          : between(0, y.shape[axis] - 1);
      };
      const int image = sample % images, row = pick(1), column = pick(2);
      Wide sum = 0;
      for (int p = 0; p < k.shape[1]; ++p) {
        for (int q = 0; q < k.shape[2]; ++q) {
          sum += x(image, row + row_start - p, column + column_start - q) * k(image, p, q);
        }
      }
      const double error = std::abs(y(image, row, column) - sum);
      wrong += !(error < 2e-6 * std::sqrt(k.shape[1] * k.shape[2]));
    }
    CHECK_MESSAGE(wrong == 0, "trial ", trial);
  }
}

}  // namespace
}  // namespace jaxplug::convolve_2d
