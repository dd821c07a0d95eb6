#include "xla_plugin/ops/convolve/real_problem.h"

#include <algorithm>
#include <charconv>

#include "xla_plugin/core/error.h"

namespace jaxplug::convolution {
namespace {

// The axes from minor to major.
std::vector<int64_t> parse_layout(std::string_view layout, int64_t rank) {
  std::vector<int64_t> axes;
  for (size_t begin = 0; begin <= layout.size();) {
    const size_t end = std::min(layout.find(',', begin), layout.size());
    int64_t axis = -1;
    const bool is_number = std::from_chars(layout.data() + begin, layout.data() + end, axis).ptr ==
                           layout.data() + end;
    require(is_number && axis >= 0 && axis < rank && std::ranges::count(axes, axis) == 0,
            "layout must list each of the ", rank, " axes once, with commas between");
    axes.insert(axes.begin(), axis);
    begin = end + 1;
  }
  require(std::ssize(axes) == rank, "layout lists ", axes.size(), " axes, not ", rank);
  return axes;
}

// Reads arrays whose batch is that of one result.
class Decoder {
 public:
  Decoder(const Array& result, Storage storage)
      : result_(result), axis_(storage.axis), order_(parse_layout(storage.layout, result.rank())) {
    require(axis_ >= 0 && axis_ < result.rank(), "axis is ", axis_, ", but ", result.name,
            " has rank ", result.rank());
  }

  std::vector<int64_t> batch() const {
    std::vector<int64_t> sizes;
    for (const int64_t d : order_) {
      if (d != axis_) sizes.push_back(result_.shape[d]);
    }
    return sizes;
  }

  Signals signals(const Array& array, int64_t least_length) const {
    const std::string_view name = array.name;
    require(array.dtype == DType::kF32 || array.dtype == DType::kBF16 || array.dtype == DType::kF16,
            name, " must be float32, bfloat16 or float16");
    require(array.rank() == result_.rank(), name, " has rank ", array.rank(), " but ", result_.name,
            " has rank ", result_.rank());
    Signals signals{array.dtype, array.shape[axis_], 1, {}};
    require(signals.length >= least_length && signals.length <= kMaxSignalLength, name,
            " has length ", signals.length, "; it must be from ", least_length, " to ",
            kMaxSignalLength);
    uint64_t stride = 1;  // Unsigned, since the other sizes of an empty array can be anything.
    for (const int64_t d : order_) {
      if (d == axis_) {
        signals.stride = stride;
      } else {
        require(array.shape[d] >= 1 || result_.shape[d] == 0, name, " is empty on axis ", d,
                ", where ", result_.name, " has size ", result_.shape[d]);
        signals.batch_strides.push_back(array.shape[d] == result_.shape[d] ? stride : 0);
      }
      stride *= array.shape[d];
    }
    return signals;
  }

 private:
  const Array& result_;
  int64_t axis_;
  std::vector<int64_t> order_;
};

// Drops the axes of size 1, and merges those that every array steps through as one.
RealProblem simplified(RealProblem problem) {
  require(problem.start >= 0 && problem.start <= kMaxSignalLength, "start is ", problem.start,
          "; it must be from 0 to ", kMaxSignalLength);
  std::vector<int64_t>& batch = problem.batch;
  const auto all = {&problem.x, &problem.k, &problem.y, &problem.x_grad, &problem.k_grad};
  int64_t rows = 1;
  for (const int64_t size : batch) {
    require(size <= kMaxRows / rows, "the batch has more than ", kMaxRows, " rows");
    rows *= std::max<int64_t>(size, 1);
  }
  for (Signals* signals : all) {
    if (signals->length == 0) signals->batch_strides.assign(batch.size(), 0);
  }
  const auto erase = [&](size_t d) {
    batch.erase(batch.begin() + d);
    for (Signals* signals : all) signals->batch_strides.erase(signals->batch_strides.begin() + d);
  };
  for (size_t d = batch.size(); d-- > 0;) {
    if (batch[d] == 1) erase(d);
  }
  for (size_t d = batch.size(); d-- > 1 && problem.rows() > 0;) {
    const auto continues = [&](const Signals* signals) {
      return signals->batch_strides[d] == signals->batch_strides[d - 1] * batch[d - 1];
    };
    if (!std::ranges::all_of(all, continues)) continue;
    batch[d - 1] *= batch[d];
    erase(d);
  }
  require(batch.size() <= kMaxBatchAxes, "the batch has more than ", kMaxBatchAxes, " axes");
  return problem;
}

}  // namespace

RealProblem make_forward(const Array& x, const Array& k, const Array& y, int64_t start,
                         bool correlate, Storage storage) {
  const Decoder decoder(y, storage);
  RealProblem problem{.correlate = correlate, .start = start, .batch = decoder.batch()};
  problem.x = decoder.signals(x, 1);
  problem.k = decoder.signals(k, 1);
  problem.y = decoder.signals(y, 0);
  require(std::min(problem.x.length, problem.k.length) <= kMaxTaps, "x or k must have at most ",
          kMaxTaps, " samples");
  return simplified(std::move(problem));
}

RealProblem make_backward(const Array& y, const Array& x, const Array& k, const Array& x_grad,
                          const Array& k_grad, int64_t start, Storage storage) {
  const Decoder decoder(x_grad, storage);
  RealProblem problem{.is_backward = true, .start = start, .batch = decoder.batch()};
  problem.y = decoder.signals(y, 1);
  problem.x = decoder.signals(x, 1);
  problem.k = decoder.signals(k, 0);
  problem.x_grad = decoder.signals(x_grad, 0);
  problem.k_grad = decoder.signals(k_grad, 1);
  require(problem.k_grad.length <= kMaxTaps, "k_grad must have at most ", kMaxTaps, " samples");
  require(problem.k.length == 0 ? problem.x_grad.length == 0
                                : problem.k.length == problem.k_grad.length &&
                                      problem.x.length == problem.x_grad.length,
          "x_grad and k_grad must be as long as x and k, unless k and x_grad have no samples");
  for (int64_t d = 0; d < x_grad.rank(); ++d) {
    if (d == storage.axis || k_grad.shape[d] == x_grad.shape[d]) continue;
    require(
        k_grad.shape[d] == 1 && k.shape[d] == 1 && x_grad.shape[d] > 0, "on axis ", d,
        " k_grad must have the size of x_grad, or both it and k size 1 for a sum over some rows");
  }
  return simplified(std::move(problem));
}

RealProblem as_real_problem(const ConvolveProblem& problem) {
  RealProblem real{.correlate = problem.correlate, .start = problem.start};
  real.x.length = problem.x_length;
  real.k.length = problem.k_length;
  real.y.length = problem.y_length;
  for (auto axis = problem.batch.rbegin(); axis != problem.batch.rend(); ++axis) {
    real.x.batch_strides.push_back(axis->x_stride * problem.x_length);
    real.k.batch_strides.push_back(axis->k_stride * problem.k_length);
    real.y.batch_strides.push_back(real.rows() * problem.y_length);
    real.batch.push_back(axis->size);
  }
  return simplified(std::move(real));
}

}  // namespace jaxplug::convolution
