#include "xla_plugin/cuda/launch/loaded_plan.h"

#include <algorithm>
#include <shared_mutex>
#include <unordered_map>

#include "xla_plugin/core/error.h"
#include "xla_plugin/cuda/launch/binary.h"
#include "xla_plugin/cuda/upload.h"

namespace jaxplug::cuda {
namespace {

// No CUDA graph refers to a parsed plan, so unlike modules they can be dropped and parsed again.
class PlanCache {
 public:
  std::shared_ptr<const LoadedPlan> find(std::string_view encoded) {
    std::shared_lock reading(mutex_);
    auto found = plans_.find(encoded);
    return found == plans_.end() ? nullptr : found->second;
  }

  void insert(const std::shared_ptr<const LoadedPlan>& loaded) {
    std::unique_lock writing(mutex_);
    if (bytes_ > kMaxBytes) {
      plans_.clear();
      bytes_ = 0;
    }
    if (plans_.emplace(loaded->encoded, loaded).second) bytes_ += loaded->encoded.size();
  }

 private:
  static constexpr size_t kMaxBytes = size_t{16} << 20;

  std::shared_mutex mutex_;
  std::unordered_map<std::string_view, std::shared_ptr<const LoadedPlan>> plans_;
  size_t bytes_ = 0;
};

Module& load_module(Context& context, const Plan& plan, std::string_view binary) {
  // Calls that set different symbols get modules of their own. Otherwise one call's data would
  // replace the initial value that another relies on.
  std::string key = plan.binary_digest;
  for (const Constant& constant : plan.constants) key += "," + constant.symbol;
  return context.module(key, [&] {
    return select_image(binary, plan.binary_digest, context.device().real_capability);
  });
}

void check_parameters(const Plan& plan, const Function& function) {
  std::vector<size_t> sizes;
  for (const Template& parameter : plan.parameters) sizes.push_back(parameter.bytes.size());
  function.check_parameters(sizes);
}

}  // namespace

std::shared_ptr<const LoadedPlan> load_plan(Context& context, std::string_view encoded,
                                            std::string_view binary) {
  PlanCache& cache = context.state<PlanCache>();
  if (auto known = cache.find(encoded)) return known;

  auto loaded = std::make_shared<LoadedPlan>();
  const Plan& plan = loaded->plan = parse_plan(encoded);
  loaded->encoded = encoded;
  Module& module = load_module(context, plan, binary);
  loaded->function = &module.function(plan.entry);
  check_parameters(plan, *loaded->function);
  for (const Upload& upload : plan.uploads) prepare_upload(context, upload.contents.bytes.size());
  for (const Constant& constant : plan.constants) {
    loaded->constants.push_back(module.symbol(constant.symbol));
    loaded->constants_queue = &ConstantsLock::queue_of(context, module);
  }
  cache.insert(loaded);
  return loaded;
}

}  // namespace jaxplug::cuda
