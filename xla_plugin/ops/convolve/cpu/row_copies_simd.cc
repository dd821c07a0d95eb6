#include "xla_plugin/cpu/formats.h"
#include "xla_plugin/ops/convolve/cpu/row_copies.h"

namespace jaxplug::cpu::JAXPLUG_SIMD {
namespace {

constexpr int kWidth = kLanes<float> < 8 ? kLanes<float> : 8;
// The processor does not follow a stride of a page or so by itself.
constexpr int kPrefetchedSamples = 2 * kWidth;

template <class Format, bool kToDense>
struct Copier {
  using Stored = typename Format::Stored;
  using Floats = Vector<float, kWidth>;

  static JAXPLUG_INLINE Floats read(const Stored* source) {
    return Format::template widen<kWidth>(load<Stored, kWidth>(source));
  }
  static JAXPLUG_INLINE void write(Stored* target, Floats values) {
    store(target, Format::template narrow<kWidth>(values));
  }

  static JAXPLUG_INLINE void one(Stored& stored, float& dense) {
    if constexpr (kToDense) {
      dense = Format::template widen<1>(stored);
    } else {
      stored = Format::template narrow<1>(dense);
    }
  }

  static JAXPLUG_INLINE void along(Stored* stored, float* dense) {
    kToDense ? store(dense, read(stored)) : write(stored, load<float, kWidth>(dense));
  }

  static JAXPLUG_INLINE void square(Stored* stored, int64_t stride, float* dense, int64_t pitch) {
    Floats rows[kWidth];
#pragma GCC unroll 8
    for (int i = 0; i < kWidth; ++i) {
      __builtin_prefetch(stored + (i + kPrefetchedSamples) * stride, !kToDense);
      rows[i] = kToDense ? read(stored + i * stride) : load<float, kWidth>(dense + i * pitch);
    }
    transpose(rows);
#pragma GCC unroll 8
    for (int i = 0; i < kWidth; ++i) {
      kToDense ? store(dense + i * pitch, rows[i]) : write(stored + i * stride, rows[i]);
    }
  }

  static void run(const RowCopy& copy) {
    const auto [array, dtype, stride, dense, pitch, rows, samples] = copy;
    Stored* stored = static_cast<Stored*>(array);
    int64_t i = 0;
    if (stride == 1 && rows == 1) {
      for (; i + kWidth <= samples; i += kWidth) along(stored + i, dense + i);
    } else if (rows >= kWidth) {
      for (; i + kWidth <= samples; i += kWidth) {
        for (int64_t next = 0; next < rows; next += kWidth) {
          const int64_t r = next + kWidth <= rows ? next : rows - kWidth;  // The last may overlap.
          square(stored + r + i * stride, stride, dense + r * pitch + i, pitch);
        }
      }
    }
    // In pieces whose cache lines last from one row to the next.
    for (constexpr int kPiece = 256; i < samples; i += kPiece) {
      const int64_t end = i + kPiece < samples ? i + kPiece : samples;
      for (int64_t r = 0; r < rows; ++r) {
#pragma GCC unroll 4
        for (int64_t j = i; j < end; ++j) one(stored[r + j * stride], dense[r * pitch + j]);
      }
    }
  }
};

template <class Format>
void copy_as(const RowCopy& copy, bool to_dense) {
  to_dense ? Copier<Format, true>::run(copy) : Copier<Format, false>::run(copy);
}

}  // namespace

void copy_rows(const RowCopy& copy, bool to_dense) {
  if (copy.dtype == DType::kBF16) return copy_as<BFloat16>(copy, to_dense);
  if (copy.dtype == DType::kF16) return copy_as<Float16>(copy, to_dense);
  copy_as<Plain<float, 1>>(copy, to_dense);
}

}  // namespace jaxplug::cpu::JAXPLUG_SIMD
