#include "xla_plugin/ops/recurrence/cpu/run.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "xla_plugin/core/ceil_div.h"
#include "xla_plugin/cpu/huge_pages.h"
#include "xla_plugin/ops/recurrence/cpu/scan.h"

namespace jaxplug::cpu {
namespace {

constexpr int64_t kMinTaskElements = 1 << 16;  // Less is not worth waking a thread for.
constexpr int64_t kTasksPerThread = 4;
constexpr int64_t kMinStripBytes = 256;  // Narrower strips make threads fight over cache lines.
constexpr int64_t kRowsPerVector = 8;
constexpr int64_t kLeastPartSteps = 4096;
constexpr int64_t kLeastCheckpointSteps = 256;
constexpr int64_t kCheckpointsPerPart = 256;

int64_t round_up(int64_t x, int64_t multiple) { return ceil_div(x, multiple) * multiple; }

int64_t sequences_per_task(const recurrence::Problem& problem, int64_t threads) {
  const int64_t least = ceil_div(kMinTaskElements, problem.length);
  const int64_t per_thread = std::max(least, ceil_div(problem.sequences, threads));
  if (per_thread < problem.inner) {
    // Rows are split, so into as few strips as will occupy the threads.
    return round_up(per_thread, kMinStripBytes / size_of(problem.dtype));
  }
  if (problem.inner == 1 && per_thread < kRowsPerVector) return per_thread;
  const int64_t balanced = std::max(least, ceil_div(per_thread, kTasksPerThread));
  return round_up(balanced, problem.inner == 1 ? kRowsPerVector : problem.inner);
}

// Lets several threads work on the same sequences, by cutting time into parts.
//
// Every part but the first starts from a guess of zero, and notes its states at checkpoints. Then
// each is walked again from the true state, until that equals the noted one bit for bit; from there
// on the guess has left no trace. A decaying state gets there soon. One that never forgets is
// walked to the end, which in all takes as long as one thread would.
class SharedSequences {
 public:
  SharedSequences(const recurrence::Problem& problem, int64_t first, int64_t last, int64_t parts)
      : problem_(problem),
        first_(first),
        last_(last),
        parts_(parts),
        intervals_(std::min(problem.length / kLeastCheckpointSteps, parts * kCheckpointsPerPart)),
        bytes_((last - first) * recurrence::state_bytes(problem.dtype)),
        checkpoints_(intervals_ * bytes_) {}

  void guess(int64_t part) {
    std::vector<std::byte> states(bytes_);
    for (int64_t i = first_interval(part); i < first_interval(part + 1); ++i) {
      walk(i, states);
      std::ranges::copy(states, checkpoint(i).begin());
    }
  }

  void correct() {
    std::vector<std::byte> states(bytes_);
    for (int64_t part = 1; part < parts_; ++part) {
      std::ranges::copy(checkpoint(first_interval(part) - 1), states.begin());
      for (int64_t i = first_interval(part); i < first_interval(part + 1); ++i) {
        walk(i, states);
        if (std::ranges::equal(states, checkpoint(i))) break;
        std::ranges::copy(states, checkpoint(i).begin());
      }
    }
  }

 private:
  int64_t first_interval(int64_t part) const { return intervals_ * part / parts_; }

  // The states at the end of an interval.
  std::span<std::byte> checkpoint(int64_t interval) {
    return std::span(checkpoints_).subspan(interval * bytes_, bytes_);
  }

  void walk(int64_t interval, std::span<std::byte> states) const {
    const auto step = [&](int64_t i) { return problem_.length * i / intervals_; };
    const auto scan = JAXPLUG_SIMD_SELECT(scan_sequences);
    scan(problem_, {first_, last_, step(interval), step(interval + 1), states.data()});
  }

  const recurrence::Problem& problem_;
  const int64_t first_, last_, parts_, intervals_, bytes_;
  std::vector<std::byte> checkpoints_;
};

}  // namespace

void run_recurrence(const recurrence::Problem& problem, Executor& executor) {
  const auto bytes = [&](recurrence::Elements array, int64_t steps) {
    return problem.sequences * steps * size_of(array.dtype);
  };
  if (problem.length == 0 && problem.initial_grad) {
    std::memset(problem.initial_grad.data, 0, bytes(problem.initial_grad, 1));
  }
  if (problem.sequences == 0 || problem.length == 0) return;
  for (const recurrence::Elements result : {problem.output, problem.a_grad}) {
    if (result) advise_huge_pages(result.data, bytes(result, problem.length));
  }

  const int64_t share =
      std::min(sequences_per_task(problem, executor.num_threads()), problem.sequences);
  const int64_t tasks = ceil_div(problem.sequences, share);
  const auto last_of = [&](int64_t task) {
    return std::min((task + 1) * share, problem.sequences);
  };
  const int64_t parts = std::min({executor.num_threads() / tasks, problem.length / kLeastPartSteps,
                                  share * problem.length / kMinTaskElements});
  if (parts < 2) {
    const auto scan = JAXPLUG_SIMD_SELECT(scan_sequences);
    return executor.parallel_for(tasks, [&](int64_t task, int) {
      scan(problem, {task * share, last_of(task), 0, problem.length});
    });
  }

  std::vector<SharedSequences> shared;
  for (int64_t task = 0; task < tasks; ++task) {
    shared.emplace_back(problem, task * share, last_of(task), parts);
  }
  executor.parallel_for(tasks * parts, [&](int64_t i, int) { shared[i / parts].guess(i % parts); });
  executor.parallel_for(tasks, [&](int64_t task, int) { shared[task].correct(); });
}

}  // namespace jaxplug::cpu
