#include "ffi/call.h"

namespace jaxplug {
namespace {

DType dtype_of(ffi::DataType type) {
  using enum ffi::DataType;
  constexpr std::pair<ffi::DataType, DType> kTypes[] = {
      {BF16, DType::kBF16}, {F16, DType::kF16},       {F32, DType::kF32},
      {F64, DType::kF64},   {C64, DType::kC64},       {C128, DType::kC128},
      {S32, DType::kS32},   {F8E4M3FN, DType::kE4M3}, {F8E5M2, DType::kE5M2}};
  for (const auto& [theirs, ours] : kTypes) {
    if (type == theirs) return ours;
  }
  return DType::kOther;
}

Array array_of(ffi::AnyBuffer buffer, std::string_view name) {
  const auto shape = buffer.dimensions();
  return {
      dtype_of(buffer.element_type()), {shape.begin(), shape.size()}, buffer.untyped_data(), name};
}

}  // namespace

void Call::expect(size_t operands, size_t results) const {
  require(operands_.size() == operands && results_.size() == results + 1, "the target takes ",
          operands, " operands and ", results + 1, " results, not ", operands_.size(), " and ",
          results_.size());
}

Array Call::operand(size_t index, std::string_view name) const {
  const auto buffer = operands_.get<ffi::AnyBuffer>(index);
  require(buffer.has_value(), name, " must be an array");
  return array_of(*buffer, name);
}

ffi::AnyBuffer Call::result_buffer(size_t index, std::string_view name) const {
  auto buffer = results_.get<ffi::AnyBuffer>(index);
  require(buffer.has_value(), name, " must be an array");
  return **buffer;
}

Array Call::result(size_t index, std::string_view name) const {
  return array_of(result_buffer(index, name), name);
}

Scratch Call::scratch() const {
  const ffi::AnyBuffer buffer = result_buffer(results_.size() - 1, "scratch");
  return {buffer.untyped_data(), static_cast<int64_t>(buffer.size_bytes())};
}

int64_t Call::shape_operand(size_t index, std::string_view name) const {
  const Shape shape = operand(index, name).shape;
  require(element_count(shape) == 0, name,
          " must be an empty array whose last dimension is its value");
  return shape.back();
}

template <class T>
T Call::attribute(std::string_view name) const {
  const ffi::ErrorOr<T> value = attributes_.get<T>(name);
  require(value.has_value(), "the attribute ", name, " is missing or has the wrong type");
  return *value;
}

template bool Call::attribute(std::string_view) const;
template double Call::attribute(std::string_view) const;
template int64_t Call::attribute(std::string_view) const;
template std::string_view Call::attribute(std::string_view) const;

}  // namespace jaxplug
