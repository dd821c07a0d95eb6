#include "xla_plugin/ops/fft/cpu/cost_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>

#include "xla_plugin/core/ceil_div.h"
#include "xla_plugin/ops/fft/cpu/pass_kernels.h"

namespace jaxplug::cpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// For each element, by radix, with twiddle factors.
constexpr std::array<double, kMaxRadix + 1> kPassCost = {
    0, 0, 3.2, 4.1, 4.0, 6.0, 5.0, 8.0, 5.6, 7.2, 6.8, 11.5, 6.3, 13, 10, 8.6, 7.8};
constexpr double kCopyCost = 2.5;
constexpr double kTransposeCost = 5;
constexpr double kShortTransposeCost = 3;  // In registers.
constexpr double kCallCost = 30;
constexpr int64_t kMinSharedRow = 1 << 17;
constexpr int64_t kMaxShortColumns = 1024;

// Each term of a direct sum adds rounding error, and its matrix must stay in the cache.
constexpr int64_t kMaxDirectPrime = 110;

// One convolution inside another would double the rounding error again, and primes up to this are
// cheapest by their definition.
constexpr int64_t kMaxRaderFactor = 31;

std::vector<int64_t> divisors(int64_t n) {
  std::vector<int64_t> result = {1};
  size_t previous = 0;  // Where the multiples of the latest prime power begin.
  int64_t last_prime = 0;
  for (const int64_t prime : prime_factors(n)) {
    const size_t begin = prime == last_prime ? previous : 0;
    previous = result.size();
    for (size_t i = begin; i < previous; ++i) result.push_back(result[i] * prime);
    last_prime = prime;
  }
  std::ranges::sort(result);
  return result;
}

// The cheapest passes for each divisor of a length.
class PassChoices {
 public:
  explicit PassChoices(int64_t n) {
    std::map<int64_t, double> radix_costs;
    for (int64_t radix = 2; radix <= kMaxRadix; ++radix) radix_costs[radix] = kPassCost[radix];
    for (const int64_t prime : prime_factors(n)) {
      if (prime > kMaxRadix) radix_costs[prime] = choose_prime_method(prime).cost / prime;
    }
    for (const int64_t length : divisors(n)) {
      Choice best{1, length == 1 ? 0 : kInfinity};
      for (const auto& [radix, cost] : radix_costs) {
        if (length % radix != 0) continue;
        const double total = cost + choices_.at(length / radix).cost_per_element;
        if (total < best.cost_per_element) best = {radix, total};
      }
      choices_[length] = best;
    }
  }

  double cost(int64_t length) const { return length * choices_.at(length).cost_per_element; }

  // In increasing order: the last pass has no twiddle factors, so the largest radix saves most.
  std::vector<int64_t> radices(int64_t length) const {
    std::vector<int64_t> result;
    for (; length > 1; length /= result.back()) result.push_back(choices_.at(length).radix);
    std::ranges::sort(result);
    return result;
  }

 private:
  struct Choice {
    int64_t radix;
    double cost_per_element;
  };
  std::map<int64_t, Choice> choices_;
};

double doublings(double ratio) { return std::max(0.0, std::log2(ratio)); }

// The extra cost of an element when a group of this length does not fit in the nearest caches.
double cache_cost(int64_t length, int lanes) { return 1.5 * doublings(length * lanes / 2048.0); }

// Two transforms and three copies.
double convolution_cost(int64_t length) {
  return 2 * PassChoices(length).cost(length) + 3 * kCopyCost * length + 8 * kCallCost;
}

}  // namespace

std::vector<int64_t> prime_factors(int64_t n) {
  std::vector<int64_t> factors;
  for (int64_t prime = 2; prime * prime <= n; prime += prime == 2 ? 1 : 2) {
    for (; n % prime == 0; n /= prime) factors.push_back(prime);
  }
  if (n > 1) factors.push_back(n);
  return factors;
}

std::vector<int64_t> smooth_numbers(int64_t low, int64_t high) {
  std::vector<int64_t> numbers = {1};
  for (const int64_t prime : {2, 3, 5, 7}) {
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (numbers[i] * prime <= high) numbers.push_back(numbers[i] * prime);
    }
  }
  std::erase_if(numbers, [&](int64_t number) { return number < low; });
  std::ranges::sort(numbers);
  return numbers;
}

