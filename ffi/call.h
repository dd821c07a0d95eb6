// The operands, results and attributes of one custom call, in the engine's types.
#pragma once

#include "ffi/boundary.h"
#include "xla_plugin/core/array.h"

namespace jaxplug {

// A target's last result is its scratch. Asking for what a call lacks throws.
class Call {
 public:
  Call(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes)
      : operands_(operands), results_(results), attributes_(attributes) {}

  size_t num_operands() const { return operands_.size(); }

  // Throws unless the call has so many, not counting the scratch.
  void expect(size_t operands, size_t results) const;

  Array operand(size_t index, std::string_view name) const;
  Array result(size_t index, std::string_view name) const;
  Scratch scratch() const;

  // A size that may be symbolic cannot be an attribute, so it is the last of an empty operand's.
  int64_t shape_operand(size_t index, std::string_view name) const;

  // T is bool, int64_t, double or std::string_view.
  template <class T>
  T attribute(std::string_view name) const;

 private:
  ffi::AnyBuffer result_buffer(size_t index, std::string_view name) const;

  ffi::RemainingArgs operands_;
  ffi::RemainingRets results_;
  ffi::Dictionary attributes_;
};

}  // namespace jaxplug
