// The commonest lengths in single precision have kernels of their own on Hopper. They are the
// general code with a constant LineTile, which removes most of its index arithmetic.
#pragma once

#include <array>

#include "xla_plugin/ops/fft/kernels/line_tile.h"

namespace jaxplug::gpu_fft {

enum class FixedUse { kNone, kFrames, kCosineRows, kCosineColumns };

struct FixedLines {
  FixedUse use;
  int points;
  std::array<int, 3> radices;  // The last may be 0.
  int lines;
  int threads;
  int digit_pad, line_pad;  // Against bank conflicts.

  constexpr LineTile layout() const {
    Tile tile = make_tile(std::span(radices).first(radices[2] == 0 ? 2 : 3), lines);
    tile.digit_pitch = tile.stages[0].span.value + digit_pad;
    tile.line_pitch = tile.digits.value * tile.digit_pitch + line_pad;
    for (Stage& stage : tile.stages) stage.across = line_pad % 2 == 1;
    const int groups = (lines + kGroupLines - 1) / kGroupLines;
    return {tile, groups, threads / groups, use == FixedUse::kCosineColumns};
  }
};

// A kernel's name ends in its index here.
inline constexpr FixedLines kFixedLines[] = {
    {FixedUse::kFrames, 128, {16, 8}, 16, 128, 1, 8},
    {FixedUse::kFrames, 200, {20, 10}, 16, 160, 1, 1},
    {FixedUse::kFrames, 256, {16, 16}, 8, 128, 1, 0},
    {FixedUse::kFrames, 512, {8, 8, 8}, 4, 128, 1, 0},
    {FixedUse::kFrames, 1024, {16, 8, 8}, 4, 256, 1, 0},
    {FixedUse::kFrames, 2048, {16, 16, 8}, 4, 512, 1, 0},
    {FixedUse::kCosineRows, 128, {16, 8}, 16, 256, 1, 8},
    {FixedUse::kCosineRows, 200, {20, 10}, 16, 224, 1, 1},
    {FixedUse::kCosineRows, 256, {16, 16}, 8, 256, 1, 0},
    {FixedUse::kCosineRows, 512, {8, 8, 8}, 4, 128, 1, 0},
    {FixedUse::kCosineRows, 1024, {16, 8, 8}, 4, 256, 1, 0},
    {FixedUse::kCosineRows, 2048, {16, 16, 8}, 4, 512, 1, 0},
    {FixedUse::kCosineColumns, 128, {16, 8}, 32, 256, 0, 1},
    {FixedUse::kCosineColumns, 256, {16, 16}, 32, 512, 8, 1},
    {FixedUse::kCosineColumns, 512, {8, 8, 8}, 16, 512, 4, 1},
};

}  // namespace jaxplug::gpu_fft
