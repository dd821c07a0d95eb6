#include "xla_plugin/ops/fft/cuda/cufft.h"

#include <dlfcn.h>

#include <filesystem>
#include <optional>
#include <tuple>
#include <vector>

#include "xla_plugin/cuda/compatibility.h"

namespace jaxplug::gpu_fft {
namespace {

// The little of cufft.h that we use, so that building needs no cuFFT. Each call returns 0 or an
// error.
struct Library {
  int (*create)(int* plan);
  int (*destroy)(int plan);
  int (*set_auto_allocation)(int plan, int enabled);
  int (*make_plan)(int plan, int rank, long long* n, long long* input_shape, long long input_stride,
                   long long input_distance, long long* output_shape, long long output_stride,
                   long long output_distance, int type, long long batch, size_t* work_bytes);
  int (*set_stream)(int plan, CUstream stream);
  int (*set_work_area)(int plan, void* area);
  int (*execute)(int plan, void* input, void* output, int sign);
};

enum Type { kC2C = 0x29, kR2C = 0x2a, kZ2Z = 0x69, kD2Z = 0x6a };

// The copy that JAX has loaded comes first. Then the one that jax[cuda13] or jax[cuda12] has put
// beside our package, or the system's. CUDA 13 has cuFFT 12, which needs a driver for CUDA 13.
void* open_file() {
  std::vector<std::filesystem::path> files = {"nvidia/cufft/lib/libcufft.so.11"};
  if (cuda::driver_version() >= 13000)
    files.insert(files.begin(), "nvidia/cu13/lib/libcufft.so.12");
  constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;
  for (const auto& path : files) {
    if (void* file = dlopen(path.filename().c_str(), kFlags | RTLD_NOLOAD)) return file;
  }
  Dl_info ours;
  if (dladdr(reinterpret_cast<void*>(&open_file), &ours) == 0) return nullptr;
  const auto packages = std::filesystem::path(ours.dli_fname).parent_path().parent_path();
  for (const auto& path : files) {
    if (void* file = dlopen((packages / path).c_str(), kFlags)) return file;
    if (void* file = dlopen(path.filename().c_str(), kFlags)) return file;
  }
  return nullptr;
}

std::optional<Library> open_library() {
  void* file = open_file();
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(file, name));
    return function != nullptr;
  };
  Library library;
  if (file != nullptr && find(library.create, "cufftCreate") &&
      find(library.destroy, "cufftDestroy") &&
      find(library.set_auto_allocation, "cufftSetAutoAllocation") &&
      find(library.make_plan, "cufftMakePlanMany64") &&
      find(library.set_stream, "cufftSetStream") &&
      find(library.set_work_area, "cufftSetWorkArea") && find(library.execute, "cufftXtExec")) {
    return library;
  }
  return std::nullopt;
}

// Our kernels serve every length, so failing to plan is not an error.
class Plan {
 public:
  static constexpr int64_t kBudget = 64;

  Plan(const Library& library, Type type, Shape lengths, long long batch) : library_(library) {
    std::vector<long long> n(lengths.begin(), lengths.end());
    created_ = library.create(&handle_) == 0;
    planned_ = created_ && library.set_auto_allocation(handle_, 0) == 0 &&
               library.make_plan(handle_, n.size(), n.data(), nullptr, 1, 0, nullptr, 1, 0, type,
                                 batch, &work_bytes_) == 0;
  }
  ~Plan() {
    if (created_) library_.destroy(handle_);
  }

  int64_t weight() const { return 1; }
  bool fits(Scratch scratch) const { return planned_ && work_bytes_ <= size_t(scratch.bytes); }

  // The stream and the work area are the plan's state, so all three calls go together.
  void run(CUstream stream, const void* x, void* y, int sign, void* work) {
    const std::lock_guard lock(mutex_);
    int result = library_.set_stream(handle_, stream);
    if (result == 0 && work_bytes_ > 0) result = library_.set_work_area(handle_, work);
    if (result == 0) result = library_.execute(handle_, const_cast<void*>(x), y, sign);
    if (result != 0) fail(ErrorKind::kInternal, "cuFFT failed with error ", result);
  }

 private:
  const Library& library_;
  int handle_ = 0;
  bool created_;
  bool planned_;
  size_t work_bytes_ = 0;
  std::mutex mutex_;
};

}  // namespace

bool try_cufft(DeviceRunner& runner, const FftnProblem& problem, const void* x, void* y,
               Scratch scratch) {
  static const std::optional<Library> library = open_library();
  if (!library) return false;
  const cuda::Stream& stream = runner.stream;
  const bool real = problem.kind == FftKind::kRealToComplex;
  const Type type = problem.precision == DType::kF32 ? (real ? kR2C : kC2C) : (real ? kD2Z : kZ2Z);
  using Key = std::tuple<Type, std::vector<int64_t>, int64_t>;
  auto& cache = stream.context().state<cuda::ResourceCache<Key, Plan>>();
  const auto plan = cache.get(
      stream.context(), runner.stage, {type, problem.lengths, problem.outer},
      [&] { return std::make_unique<Plan>(*library, type, problem.lengths, problem.outer); });
  runner.references.push_back(plan);  // Even if it is of no use, or executing would plan again.
  if (!plan->fits(scratch)) return false;
  if (runner.stage == cuda::Stage::kExecute) {
    const cuda::SetUpScope first_run_may_load_kernels;
    plan->run(stream.handle(), x, y, problem.inverse ? 1 : -1, scratch.data);
  }
  return true;
}

}  // namespace jaxplug::gpu_fft
