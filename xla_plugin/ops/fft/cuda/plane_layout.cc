#include "xla_plugin/ops/fft/cuda/plane_layout.h"

#include <algorithm>
#include <array>
#include <limits>

#include "xla_plugin/ops/fft/cuda/tiling.h"

namespace jaxplug::gpu_fft {
namespace {

constexpr int kBankBytes = 128;  // What shared memory serves at once.
constexpr double kImpossible = std::numeric_limits<double>::infinity();

// The distance between the bins of one item of the stage for real rows.
int bin_step(const Planes& planes) {
  return std::max<int>(1, ceil_div(planes.columns / 2, kPairsEach));
}

// The product of some neighbouring radices.
int product(const std::vector<int>& radices, size_t begin, size_t end) {
  int result = 1;
  for (size_t i = begin; i < end; ++i) result *= radices[i];
  return result;
}

int span_of(const PlaneTiling& tiling, const PlaneStep& step) {
  const std::vector<int>& radices = step.down ? tiling.down : tiling.across;
  return product(radices, step.digit + 1, radices.size());
}

int cached_twiddles(const PlaneTiling& tiling, const PlaneStep& step, bool is_first) {
  if (is_first || step.kind != PlaneStage::kTwiddledButterfly) return 0;
  return twiddle_rows(step.radix) * span_of(tiling, step);
}

int cached_twiddles(const PlaneTiling& tiling, const std::vector<PlaneStep>& steps) {
  int count = 0;
  for (const PlaneStep& step : steps) count += cached_twiddles(tiling, step, &step == &steps[0]);
  return count;
}

// One digit of the number of a butterfly, with its strides.
struct Digit {
  int size;
  int shared = 0, column = 0, line = 0;
  int64_t global = 0;

  bool continues(const Digit& low) const {
    return shared == low.size * low.shared && column == low.size * low.column &&
           line == low.size * low.line && global == low.size * low.global;
  }
};

// The digits of a stage's items, the fastest first.
struct Items {
  std::vector<Digit> digits;
  // If not 0, the first two digits count the bins of a real row together, and stop at this number.
  int bins = 0;
  Digit own{};   // The digit that the stage transforms.
  Digit rank{};  // What the block's rank adds.

  size_t pinned() const { return bins > 0 ? 2 : 0; }
  int low() const { return bins > 0 ? bins : size(0) * size(1); }
  int size(size_t d) const { return d < digits.size() ? digits[d].size : 1; }

  void merge() {
    for (size_t d = pinned() + 1; d < digits.size();) {
      if (digits[d].continues(digits[d - 1])) {
        digits[d - 1].size *= digits[d].size;
        digits.erase(digits.begin() + d);
      } else {
        ++d;
      }
    }
  }

  Numbering numbering() const {
    const auto over = [&](size_t next, int divisor) {
      return next < digits.size() ? reciprocal(divisor) : 0;
    };
    return {static_cast<uint32_t>(low()), over(2, low()), over(1, size(0)), over(3, size(2)),
            over(4, size(2) * size(3))};
  }

  template <class Stride>
  Weighting weighting(Stride stride) const {
    Weighting weights{};
    for (size_t d = 0; d < digits.size(); ++d) {
      weights[d] = stride(digits[d]);
      if (d != 0 && d != 2) weights[d] -= digits[d - 1].size * uint32_t(stride(digits[d - 1]));
    }
    return weights;
  }
};

// After the outermost digit of a row, each row, the first digit down, and each plane.
using Padding = std::array<int, 4>;

// Where the tile's points lie in shared memory. A stage leaves each output where the input with the
// same digit was, so only one end of a transform is in natural order. For the rows that is the end
// which the stages down meet first, or at which a real row has its bins.
class Placement {
 public:
  Placement(const Planes& planes, const PlaneTiling& tiling, const std::vector<PlaneStep>& steps,
            Padding padding)
      : planes_(planes),
        tiling_(tiling),
        steps_(steps),
        down_(tiling.down.size()),
        across_(tiling.across.size()) {
    const bool natural_output =
        planes.down ? tiling.leading == 0 : planes.kind == FftKind::kRealToComplex;
    if (across_.size() > 1) padding_ = padding[0];
    int stride = 1;
    for (size_t i = 0; i < across_.size(); ++i) {
      const size_t digit = natural_output ? i : across_.size() - 1 - i;
      if (i > 0 && i + 1 == across_.size()) group_ = stride, stride += padding_;
      across_[digit] = stride;
      stride *= tiling.across[digit];
    }
    stride = !planes.across ? tiling.width : planes.is_real() ? stride + 1 : stride - padding_;
    stride += padding[1];
    for (int digit = std::ssize(down_) - 1; digit >= 0; --digit) {
      if (digit == 0 && down_.size() > 1) stride += padding[2];
      down_[digit] = stride;
      stride *= local_radix(digit);
    }
    plane_ = stride + (planes.down && tiling.planes > 1 ? padding[3] : 0);
  }

