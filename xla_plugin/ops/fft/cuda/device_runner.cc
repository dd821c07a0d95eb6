#include "xla_plugin/ops/fft/cuda/device_runner.h"

#include <algorithm>

#include "embedded_kernels.h"
#include "xla_plugin/ops/fft/cuda/cufft.h"
#include "xla_plugin/ops/fft/kernels/plane_pass.h"

namespace jaxplug::gpu_fft {
namespace {

using cuda::check;
using cuda::driver;

class DeviceTable {
 public:
  static constexpr int64_t kBudget = 32 << 20;

  explicit DeviceTable(const std::vector<std::byte>& contents) : bytes_(contents.size()) {
    check(driver().cuMemAlloc(&address_, bytes_), "allocate a table for the FFT");
    // On a stream of its own, since the caller's may be under capture.
    CUstream stream;
    CUresult result = driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    if (result == CUDA_SUCCESS) {
      result = driver().cuMemcpyHtoDAsync(address_, contents.data(), bytes_, stream);
      if (result == CUDA_SUCCESS) result = driver().cuStreamSynchronize(stream);
      driver().cuStreamDestroy(stream);
    }
    if (result != CUDA_SUCCESS) driver().cuMemFree(address_);
    check(result, "copy a table for the FFT to the GPU");
  }
  ~DeviceTable() { driver().cuMemFree(address_); }
  DeviceTable(const DeviceTable&) = delete;
  DeviceTable& operator=(const DeviceTable&) = delete;

  const void* data() const { return reinterpret_cast<const void*>(address_); }
  int64_t weight() const { return std::max<int64_t>(bytes_, 4096); }

 private:
  size_t bytes_;
  CUdeviceptr address_;
};

const cuda::Function& find_function(cuda::Context& context, const Launch& launch, int n) {
  const bool single = launch.precision == DType::kF32;
  const auto only_kernel_of = [&](const cuda::EmbeddedBinary& binary) -> const cuda::Function& {
    return context.function(binary, binary.name);
  };
  switch (launch.kernel) {
    case Kernel::kTransform:
      return only_kernel_of(single ? kernels::fft_single : kernels::fft_double);
    case Kernel::kWideTransform:
      return only_kernel_of(kernels::fft_single_wide);
    case Kernel::kClusterTransform:
      return only_kernel_of(kernels::fft_cluster_sm90a);
    case Kernel::kConvolution:
      return only_kernel_of(single ? kernels::convolve_single : kernels::convolve_double);
    case Kernel::kWideConvolution:
      return only_kernel_of(kernels::convolve_single_wide);
    case Kernel::kFixedConvolution:
      return context.function(kernels::convolve_fixed, "convolve_fixed_" + std::to_string(n));
    default:
      return context.function(kernels::fft_unpack,
                              single ? "fft_unpack_single" : "fft_unpack_double");
  }
}

const cuda::EmbeddedBinary& find_binary(const PlaneLaunch& launch) {
  if (launch.unrolled != nullptr) return kernels::fft_unrolled_sm90a;
  const bool alone = launch.cluster == 1;
  if (launch.precision == DType::kF64) {
    if (launch.paired) return kernels::fft_plane_paired_double;
    return alone ? kernels::fft_plane_double : kernels::fft_plane_double_sm90a;
  }
  if (launch.paired) return kernels::fft_plane_paired;
  if (launch.wide) return alone ? kernels::fft_plane_wide : kernels::fft_plane_wide_sm90a;
  return alone ? kernels::fft_plane : kernels::fft_plane_sm90a;
}

}  // namespace

DeviceRunner::DeviceRunner(const cuda::Stream& stream, cuda::Stage stage)
    : Runner(stream.context().device().max_shared_memory, stream.context().device().sm_count,
             stream.context().device().capability == 90),
      stream(stream),
      stage(stage) {}

const void* DeviceRunner::table(const TableKey& key) {
  auto& cache = stream.context().state<cuda::ResourceCache<TableKey, DeviceTable>>();
  const auto table = cache.get(stream.context(), stage, key,
                               [&] { return std::make_unique<DeviceTable>(make_table(key)); });
  if (std::ranges::count(references, table) == 0) references.push_back(table);
  return table->data();
}

void DeviceRunner::launch(const Launch& launch, const Pass& pass) {
  const cuda::Function& function = find_function(stream.context(), launch, pass.tile.n);
  if (stage == cuda::Stage::kInitialize) return;
  stream.launch(function,
                {.grid = launch.blocks,
                 .block = launch.threads,
                 .shared_memory = launch.shared_memory,
                 .cluster = std::max(1, pass.tile.cluster)},
                pass);
}

void DeviceRunner::launch_planes(const PlaneLaunch& launch, const PlanePass& pass) {
  const cuda::EmbeddedBinary& binary = find_binary(launch);
  const cuda::Function& function =
      stream.context().function(binary, launch.unrolled != nullptr ? launch.unrolled : binary.name);
  if (stage == cuda::Stage::kInitialize) return;
  stream.launch(function,
                {.grid = launch.blocks,
                 .block = launch.threads,
                 .shared_memory = launch.shared_memory,
                 .cluster = launch.cluster},
                pass);
}

bool DeviceRunner::try_cufft(const FftnProblem& problem, const void* x, void* y, Scratch scratch) {
  return gpu_fft::try_cufft(*this, problem, x, y, scratch);
}

void DeviceRunner::zero(void* destination, size_t bytes) {
  if (stage == cuda::Stage::kExecute) stream.zero(destination, bytes);
}

}  // namespace jaxplug::gpu_fft
