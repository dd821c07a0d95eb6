// The linear recurrence and its backward pass, in one pass over memory.
//
// Every result comes from the sequential loop over a segment. A segment starts from the state in
// which the one before it ended, or from a prediction that was seen to agree with that state.
#pragma once

#include "xla_plugin/ops/recurrence/kernels/look_back.cuh"
#include "xla_plugin/ops/recurrence/kernels/rules.cuh"

namespace jaxplug::recurrence {

// One thread's part in scanning a group of sequences.
template <class Stored, class Rule, bool kContiguous>
class Scanner {
 public:
  __device__ Scanner(const ScanParams& params, uint32_t group)
      : params_(params),
        problem_(params.problem),
        place_{params.log_width},
        group_(group),
        sequence_((int64_t{group} << params.log_width) + place_.column()),
        offset_(problem_.offset(sequence_)),
        a_offset_(problem_.a_layout.offset(sequence_)) {
    if (place_.segment() == 0) carry() = kIsBackward ? S{} : initial();
  }

  __device__ void scan_tile(uint32_t tile) {
    // Segments are cut from the low end whichever way the walk goes, to keep them aligned.
    const int64_t walked = int64_t{tile} * place_.segments() + place_.segment();
    const int64_t index = problem_.descending ? params_.segments - 1 - walked : walked;
    const int64_t lead = kContiguous ? offset_ & (params_.alignment - 1) : 0;
    const int64_t first = index * params_.steps - lead;
    const bool has_steps = exists() && walked < params_.segments && first < problem_.length;
    const int begin = kContiguous && has_steps && first < 0 ? -first : 0;
    const int end = has_steps ? min(problem_.length - first, int64_t{params_.steps}) : 0;
    const int64_t stride = kContiguous ? 1 : problem_.inner;
    const int64_t a_stride = problem_.a_layout.time_stride;
    const Span span{offset_ + first * stride, stride, begin, end};
    const Span a_span{a_offset_ + first * a_stride, a_stride, begin, end};

    // Outputs overwrite the inputs, so a misprediction starts again from memory.
    Prediction<S> predicted_next{};
    for (bool mispredicted = false;; mispredicted = true) {
      load(a_span, span);
      if (params_.schedule == Schedule::kRelayed) {
        relay(tile);
      } else if (mispredicted) {
        run_in_order();
      } else if (!try_prediction(tile, predicted_next)) {
        continue;
      }
      break;
    }

    const bool wants_a_grad = kIsBackward && problem_.a_grad;
    __syncwarp();
    if (wants_a_grad) a_.fetch(problem_.states, span, params_.has_vectors);
    x_.store(problem_.output, span, params_.has_vectors);
    if (wants_a_grad) store_a_grad(span, first);
    if (place_.is_last() && exists()) finish_tile(tile, predicted_next);
  }

 private:
  using T = TileElement<Stored>;
  using S = StateOf<T>;
  static constexpr int kPieceSteps = Piece<T>::kSteps;
  static constexpr bool kIsBackward = std::is_same_v<Rule, Backward>;

  __device__ bool exists() const { return sequence_ < problem_.sequences; }

  __device__ S initial() const {
    return problem_.initial && exists() ? read_element<Stored>(problem_.initial, sequence_) : S{};
  }

  // The state of this thread's sequence where the walk has got to.
  __device__ S& carry() const {
    __shared__ S carries[kScanThreads];
    return carries[place_.column()];
  }

  // Pads the segments with steps that change nothing.
  __device__ void load(Span a_span, Span span) const {
    x_.fetch(problem_.input, span, params_.has_vectors);
    const bool a_varies = a_span.stride != 0;
    if (a_varies) {
      a_.fetch(problem_.a, a_span, params_.a_has_vectors);
    } else if (span.end > 0) {
      a_.fill(params_.steps, narrow<T>(read_element<Stored>(problem_.a, a_span.offset)));
    }
    await_copies();
    __syncwarp();
    x_.finish_fetch(problem_.input, params_.has_vectors);
    if (a_varies) a_.finish_fetch(problem_.a, params_.a_has_vectors);
    a_.pad(span, params_.steps, narrow<T>(S{1}));
    x_.pad(span, params_.steps, T{});
  }

  // Calls `visit(a, x)` on each step of this thread's segment. With kRewrite, the result replaces
  // x.
  template <bool kRewrite, class Visit>
  __device__ void walk(bool descending, Visit visit) const {
    const int pieces = params_.steps / kPieceSteps;
    const auto walk_in = [&]<bool kDescending>(std::bool_constant<kDescending>) {
#pragma unroll 2
      for (int i = 0; i < pieces; ++i) {
        const int index = kDescending ? pieces - 1 - i : i;
        const Piece<T> a = a_.read(index);
        Piece<T> x = x_.read(index);
#pragma unroll
        for (int j = 0; j < kPieceSteps; ++j) {
          const int step = kDescending ? kPieceSteps - 1 - j : j;
          x.steps[step] = narrow<T>(visit(widen(a.steps[step]), widen(x.steps[step])));
        }
        if constexpr (kRewrite) x_.write(index, x);
      }
    };
    descending ? walk_in(std::true_type{}) : walk_in(std::false_type{});
  }

  // Turns this thread's inputs into outputs, and returns the state after them.
  __device__ S run(S state) const {
    walk<true>(problem_.descending, [&](S a, S x) { return Rule::step(a, x, state); });
    return state;
  }

  __device__ Affine<S> summarize() const {
    Affine<S> map = Affine<S>::identity();
    walk<false>(problem_.descending, [&](S a, S x) {
      map.gain = multiply(map.gain, a);
      Rule::step(decay(a), magnitude(x), map.offset.scale);
      return Rule::step(a, x, map.offset.value);
    });
    return map;
  }

