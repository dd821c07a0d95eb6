#include "xla_plugin/cuda/compatibility.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "xla_plugin/cuda/driver.h"

namespace jaxplug::cuda {
namespace {

struct FatbinHeader {
  static constexpr uint32_t kMagic = 0xBA55ED50;
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t member_bytes;
};

struct MemberHeader {
  static constexpr uint16_t kPtx = 1;
  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t payload_bytes;
};

template <class Header>
Header header_of(std::string_view bytes) {
  Header header{};
  if (bytes.size() >= sizeof header) std::memcpy(&header, bytes.data(), sizeof header);
  return header;
}

// The two numbers in the first "<label>12.4", or zeros.
std::pair<int, int> numbers_after(std::string_view text, std::string_view label) {
  const size_t start = text.find(label);
  if (start == text.npos) return {};
  int major = 0, minor = 0;
  std::sscanf(std::string(text.substr(start + label.size(), 8)).c_str(), "%2d.%2d", &major, &minor);
  return {major, minor};
}

}  // namespace

int driver_version() {
  int version;
  check(driver().cuDriverGetVersion(&version), "find the driver's version");
  return version;
}

void require_supported_driver(int version) {
  if (version >= kOldestDriver) return;
  fail(ErrorKind::kFailedPrecondition, "the NVIDIA driver is for CUDA ", version_name(version),
       ", and jaxplug needs one for CUDA ", version_name(kOldestDriver),
       " or later; install release 550 or later");
}

int driver_needed_by(std::string_view image) {
  if (image.starts_with("\177ELF")) {  // Any driver of the compiler's major version takes a cubin.
    return 1000 * numbers_after(image, "Cuda compilation tools, release ").first;
  }
  const auto [major, minor] = numbers_after(image, ".version ");
  if (major < 8) return 0;
  // PTX 8.x came with CUDA 12.x and 9.x with 13.x, but CUDA 12.6 brought no new PTX.
  return 1000 * (major + 4) + 10 * (minor + (major == 8 && minor > 5));
}

bool is_ptx_forced() {
  const char* value = std::getenv("JAXPLUG_FORCE_PTX");
  return value != nullptr && std::string_view(value) == "1";
}

std::string only_ptx(std::string_view image) {
  auto header = header_of<FatbinHeader>(image);
  if (header.magic != FatbinHeader::kMagic || header.header_bytes != sizeof header) {
    return std::string(image);
  }
  std::string kept;
  for (std::string_view rest = image.substr(sizeof header, header.member_bytes); !rest.empty();) {
    const auto member = header_of<MemberHeader>(rest);
    const std::string_view whole = rest.substr(0, member.header_bytes + member.payload_bytes);
    if (whole.empty()) break;
    if (member.kind == MemberHeader::kPtx) kept += whole;
    rest.remove_prefix(whole.size());
  }
  if (kept.empty()) return std::string(image);
  header.member_bytes = kept.size();
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + kept;
}

std::string version_name(int version) { return concat(version / 1000, ".", version % 1000 / 10); }

}  // namespace jaxplug::cuda
