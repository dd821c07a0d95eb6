// Old drivers and other GPUs, against the recording driver.
#include <doctest/doctest.h>

#include <cstdlib>

#include "embedded_kernels.h"
#include "tests/native/plans.h"
#include "tests/native/recording_driver.h"
#include "xla_plugin/cuda/compatibility.h"
#include "xla_plugin/cuda/driver.h"
#include "xla_plugin/cuda/launch/binary.h"
#include "xla_plugin/cuda/tensor_map.h"

namespace jaxplug::testing {
namespace {

using doctest::Contains;

const std::string kCubin12 = "\177ELF Cuda compilation tools, release 12.9, V12.9.86";
const std::string kCubin13 = "\177ELF Cuda compilation tools, release 13.0, V13.0.88";

// Like NVIDIA's, it sets bit 85 of a tensor map.
void install_driver(int version) {
  static cuda::Driver driver;
  static int reported;
  install_recording_driver();
  driver = cuda::driver();
  reported = version;
  driver.cuDriverGetVersion = [](int* version) { return *version = reported, CUDA_SUCCESS; };
  driver.cuTensorMapEncodeTiled = [](CUtensorMap* map, auto...) {
    map->opaque[1] = ~uint64_t{0};
    return CUDA_SUCCESS;
  };
  cuda::use_driver(driver);
}

struct Variable {
  const char* name;
  Variable(const char* name, const char* value) : name(name) { setenv(name, value, 1); }
  ~Variable() { unsetenv(name); }
};

std::string choice(const std::vector<std::string>& images) {
  const std::string binary = binary_of(images);
  return std::string(cuda::select_image(binary, sha256(binary), 80));
}

TEST_CASE("a driver that is too old is told both versions") {
  CHECK_NOTHROW(cuda::require_supported_driver(12040));
  CHECK_THROWS_WITH(cuda::require_supported_driver(12020),
                    Contains("is for CUDA 12.2, and jaxplug needs one for CUDA 12.4"));
  install_driver(12040);
  const cuda::Stream stream(make_context());
  const auto load = [&](const std::string& code) { cuda::Module(code, stream.context().device()); };
  CHECK_THROWS_WITH(load(kCubin13), Contains("for CUDA 13.0, and this one is for CUDA 12.4"));
  CHECK_THROWS_WITH(load(".version 8.7"), Contains("for CUDA 12.8, and this one is for CUDA 12.4"));
  CHECK_THROWS_WITH(load(".version 8.4"), Contains("could not load"));
}

TEST_CASE("ptx stands in for machine code that is too new, or when it is forced") {
  const std::string ptx = image(0, 80, 0, ".version 8.4");
  install_driver(12040);
  CHECK(choice({image(1, 80, 0, kCubin13), ptx}) == ".version 8.4");
  CHECK(choice({image(1, 80, 0, kCubin12), ptx}) == kCubin12);
  install_driver(13000);
  CHECK(choice({image(1, 80, 0, kCubin13), ptx}) == kCubin13);
  const Variable forced("JAXPLUG_FORCE_PTX", "1");
  CHECK(choice({image(1, 80, 0, kCubin13), ptx}) == ".version 8.4");
  CHECK(choice({image(1, 80, 0, kCubin13)}) == kCubin13);
}

TEST_CASE("a fatbin can be cut down to its ptx") {
  const std::string_view whole(kernels::upload.begin, kernels::upload.end);
  const std::string ptx = cuda::only_ptx(whole);
  CHECK(ptx.size() < whole.size());
  CHECK(ptx.starts_with(whole.substr(0, 8)));
  CHECK(ptx[16] == 1);  // the first member's kind
  CHECK(cuda::only_ptx(ptx) == ptx);
  CHECK(cuda::only_ptx(kCubin12) == kCubin12);
}

TEST_CASE("imposed limits only ever lower the real ones") {
  install_driver(13000);
  const Variable limits("JAXPLUG_GPU_LIMITS", "L4");
  const cuda::Device device = cuda::Stream(make_context(90)).context().device();
  CHECK(device.capability == 89);
  CHECK(device.real_capability == 90);
  CHECK(device.max_shared_memory == 99 << 10);
  CHECK(device.sm_count == kFakeSmCount);
  const Variable unknown("JAXPLUG_GPU_LIMITS", "K80");
  CHECK_THROWS_WITH(cuda::Stream{make_context()}, Contains("set it to one of T4"));
}

TEST_CASE("an artifact with our kernels tells a T4 what to do") {
  install_driver(13000);
  const cuda::Stream stream(make_context(75));
  CHECK_NOTHROW(stream.context().function(kernels::upload, "jaxplug_upload_small"));
  CHECK_THROWS_WITH(stream.context().function(kernels::fft_single, "any"),
                    Contains("export it with arch=\"sm_75\""));
}

TEST_CASE("bit 85 is cleared on Blackwell, for a tensor that spans under 128 KiB") {
  install_driver(13000);
  const auto cleared_bits = [](int capability, int64_t width) {
    const cuda::Stream current(make_context(capability));
    return ~cuda::encode_tensor_map({.type = CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
                                     .rank = 2,
                                     .shape = {width, 128},
                                     .byte_strides = {4, 1024},
                                     .box = {4, 4}})
                .opaque[1];
  };
  CHECK(cleared_bits(100, 255) == 1 << 21);
  CHECK(cleared_bits(120, 255) == 1 << 21);
  CHECK(cleared_bits(100, 256) == 0);
  CHECK(cleared_bits(90, 255) == 0);
}

}  // namespace
}  // namespace jaxplug::testing
