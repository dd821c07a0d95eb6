// Reads the encoding that plans and binaries share: little-endian 64-bit integers, with a count
// before each string and list. It trusts nothing: a wrong count or index is an error.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include "xla_plugin/core/error.h"
#include "xla_plugin/core/plan/plan.h"
#include "xla_plugin/core/sha256.h"

namespace jaxplug {

class Reader {
 public:
  // `what` names the data in errors.
  Reader(std::string_view data, const char* what) : rest_(data), what_(what) {}

  void expect(bool condition) const {
    require(condition, "the ", what_, " is cut or altered; export the program again");
  }

  // What a versioned format starts with: its magic, its version, and the digest of the rest.
  void header(std::string_view magic, int64_t newest_version) {
    expect(bytes(magic.size()) == magic);
    const int64_t version = integer();
    expect(version >= 1);
    if (version > newest_version) {
      fail(ErrorKind::kFailedPrecondition, "the ", what_, " has version ", version,
           ", and this jaxplug reads up to version ", newest_version,
           "; a newer release made it: pip install -U jaxplug");
    }
    const std::string_view digest = bytes(kDigestBytes);
    expect(sha256(rest_) == digest);
  }

  std::string_view rest() const { return rest_; }

  std::string_view bytes(size_t count) {
    expect(count <= rest_.size());
    std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  int64_t integer() {
    int64_t value;
    std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
    return value;
  }

  // An integer from 0 up to, but not including, `end`.
  size_t below(size_t end) {
    uint64_t value = integer();
    expect(value < end);
    return value;
  }

  bool flag() { return below(2) == 1; }

  std::string_view string() { return bytes(integer()); }

  // An enumerator of an enum whose last one is kCount.
  template <class Enum>
  Enum choice() {
    return static_cast<Enum>(below(static_cast<size_t>(Enum::kCount)));
  }

  // Appends a list's items to `items`, where `read_item` may look at the earlier ones.
  template <class Item, class ReadItem>
  void list(std::vector<Item>& items, ReadItem&& read_item) {
    size_t count = below(rest_.size() / sizeof(int64_t) + 1);
    for (size_t i = 0; i < count; ++i) items.push_back(read_item());
  }

 private:
  std::string_view rest_;
  const char* what_;
};

// All but `zeroed_bytes`, which only a launch plan has. `earlier` buffers have been read.
inline BufferUse read_buffer_use(Reader& in, size_t num_batch_dims, size_t earlier) {
  const auto role = in.choice<BufferUse::Role>();
  const uint64_t batched_axes = in.below(uint64_t{1} << num_batch_dims);
  return {role, batched_axes, in.below(role == BufferUse::Role::kInOut ? earlier : 1), 0};
}

}  // namespace jaxplug