  int points() const { return plane_ * tiling_.planes; }
  int exchange_stage() const {
    return tiling_.cluster == 1 ? -1 : tiling_.leading > 0 ? 0 : std::ssize(steps_) - 1;
  }
  RealRows real_rows() const {
    return {static_cast<int>(planes_.columns), planes_.kind == FftKind::kComplexToReal,
            group_ > 0 ? reciprocal(group_) : 0, static_cast<uint32_t>(padding_)};
  }

  // In the order that suits global memory if the stage touches it, and otherwise the banks.
  Items best_items(size_t s, double& conflicts) const {
    Items items = list_items(s);
    const auto rest = std::span(items.digits).subspan(items.pinned());
    if (s == 0 || s + 1 == steps_.size()) {
      std::ranges::stable_sort(rest, {}, &Digit::global);
      items.merge();
      conflicts = bank_conflicts(items, s);
      return items;
    }
    std::ranges::stable_sort(rest, {}, &Digit::shared);
    items.merge();
    Items best = items, trial = items;
    conflicts = bank_conflicts(best, s);
    for (size_t second = items.pinned(); second < items.digits.size(); ++second) {
      for (size_t first = items.pinned(); first < items.digits.size(); ++first) {
        if (conflicts == 1) return best;
        trial.digits = items.digits;
        for (size_t chosen : {second, first}) {
          const auto digit = trial.digits.begin() + chosen;
          std::rotate(trial.digits.begin() + items.pinned(), digit, digit + 1);
        }
        if (const double found = bank_conflicts(trial, s); found < conflicts) {
          conflicts = found, best = trial;
        }
      }
    }
    return best;
  }

  double conflicts() const {
    double total = 0, accesses = 0;
    for (size_t s = 0; s < steps_.size(); ++s) {
      double conflicts;
      best_items(s, conflicts);
      const int times = s == 0 || s + 1 == steps_.size() ? 1 : 2;
      total += times * conflicts, accesses += times;
    }
    return total / accesses;
  }

 private:
  // A cluster's blocks share out the values of the digit that the exchange transforms.
  bool is_shared_out(int digit) const {
    return tiling_.cluster > 1 && digit == steps_[exchange_stage()].digit;
  }
  int local_radix(int digit) const {
    return tiling_.down[digit] / (is_shared_out(digit) ? tiling_.cluster : 1);
  }

  Items list_items(size_t s) const {
    const PlaneStep& step = steps_[s];
    const bool first = s == 0, last = s + 1 == steps_.size();
    const int64_t pitch = first ? planes_.source_pitch : last ? planes_.sink_pitch : 0;
    const int touches = first || last;
    const bool real_bins = step.kind == PlaneStage::kRealBins;
    Items items;
    const auto add = [&](const Digit& digit) {
      if (digit.size > 1) items.digits.push_back(digit);
    };
    const auto add_axis = [&](bool down, int64_t unit) {
      const std::vector<int>& radices = down ? tiling_.down : tiling_.across;
      for (int d = 0; d < std::ssize(radices); ++d) {
        const int span = product(radices, d + 1, radices.size());
        const bool same_axis = !real_bins && step.down == down;
        const bool twiddles = same_axis && d > step.digit && step.kind != PlaneStage::kCopy;
        const Digit digit{.size = down ? local_radix(d) : radices[d],
                          .shared = down ? down_[d] : across_[d],
                          .column = twiddles ? span : 0,
                          .global = unit * (first ? span : product(radices, 0, d))};
        if (same_axis && d == step.digit) {
          items.own = digit;
          continue;
        }
        add(digit);
        if (down && is_shared_out(d)) {
          items.rank = {.column = digit.size * digit.column, .global = digit.size * digit.global};
        }
      }
    };

    const int bins = planes_.columns + 1;
    if (!planes_.across) {
      const int is_cut = tiling_.width < planes_.columns;
      add({.size = tiling_.width, .shared = 1, .line = touches * is_cut, .global = touches});
    } else if (real_bins) {
      add({.size = bin_step(planes_), .column = 1});
    } else if (!planes_.is_real() || !step.down || step.kind == PlaneStage::kCopy) {
      add_axis(false, touches);
    } else if (group_ == 0) {
      add({.size = bins, .shared = 1, .global = touches});
    } else {
      add({.size = group_, .shared = 1, .global = touches});
      add({.size = ceil_div(bins, group_),
           .shared = group_ + padding_,
           .global = touches * group_});
      items.bins = bins;
    }
    add_axis(true, pitch);
    add({.size = tiling_.planes,
         .shared = plane_,
         .line = touches,
         .global = first  ? planes_.source_stride()
                   : last ? planes_.sink_stride()
                          : 0});
    return items;
  }

