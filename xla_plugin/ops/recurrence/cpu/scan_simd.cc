#include <algorithm>

#include "xla_plugin/ops/recurrence/cpu/pack.h"
#include "xla_plugin/ops/recurrence/cpu/scan.h"

namespace jaxplug::cpu::JAXPLUG_SIMD {
namespace scan {
namespace {

using recurrence::Problem;

// Moves `state` over one step, and returns the step's output. The backward state is
// a[t+1] * output[t+1], so that `a` is read without a shift.
template <bool kBackward, class P>
JAXPLUG_INLINE P step(P a, P input, P& state) {
  if constexpr (kBackward) {
    const P output = input + state;
    state = a * output;
    return output;
  } else {
    return state = a * state + input;
  }
}

// Walks `Lanes` sequences that are neighbours in memory. Steps are counted in the walk's order.
template <class Format, int Lanes, bool kBackward>
struct Walker {
  using P = Pack<Format, Lanes>;

  P state;
  int64_t sequence;
  int64_t offset;
  int64_t a_offset;

  static Walker start(const Problem& problem, int64_t sequence) {
    return {kBackward ? P{} : initial(problem, sequence), sequence, problem.offset(sequence),
            problem.a_layout.offset(sequence)};
  }

  static JAXPLUG_INLINE P initial(const Problem& problem, int64_t sequence) {
    return problem.initial ? P::load(problem.initial, sequence) : P{};
  }

  JAXPLUG_INLINE void walk(const Problem& problem, int64_t from, int64_t to) {
    const bool shares_a = Lanes > 1 && problem.a_layout.runs[0].stride == 0;
    const int64_t direction = problem.descending ? -1 : 1;
    const int64_t stride = direction * problem.inner;
    const int64_t a_stride = direction * problem.a_layout.time_stride;
    const int64_t skipped = problem.descending ? from + 1 - problem.length : from;
    int64_t at = offset + skipped * stride;
    int64_t a_at = a_offset + skipped * a_stride;
    P current = state;
    for (int64_t i = from; i < to; ++i, at += stride, a_at += a_stride) {
      const P a = shares_a ? P::repeat(problem.a, a_at) : P::load(problem.a, a_at);
      const P output = step<kBackward>(a, P::load(problem.input, at), current);
      output.store(problem.output, at);
      if (kBackward && problem.a_grad) {
        const bool is_last = i + 1 == problem.length;
        const P h = is_last ? initial(problem, sequence) : P::load(problem.states, at + stride);
        (output * h).store(problem.a_grad, at);
      }
    }
    state = current;
    if (kBackward && to == problem.length && problem.initial_grad) {
      current.store(problem.initial_grad, sequence);
    }
  }
};

// Walkers that take turns, a few steps each, so that memory is read in order and their chains of
// dependent operations overlap.
template <class Format, bool kBackward>
class Team {
 public:
  static constexpr int kLanes = kPackLanes<Format>;

  int size() const { return vectors_ + scalars_; }
  bool is_full() const { return size() == kCapacity; }

  // Takes on sequences from `first`, of which `available` are neighbours. Returns how many.
  int add(const Problem& problem, int64_t first, int64_t available) {
    if (available < kLanes) {
      scalar_[scalars_++] = Walker<Format, 1, kBackward>::start(problem, first);
      return 1;
    }
    vector_[vectors_++] = Walker<Format, kLanes, kBackward>::start(problem, first);
    return kLanes;
  }

  // The copy of the problem is one that no store can alias.
  void walk(const Problem problem, const ScanRange range) {
    if (range.states && range.from > 0) {
      for_each_state(range,
                     [](auto& own, void* kept) { __builtin_memcpy(&own, kept, sizeof own); });
    }
    const int64_t steps =
        size() == 1 ? range.to - range.from : std::max(kLeastSteps, kStepsPerRound / size());
    for (int64_t from = range.from; from < range.to; from += steps) {
      const int64_t to = std::min(from + steps, range.to);
      for (int i = 0; i < vectors_; ++i) vector_[i].walk(problem, from, to);
      for (int i = 0; i < scalars_; ++i) scalar_[i].walk(problem, from, to);
    }
    if (range.states) {
      for_each_state(range,
                     [](auto& own, void* kept) { __builtin_memcpy(kept, &own, sizeof own); });
    }
  }

 private:
  // Pairs each walker's state with its place among the range's.
  template <class Visit>
  void for_each_state(const ScanRange& range, Visit visit) {
    const auto place = [&](const auto& walker) {
      return range.states + (walker.sequence - range.first) * sizeof(Pack<Format, 1>);
    };
    for (int i = 0; i < vectors_; ++i) visit(vector_[i].state, place(vector_[i]));
    for (int i = 0; i < scalars_; ++i) visit(scalar_[i].state, place(scalar_[i]));
  }