Radices choose_radices(int64_t n) {
  const PassChoices choices(n);
  return {choices.radices(n), choices.cost(n)};
}

PrimeMethod choose_prime_method(int64_t prime) {
  PrimeMethod best{PrimeMethod::kDirect, 0, kInfinity};
  const auto consider = [&](PrimeMethod method) {
    if (method.cost < best.cost) best = method;
  };
  if (prime <= kMaxDirectPrime) {
    consider({PrimeMethod::kDirect, 0, (0.7 * prime + 2 * kCopyCost) * prime + kCallCost});
  }
  if (prime_factors(prime - 1).back() <= kMaxRaderFactor) {
    consider({PrimeMethod::kRader, prime - 1, convolution_cost(prime - 1)});
  }
  // Bluestein's algorithm is the least accurate, and gains little on a short prime.
  if (prime <= kMaxDirectPrime) return best;
  for (const int64_t length : smooth_numbers(2 * prime - 1, 5 * prime / 2)) {
    consider({PrimeMethod::kBluestein, length, convolution_cost(length)});
  }
  return best;
}

std::optional<Split> choose_split(int64_t n, int lanes) {
  if (n < lanes * lanes || prime_factors(n).back() > kMaxLanePrime) return std::nullopt;
  const PassChoices choices(n);
  // Few rows make for wide panels, which are read from memory in long runs. But a row that threads
  // may share needs enough groups of rows to go round.
  const double ideal_rows = n < kMinSharedRow ? 64 : std::max<double>(16 * lanes, std::cbrt(n));
  std::optional<Split> best;
  for (const int64_t rows : divisors(n)) {
    const int64_t columns = n / rows;
    if (rows < lanes || columns < lanes) continue;

    const int64_t row_groups = ceil_div(rows, lanes);
    const int64_t column_groups = ceil_div(columns, lanes);
    const double down = choices.cost(rows) + rows * 3 * doublings(rows / ideal_rows);
    const double transposition = row_groups * lanes * kTransposeCost + kCallCost / 2;
    const double across = choices.cost(columns) + columns * cache_cost(columns, lanes);
    const double cost =
        column_groups * (down + transposition) + row_groups * across + 4 * kCallCost;
    if (!best || cost < best->cost) best = Split{rows, columns, cost};
  }
  if (const int64_t columns = n / lanes; n % lanes == 0 && columns <= kMaxShortColumns) {
    const double down = ceil_div(columns, lanes) * lanes * (kPassCost[lanes] + kShortTransposeCost);
    const double across = choices.cost(columns) + columns * cache_cost(columns, lanes);
    const double cost = down + across + 2 * kCallCost;
    if (!best || cost < best->cost) best = Split{lanes, columns, cost, true};
  }
  return best;
}

Split choose_padded_split(int64_t least, int lanes) {
  // Multiples of lanes^2 waste no lane, and each has a split.
  const int64_t unit = lanes * lanes;
  const int64_t units = ceil_div(least, unit);
  Split best{0, 0, kInfinity};
  for (const int64_t multiple : smooth_numbers(units, units + units / 5 + 1)) {
    const Split split = *choose_split(multiple * unit, lanes);
    if (split.cost < best.cost) best = split;
  }
  return best;
}

int64_t fast_length(int64_t least, int lanes) {
  // A multiple of lanes^2 wastes no lane of a row; short rows go side by side and need none.
  const int64_t unit = least > 2 * lanes * lanes ? lanes * lanes : lanes;
  int64_t best = std::numeric_limits<int64_t>::max();
  for (const int64_t odd_part : {1, 3, 5, 7, 9, 15}) {
    int64_t length = odd_part * unit;
    while (length < least) length *= 2;
    best = std::min(best, length);
  }
  return best;
}

double smooth_fft_cost(int64_t n) {
  // Besides the passes there are copies, and each doubling past the L1 cache costs extra.
  return n * (doublings(n) + 8 + 2 * doublings(n / 2048.0));
}

double transposed_rows_cost(int64_t n, int lanes) {
  return choose_radices(n).cost + n * (2 * kTransposeCost + cache_cost(n, lanes));
}

}  // namespace jaxplug::cpu