  // The mean number of wavefronts for each that the first two warps need at least.
  double bank_conflicts(const Items& items, size_t s) const {
    if (items.digits.size() > kPlaneTerms) return kImpossible;
    const int banks = kBankBytes / complex_bytes(planes_.precision);
    const int count = std::min(64, ceil_div(steps_[s].items(planes_), tiling_.cluster));
    const bool real_bins = steps_[s].kind == PlaneStage::kRealBins;
    std::array<int, kPlaneTerms + 1> values{};
    std::array<int, 16> hits{};
    int wavefronts = 0;
    for (int number = 0; number < count; ++number) {
      int place = 0;
      for (size_t d = 0; d < items.digits.size(); ++d) {
        place += values[d] * items.digits[d].shared;
        if (real_bins && items.digits[d].column != 0) {
          place += values[d] + (group_ > 0 ? values[d] / group_ * padding_ : 0);
        }
      }
      ++hits[place & (banks - 1)];
      if ((number & (banks - 1)) == banks - 1 || number == count - 1) {
        wavefronts += std::ranges::max(hits);
        hits = {};
      }
      size_t d = 0;
      if (items.bins > 0 && (number + 1) % items.bins == 0) values[0] = values[1] = 0, d = 2;
      while (++values[d] == items.size(d) && d < items.digits.size()) values[d++] = 0;
    }
    return static_cast<double>(wavefronts) / ceil_div(count, banks);
  }

