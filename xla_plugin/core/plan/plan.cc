#include "xla_plugin/core/plan/plan.h"

#include <algorithm>
#include <bit>

#include "xla_plugin/core/plan/reader.h"

namespace jaxplug {
namespace {

// Braced initializers run left to right, which the readers below rely on.
class PlanParser {
 public:
  explicit PlanParser(std::string_view encoded) : in_(encoded, "launch plan") {}

  Plan parse() {
    in_.header("JAXPLUGP", kNewestPlanVersion);
    plan_.binary_digest = in_.string();
    plan_.entry = in_.string();
    plan_.num_batch_dims = in_.below(kMaxBatchDims + 1);
    in_.list(plan_.buffers, [&] { return buffer_use(); });
    in_.list(plan_.values, [&] { return value(); });
    for (auto* sizes : {&plan_.grid, &plan_.block, &plan_.cluster}) {
      for (ValueId& size : *sizes) size = value_id();
    }
    plan_.shared_memory = value_id();
    for (bool* flag :
         {&plan_.cooperative, &plan_.dependent, &plan_.side_effect, &plan_.batch_on_z}) {
      *flag = in_.flag();
    }
    in_.list(plan_.regions, [&] { return region(); });
    in_.list(plan_.tensor_maps, [&] { return tensor_map(); });
    in_.list(plan_.parameters, [&] { return byte_template(); });
    in_.list(plan_.uploads, [&] { return Upload{region(), byte_template()}; });
    in_.list(plan_.constants, [&] { return Constant{std::string(in_.string()), region()}; });
    in_.expect(in_.rest().empty());
    check_forward_references();
    return std::move(plan_);
  }

 private:
  ValueId value_id() { return in_.below(plan_.values.size()); }
  BufferId buffer_id() { return in_.below(plan_.buffers.size()); }
  Region region() { return {buffer_id(), value_id(), value_id()}; }

  BufferUse buffer_use() {
    BufferUse use = read_buffer_use(in_, plan_.num_batch_dims, plan_.buffers.size());
    use.zeroed_bytes = in_.integer();
    return use;
  }

  Value value() {
    Value value{in_.choice<Value::Op>(), 0, 0};
    switch (value.op) {
      case Value::Op::kConstant:
      case Value::Op::kResidentBlocks:
        value.a = in_.integer();
        value.b = in_.integer();
        break;
      case Value::Op::kDimension:
      case Value::Op::kBatchStride:
        value.a = buffer_id();
        value.b = in_.below(kMaxPlanBytes);
        break;
      default:
        value.a = value_id();
        value.b = value_id();
    }
    return value;
  }

  TensorMapPlan tensor_map() {
    constexpr size_t kTypes = 13, kSwizzles = 4, kPromotions = 4, kFills = 2;
    TensorMapPlan map{region(),
                      in_.below(kTypes),
                      in_.below(kSwizzles),
                      in_.below(kPromotions),
                      in_.below(kFills),
                      {}};
    in_.list(map.axes,
             [&] { return TensorMapAxis{value_id(), value_id(), value_id(), value_id()}; });
    in_.expect(!map.axes.empty() && map.axes.size() <= TensorMapPlan::kMaxRank);
    return map;
  }

  Template byte_template() {
    Template result{std::string(in_.string()), {}};
    in_.list(result.relocations, [&] { return relocation(result.bytes.size()); });
    return result;
  }

  Relocation relocation(size_t template_bytes) {
    auto kind = in_.choice<Relocation::Kind>();
    size_t offset = in_.below(template_bytes);
    size_t bytes = in_.below(template_bytes - offset + 1);
    switch (kind) {
      case Relocation::Kind::kAddress:
        in_.expect(bytes == sizeof(void*));
        return {kind, offset, bytes, in_.below(plan_.regions.size())};
      case Relocation::Kind::kTensorMap:
        in_.expect(bytes == kTensorMapBytes);
        return {kind, offset, bytes, in_.below(plan_.tensor_maps.size())};
      default:
        in_.expect(std::has_single_bit(bytes) && bytes <= 8);
        in_.expect(kind != Relocation::Kind::kFloat || bytes >= sizeof(float));
        return {kind, offset, bytes, value_id()};
    }
  }

  void check_forward_references() {
    for (const BufferUse& use : plan_.buffers) in_.expect(use.zeroed_bytes < plan_.values.size());
    ValueId last_of_block = std::max(
        {std::ranges::max(plan_.block), std::ranges::max(plan_.cluster), plan_.shared_memory});
    for (ValueId id = 0; id <= last_of_block; ++id) {
      in_.expect(plan_.values[id].op != Value::Op::kResidentBlocks);
    }
    in_.expect(plan_.uploads.size() <= 1);
    in_.expect(!plan_.batch_on_z || plan_.uploads.empty());
  }

  Reader in_;
  Plan plan_{};
};

}  // namespace

Plan parse_plan(std::string_view encoded) {
  require(encoded.size() <= kMaxPlanBytes, "the launch plan is past the limit of 16 MiB");
  return PlanParser(encoded).parse();
}

}  // namespace jaxplug