  // Takes the carry from the segment before, runs this one and hands the carry on. No other warp
  // waits for that, so each stores and fetches at its own time and memory is never left idle.
  __device__ void relay(uint32_t tile) const {
    const int segment = place_.segment(), next = place_.is_last() ? 0 : segment + 1;
    const int pair = 2 * place_.width();
    const bool starts = tile == 0 && segment == 0;
    const bool ends = tile + 1 == params_.tiles && next == 0;
    if (next != segment && !starts) named_barrier_sync(1 + segment, pair);
    carry() = run(carry());
    if (next != segment && !ends) named_barrier_arrive(1 + next, pair);
  }

  // Runs the segments one after another, at any width.
  __device__ void run_in_order() const {
#pragma unroll 1
    for (int segment = 0; segment < place_.segments(); ++segment) {
      if (segment == place_.segment()) carry() = run(carry());
      __syncthreads();
    }
  }

  // Runs the segments together. If they fit end to start, leaves the carry after the tile and
  // returns true; otherwise leaves it before the tile. Under kChained, `next` is set to the state
  // from which the next tile starts.
  __device__ bool try_prediction(uint32_t tile, Prediction<S>& next) const {
    __shared__ S predicted_ends[kScanThreads];
    const Affine<S> map = inclusive_scan(summarize(), place_);
    Prediction<S> tile_start{carry(), magnitude(carry())};
    if (params_.schedule == Schedule::kChained) {
      const TileMaps<S>& maps = LookBack<S>(params_, group_, tile, place_)(map);
      next = maps.through(tile_start);
      tile_start = maps.before(tile_start);
    }
    const Prediction<S> predicted_end = map(tile_start);
    predicted_ends[threadIdx.x] = predicted_end.value;
    __syncthreads();

    const bool is_first = place_.segment() == 0;
    const S end = run(is_first ? tile_start.value : predicted_ends[threadIdx.x - place_.width()]);
    const bool fits = __syncthreads_and(place_.is_last() || predicted_end.agrees_with(end));
    if (fits ? place_.is_last() : is_first) carry() = fits ? end : tile_start.value;
    return fits;
  }

  // For the thread that has the tile's last segment.
  __device__ void finish_tile(uint32_t tile, const Prediction<S>& next) const {
    if (tile + 1 == params_.tiles) {
      if (kIsBackward && problem_.initial_grad) {
        write_element<Stored>(problem_.initial_grad, sequence_, carry());
      }
    } else if (params_.schedule == Schedule::kChained && !next.agrees_with(carry())) {
      atomicOr(params_.mispredicted + group_, 1);
    }
  }

  // da[t] = db[t] * h[t-1], once `h` is on its way into the place of `a`.
  __device__ void store_a_grad(Span span, int64_t first) const {
    const int shift = problem_.descending ? -1 : params_.steps;
    const bool has_earlier = span.end > 0 && first + shift >= 0 && first + shift < problem_.length;
    S earlier = has_earlier
                    ? read_element<Stored>(problem_.states, span.offset + shift * span.stride)
                    : initial();
    await_copies();
    __syncwarp();
    a_.finish_fetch(problem_.states, params_.has_vectors);
    a_.pad(span, params_.steps, narrow<T>(earlier));

    walk<true>(!problem_.descending, [&](S h, S b_grad) {
      const S a_grad = multiply(b_grad, earlier);
      earlier = h;
      return a_grad;
    });
    __syncwarp();
    x_.store(problem_.a_grad, span, params_.has_vectors);
  }

  const ScanParams& params_;
  const Problem& problem_;
  const Place place_;
  const uint32_t group_;
  const int64_t sequence_;
  const int64_t offset_;
  const int64_t a_offset_;
  const Segments<Stored, kContiguous> a_{0};
  const Segments<Stored, kContiguous> x_{1};  // The input, then each output in turn.
};

template <class T, class Rule, bool kContiguous>
__device__ void scan(const ScanParams& params) {
  uint32_t group = blockIdx.x;
  uint32_t tile = 0;
  uint32_t end = params.tiles;
  if (params.schedule == Schedule::kChained) {
    // Blocks may start in any order, so tiles go to them in the order in which they do.
    __shared__ uint32_t ticket;
    if (threadIdx.x == 0) ticket = atomicAdd(params.next_ticket, 1);
    __syncthreads();
    group = ticket % params.groups;
    tile = ticket / params.groups;
    end = tile + 1;
  } else if (params.schedule == Schedule::kRepair && !params.mispredicted[group]) {
    return;
  }
  Scanner<T, Rule, kContiguous> scanner(params, group);
  for (; tile < end; ++tile) scanner.scan_tile(tile);
}

}  // namespace jaxplug::recurrence

#define JAXPLUG_SCAN_KERNEL(name, ...)                                         \
  extern "C" __global__ void __launch_bounds__(kScanThreads, kScanBlocksPerSm) \
      name(const __grid_constant__ ScanParams params) {                        \
    scan<__VA_ARGS__>(params);                                                 \
  }

// Defines the kernels for one element type.
#define JAXPLUG_SCAN_KERNELS(T)                               \
  namespace jaxplug::recurrence {                             \
  JAXPLUG_SCAN_KERNEL(forward_strided, T, Forward, false)     \
  JAXPLUG_SCAN_KERNEL(forward_contiguous, T, Forward, true)   \
  JAXPLUG_SCAN_KERNEL(backward_strided, T, Backward, false)   \
  JAXPLUG_SCAN_KERNEL(backward_contiguous, T, Backward, true) \
  }
