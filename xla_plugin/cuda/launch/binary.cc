#include "xla_plugin/cuda/launch/binary.h"

#include <tuple>

#include "xla_plugin/core/plan/reader.h"
#include "xla_plugin/core/sha256.h"
#include "xla_plugin/cuda/compatibility.h"

namespace jaxplug::cuda {
namespace {

enum class ImageKind { kPtx, kCubin, kCount };

// sm_90, sm_100f and sm_90a: from the least to the most particular.
enum class Suffix { kNone, kFamily, kExact, kCount };

struct Image {
  ImageKind kind;
  int capability;
  Suffix suffix;
  std::string_view code;

  bool runs_on(int gpu) const {
    if (suffix == Suffix::kExact) return gpu == capability;
    bool tied_to_major = kind == ImageKind::kCubin || suffix == Suffix::kFamily;
    return gpu >= capability && (!tied_to_major || gpu / 10 == capability / 10);
  }

  // An image that the driver cannot load is the last resort, and its error names both versions.
  auto rank() const {
    const bool is_preferred = kind == (is_ptx_forced() ? ImageKind::kPtx : ImageKind::kCubin);
    return std::tuple(driver_needed_by(code) <= driver_version(), is_preferred, capability, suffix);
  }

  std::string name() const {
    constexpr const char* kSuffixes[] = {"", "f", "a"};
    return concat(kind == ImageKind::kPtx ? "compute_" : "sm_", capability,
                  kSuffixes[static_cast<int>(suffix)]);
  }
};

std::vector<Image> read_images(Reader& reader) {
  constexpr size_t kCapabilityEnd = 1000;
  std::vector<Image> images;
  reader.expect(reader.bytes(8) == "JAXPLUGB");
  reader.list(images, [&] {
    return Image{reader.choice<ImageKind>(), static_cast<int>(reader.below(kCapabilityEnd)),
                 reader.choice<Suffix>(), reader.string()};
  });
  reader.expect(reader.rest().empty());
  return images;
}

}  // namespace

std::string_view select_image(std::string_view binary, std::string_view digest, int capability) {
  require(binary.size() <= kMaxBinaryBytes, "the kernel's binary is past the limit of 1 GiB");
  Reader reader(binary, "kernel's binary");
  reader.expect(sha256(binary) == digest);
  std::vector<Image> images = read_images(reader);

  const Image* best = nullptr;
  std::string held;
  for (const Image& image : images) {
    held += (held.empty() ? "" : ", ") + image.name();
    if (image.runs_on(capability) && (!best || image.rank() > best->rank())) best = &image;
  }
  if (best == nullptr) {
    fail(ErrorKind::kFailedPrecondition, "the program holds code for ", held,
         ", and this GPU is sm_", capability, "; build or export it again with arch=\"sm_",
         capability, capability >= 90 ? "a" : "", "\"");
  }
  return best->code;
}

}  // namespace jaxplug::cuda