  static constexpr int kCapacity = 256;
  static constexpr int kStepsPerRound = 32;
  static constexpr int kLeastSteps = 2;

  Walker<Format, kLanes, kBackward> vector_[kCapacity];
  Walker<Format, 1, kBackward> scalar_[kCapacity];
  int vectors_ = 0;
  int scalars_ = 0;
};

// Any layout. Lanes are neighbours along the axes after time.
template <class Format, bool kBackward>
void scan_columns(const Problem& problem, ScanRange range) {
  constexpr int kEnoughWalkers = 4;  // To hide latency; more rows would only be more streams.
  // Within a strip `a` is either contiguous or constant. One of these sizes divides the other.
  const int64_t strip =
      problem.inner == 1 ? 1 : std::min(problem.inner, problem.a_layout.runs[0].size);
  const int64_t last = range.last;
  for (int64_t first = range.first; first < last;) {
    Team<Format, kBackward> team;
    do {
      first += team.add(problem, first, std::min(last - first, strip - first % strip));
    } while (first < last && !team.is_full() &&
             (team.size() < kEnoughWalkers || first % problem.inner != 0));
    team.walk(problem, range);
  }
}

// One vector's worth of sequences that each are contiguous, transposed in registers.
template <class Format, bool kBackward>
void scan_rows(const Problem problem, int64_t first) {
  constexpr int kLanes = kPackLanes<Format>;
  using P = Pack<Format, kLanes>;
  constexpr int kSteps = P::kTileSteps;

  Walker<Format, 1, kBackward> walkers[kLanes];
  int64_t rows[kLanes], a_rows[kLanes];
  P state{}, first_a{};
  for (int lane = 0; lane < kLanes; ++lane) {
    walkers[lane] = walkers[lane].start(problem, first + lane);
    rows[lane] = walkers[lane].offset;
    a_rows[lane] = walkers[lane].a_offset;
    state.set_lane(lane, walkers[lane].state);
    first_a.set_lane(lane, Pack<Format, 1>::load(problem.a, a_rows[lane]));
  }

  // The last backward step reads `initial` and writes its gradient, so it is left to the walkers.
  const int64_t tiled = (problem.length - kBackward) / kSteps * kSteps;
  for (int64_t walked = 0; walked < tiled; walked += kSteps) {
    const int64_t t = problem.descending ? problem.length - kSteps - walked : walked;
    P a[kSteps], x[kSteps];
    if (problem.a_layout.time_stride == 0) {
      for (P& each : a) each = first_a;
    } else {
      P::load_tile(problem.a, a_rows, t, a);
    }
    P::load_tile(problem.input, rows, t, x);
    if (problem.descending) {
#pragma GCC unroll 8
      for (int i = kSteps - 1; i >= 0; --i) x[i] = step<kBackward>(a[i], x[i], state);
    } else {
#pragma GCC unroll 8
      for (int i = 0; i < kSteps; ++i) x[i] = step<kBackward>(a[i], x[i], state);
    }
    P::store_tile(problem.output, rows, t, x);
    if (kBackward && problem.a_grad) {
      P h[kSteps];
      P::load_tile(problem.states, rows, problem.descending ? t - 1 : t + 1, h);
#pragma GCC unroll 8
      for (int i = 0; i < kSteps; ++i) x[i] = x[i] * h[i];
      P::store_tile(problem.a_grad, rows, t, x);
    }
  }

  for (int lane = 0; lane < kLanes; ++lane) {
    walkers[lane].state = state.lane(lane);
    walkers[lane].walk(problem, tiled, problem.length);
  }
}

template <class Format, bool kBackward>
void scan_range(const Problem& problem, ScanRange range) {
  constexpr int kLanes = kPackLanes<Format>;
  if (problem.inner == 1 && !range.states) {
    for (; range.first + kLanes <= range.last; range.first += kLanes) {
      scan_rows<Format, kBackward>(problem, range.first);
    }
  }
  scan_columns<Format, kBackward>(problem, range);
}

template <class Format>
void scan_as(const Problem& problem, ScanRange range) {
  (problem.backward ? scan_range<Format, true> : scan_range<Format, false>)(problem, range);
}

}  // namespace
}  // namespace scan

void scan_sequences(const recurrence::Problem& problem, ScanRange range) {
  using namespace scan;
  using enum DType;
  if (problem.is_mixed) return scan_as<Mixed>(problem, range);
  switch (problem.dtype) {
    case kF16:
      return scan_as<Float16>(problem, range);
    case kBF16:
      return scan_as<BFloat16>(problem, range);
    case kF32:
      return scan_as<Plain<float, 1>>(problem, range);
    case kF64:
      return scan_as<Plain<double, 1>>(problem, range);
    case kC64:
      return scan_as<Plain<float, 2>>(problem, range);
    default:
      return scan_as<Plain<double, 2>>(problem, range);
  }
}

}  // namespace jaxplug::cpu::JAXPLUG_SIMD