  const Planes& planes_;
  const PlaneTiling& tiling_;
  const std::vector<PlaneStep>& steps_;
  std::vector<int> down_, across_;  // The strides of the digits.
  int group_ = 0, padding_ = 0;     // Of the points of a row, or 0 if it has one digit.
  int plane_;
};

// Improves one padding at a time, and of equal ones keeps the least.
Padding choose_padding(const Planes& planes, const PlaneTiling& tiling,
                       const std::vector<PlaneStep>& steps, int max_points) {
  const int banks = kBankBytes / complex_bytes(planes.precision);
  const auto cost = [&](const Padding& padding) {
    const Placement placement(planes, tiling, steps, padding);
    if (placement.points() > max_points) return kImpossible;
    return placement.conflicts() + 0.1 * placement.points() / max_points;
  };
  const std::array<bool, 4> applies{tiling.across.size() > 1, true, tiling.down.size() > 1,
                                    planes.down && tiling.planes > 1};
  Padding best{};
  double least = cost(best);
  for (int round = 0; round < 2; ++round) {
    for (size_t p = 0; p < best.size(); ++p) {
      Padding trial = best;
      for (trial[p] = 0; applies[p] && trial[p] < banks; ++trial[p]) {
        if (const double found = cost(trial); found < least) least = found, best = trial;
      }
    }
  }
  return best;
}

PlaneEnd make_end(const Items& items) {
  return {.rank_stride = static_cast<uint32_t>(items.rank.global),
          .offset = items.weighting([](const Digit& digit) { return digit.global; }),
          .jump = static_cast<uint32_t>(items.own.global),
          .line = items.weighting([](const Digit& digit) { return digit.line; })};
}

}  // namespace

bool PlaneTiling::is_wide() const {
  const auto is_large = [](int radix) { return radix > NarrowPlane::kValues[0]; };
  return std::ranges::any_of(down, is_large) || std::ranges::any_of(across, is_large);
}

int PlaneStep::items(const Planes& planes) const {
  return kind == PlaneStage::kRealBins ? points / planes.columns * bin_step(planes)
                                       : points / radix;
}

std::vector<PlaneStep> steps_of(const Planes& planes, const PlaneTiling& tiling) {
  const int rows = tiling.planes * planes.rows, points = rows * tiling.width;
  std::vector<PlaneStep> steps;
  const auto add = [&](bool down, int begin, int end) {
    const std::vector<int>& radices = down ? tiling.down : tiling.across;
    for (int d = begin; d < end; ++d) {
      const bool ends_axis = d + 1 == std::ssize(radices);
      steps.push_back({ends_axis ? PlaneStage::kButterfly : PlaneStage::kTwiddledButterfly, down, d,
                       radices[d], points + (down && planes.is_real() ? rows : 0)});
    }
  };
  const bool from_real = planes.kind == FftKind::kRealToComplex;
  const int count = tiling.down.size();
  const PlaneStep real_bins{PlaneStage::kRealBins, false, 0, 2 * kPairsEach, points};
  if (tiling.copies && from_real)
    steps.push_back({PlaneStage::kCopy, true, 0, tiling.down[0], points});
  add(true, 0, tiling.leading);
  if (planes.kind == FftKind::kComplexToReal) steps.push_back(real_bins);
  add(false, 0, tiling.across.size());
  if (from_real) steps.push_back(real_bins);
  add(true, tiling.leading, count);
  if (tiling.copies && !from_real) {
    steps.push_back({PlaneStage::kCopy, true, count - 1, tiling.down.back(), points});
  }
  return steps;
}

int64_t least_shared_memory(const Planes& planes, const PlaneTiling& tiling) {
  const int64_t points = tiling.planes * planes.rows * (tiling.width + planes.is_real());
  return (points / tiling.cluster + cached_twiddles(tiling, steps_of(planes, tiling))) *
         complex_bytes(planes.precision);
}

std::optional<PlaneLayout> lay_out(const Planes& planes, const PlaneTiling& tiling,
                                   int shared_memory) {
  const std::vector<PlaneStep> steps = steps_of(planes, tiling);
  const int element = complex_bytes(planes.precision);
  const int max_points = shared_memory / element - cached_twiddles(tiling, steps);
  if (steps.size() < 2 || steps.size() > kMaxPlaneStages || max_points <= 0) return std::nullopt;
  const Placement placement(planes, tiling, steps,
                            choose_padding(planes, tiling, steps, max_points));
  PlaneLayout layout{tiling, {}, placement.points() * element, placement.conflicts()};
  if (placement.points() > max_points || layout.conflicts == kImpossible) return std::nullopt;

  PlanePass& pass = layout.pass;
  pass.stage_count = steps.size();
  pass.real = placement.real_rows();
  pass.exchange.stage = placement.exchange_stage();
  for (int s = 0; s < pass.stage_count; ++s) {
    const PlaneStep& step = steps[s];
    double conflicts;
    const Items items = placement.best_items(s, conflicts);
    const bool real_bins = step.kind == PlaneStage::kRealBins;
    pass.stages[s] = {
        .kind = step.kind,
        .radix = step.radix,
        .items = ceil_div(step.items(planes), tiling.cluster),
        .numbering = items.numbering(),
        .place = items.weighting([](const Digit& d) { return d.shared + (d.column << 16); }),
        .place_per_rank = static_cast<uint32_t>(items.rank.column << 16),
        .jump = static_cast<uint32_t>(items.own.shared * element),
        .span = static_cast<uint32_t>(real_bins                        ? bin_step(planes)
                                      : step.kind == PlaneStage::kCopy ? 1
                                                                       : span_of(tiling, step)),
        .cache = static_cast<uint32_t>(layout.shared_memory),
        .cached = cached_twiddles(tiling, step, s == 0)};
    layout.shared_memory += pass.stages[s].cached * element;
    if (s == 0) pass.source = make_end(items);
    if (s + 1 == pass.stage_count) pass.sink = make_end(items);
    if (s != pass.exchange.stage) continue;
    pass.exchange.items = step.items(planes);
    for (uint32_t r = 0; r < static_cast<uint32_t>(step.radix); ++r) {
      pass.exchange.points[r] = {r / items.own.size, r % items.own.size * pass.stages[s].jump};
    }
  }
  return layout;
}

}  // namespace jaxplug::gpu_fft
