// Chooses factors and algorithms from estimated costs, so that planning runs no trials and the same
// call always rounds the same way. Costs are roughly cycles on a core with two FMA units.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace jaxplug::cpu {

// Past this, a prime factor's work buffers outgrow the cache and Bluestein's algorithm is applied
// to whole rows instead.
inline constexpr int64_t kMaxLanePrime = 8192;

// In increasing order, with repeats.
std::vector<int64_t> prime_factors(int64_t n);

// The numbers from low to high that have no prime factor above 7.
std::vector<int64_t> smooth_numbers(int64_t low, int64_t high);

// The passes of a transform in lanes, first to last. Those above kMaxRadix are primes.
struct Radices {
  std::vector<int64_t> radices;
  double cost;  // Of all the passes over one group.
};
Radices choose_radices(int64_t n);

// How to transform a prime length above kMaxRadix.
struct PrimeMethod {
  enum Kind { kDirect, kRader, kBluestein } kind;
  int64_t inner_length;  // Of the cyclic convolution, if there is one.
  double cost;
};
PrimeMethod choose_prime_method(int64_t prime);

// A contiguous transform seen as a matrix, with at least `lanes` rows and columns.
struct Split {
  int64_t rows;
  int64_t columns;
  double cost;
  bool is_short = false;  // It has exactly `lanes` rows, and stays in the cache.
};
std::optional<Split> choose_split(int64_t n, int lanes);

// The cheapest split of any length from `least` up.
Split choose_padded_split(int64_t least, int lanes);

// A length from `least` up that transforms quickly, and a rough cost of such a length in arbitrary
// units. Unlike the choices above, these are cheap enough to work out on every call.
int64_t fast_length(int64_t least, int lanes);
double smooth_fft_cost(int64_t n);

// The cost of one group of contiguous rows, transposed into lanes and back.
double transposed_rows_cost(int64_t n, int lanes);

}  // namespace jaxplug::cpu
