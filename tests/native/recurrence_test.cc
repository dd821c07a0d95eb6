// The CPU recurrence against a scalar loop.
#include <array>
#include <complex>
#include <vector>

#include "tests/native/recurrence_case.h"
#include "tests/native/thread_executor.h"
#include "xla_plugin/ops/recurrence/cpu/run.h"

namespace jaxplug::recurrence {
namespace {

template <class T>
void check(std::vector<int64_t> shape, int shared, bool reverse) {
  testing::ThreadExecutor threads(3);
  Case<T>{shape, shared, reverse}.check(
      [&](const Problem& problem) { cpu::run_recurrence(problem, threads); });
}

TEST_CASE("every remainder of lanes and steps") {
  int variant = 0;
  for (int64_t outer : {1, 3, 8, 11}) {
    for (int64_t length : {1, 2, 7, 8, 9, 16, 35}) {
      for (int64_t inner : {1, 1, 3, 8, 21}) {
        for (bool reverse : {false, true}) {
          const int shared = variant++ % 11 % 8;
          check<float>({outer, length, inner}, shared, reverse);
          check<double>({outer, length, inner}, shared, reverse);
          check<std::complex<float>>({outer, length, inner}, shared, reverse);
          check<std::complex<double>>({outer, length, inner}, shared, reverse);
        }
      }
    }
  }
}

TEST_CASE("threads split rows strips and single sequences") {
  check<float>({1, 20, 9001}, 0, false);
  check<float>({2, 700, 101}, 4, true);
  check<float>({37, 300, 19}, 3, false);
  check<float>({203, 1001, 1}, 0, true);
  check<double>({2, 70'000, 1}, 0, false);
}

TEST_CASE("threads that share a sequence give the bits of one thread") {
  // States that are forgotten at once, within a part, only after several parts, and never.
  for (float decay : {0.5f, 0.995f, 0.9995f, 1.0f}) {
    for (int64_t inner : {1, 11}) {
      Case<float> run{{1, 300'007 / inner, inner}, 0, decay < 0.999};
      for (float& a : run.a.values) a = decay + a * (1 - decay);
      const auto results = [&](cpu::Executor&& executor) {
        run.call([&](const Problem& problem) { cpu::run_recurrence(problem, executor); });
        return std::array{run.h.values, run.b_grad.values, run.a_grad.values,
                          run.initial_grad.values};
      };
      const auto shared = results(testing::ThreadExecutor(4));
      CHECK((shared == results(cpu::SerialExecutor())));
    }
  }
  check<std::complex<double>>({1, 200'000, 1}, 0, true);
  check<std::complex<float>>({1, 20'000, 10}, 4, false);
}

TEST_CASE("a layout merges axes and reads the first of several copies") {
  const int64_t shapes[][5] = {{2, 2, 5, 1, 4}, {8, 2, 5, 3, 4}, {}};
  const Array a{DType::kF32, shapes[0]}, b{DType::kF32, shapes[1]}, none{DType::kF32, shapes[2]};
  const Layout layout = make_forward(a, b, none, b, {2, 2, false}).a_layout;
  CHECK(layout.time_stride == 4);
  CHECK(layout.offset(((7 * 2 + 1) * 3 + 2) * 4 + 3) == 5 * 4 + 3);
  CHECK(make_forward(b, b, none, b, {2, 2, false}).a_layout.rank == 2);
}

TEST_CASE("where time is listed does not matter, only where it is in memory") {
  const int64_t a_stored[] = {2, 5, 1, 4}, b_stored[] = {2, 5, 3, 4}, empty[4] = {};
  const auto problem = [&](int64_t axis, int64_t memory_axis) {
    const auto listed = [&](const int64_t* stored) {
      std::vector<int64_t> shape(stored, stored + 4);
      shape.erase(shape.begin() + memory_axis);
      shape.insert(shape.begin() + axis, stored[memory_axis]);
      return shape;
    };
    const std::vector<int64_t> a = listed(a_stored), b = listed(b_stored);
    const Problem p = make_forward({DType::kF32, a}, {DType::kF32, b}, {DType::kF32, empty},
                                   {DType::kF32, b}, {axis, memory_axis, false});
    std::vector<int64_t> facts{p.length, p.inner, p.a_layout.time_stride};
    for (int64_t i = 0; i < p.sequences; ++i) facts.push_back(p.a_layout.offset(i));
    return facts;
  };
  for (int i = 0; i < 16; ++i) CHECK(problem(i / 4, i % 4) == problem(i % 4, i % 4));
}

}  // namespace
}  // namespace jaxplug::recurrence
