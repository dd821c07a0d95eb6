// How a signal continues past its ends. Device code reads this too.
#pragma once

#include <cstdint>

namespace jaxplug {

enum class PadMode { kConstant, kReflect, kReplicate, kCircular };

// The sample that stands at `position`, or -1 for a zero. A signal is continued at most once over.
constexpr int64_t source_of(int64_t position, int64_t length, PadMode mode) {
  if (position >= 0 && position < length) return position;
  const bool before = position < 0;
  if (mode == PadMode::kReflect) return before ? -position : 2 * (length - 1) - position;
  if (mode == PadMode::kReplicate) return before ? 0 : length - 1;
  if (mode == PadMode::kCircular) return before ? position + length : position - length;
  return -1;
}

}  // namespace jaxplug
