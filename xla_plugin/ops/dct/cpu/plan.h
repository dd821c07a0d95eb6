// The tables and the algorithm for cosine or sine transforms of one type and length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "xla_plugin/cpu/executor.h"
#include "xla_plugin/ops/dct/problem.h"
#include "xla_plugin/ops/fft/cpu/lookahead.h"

namespace jaxplug::cpu {

// Its members mean what FftPlan's do.
template <class T>
class DctPlan {
 public:
  virtual ~DctPlan() = default;

  virtual void run(const DctPass& pass, const T* x, T* y, Executor& executor) const = 0;
  virtual void run_alone(const DctPass& pass, const T* x, T* y, T* work,
                         Lookahead* ahead) const = 0;
  virtual int64_t work_size(const DctPass& pass) const = 0;
  virtual size_t bytes() const = 0;
};

// The cached plan that suits `pass`.
template <class T>
std::shared_ptr<const DctPlan<T>> plan_dct(const DctPass& pass);

}  // namespace jaxplug::cpu
