#include "xla_plugin/cuda/replay/recording.h"

#include "xla_plugin/core/plan/reader.h"

namespace jaxplug::cuda {
namespace {

// No size or offset reaches this, so sums of a few cannot overflow.
constexpr int64_t kSizeEnd = int64_t{1} << 48;

// Braced initializers run left to right, which the readers below rely on.
class RecordingParser {
 public:
  explicit RecordingParser(std::string_view encoded) : in_(encoded, "recording") {}

  Recording parse() {
    in_.header("JAXPLUGR", kNewestRecordingVersion);
    recording_.capability = size();
    recording_.sm_count = size();
    recording_.alignment = size();
    in_.expect(recording_.alignment > 0);
    recording_.call.num_batch_dims = in_.below(kMaxBatchDims + 1);
    in_.list(recording_.call.buffers, [&] { return buffer_use(); });
    in_.list(recording_.buffer_bytes, [&] { return size(); });
    in_.expect(recording_.buffer_bytes.size() == recording_.call.buffers.size());
    in_.list(recording_.binary_digests, [&] { return std::string(in_.string()); });
    in_.list(recording_.places, [&] { return place(); });
    in_.list(recording_.steps, [&] { return step(); });
    in_.expect(in_.rest().empty());
    return std::move(recording_);
  }

 private:
  int64_t size() { return in_.below(kSizeEnd); }
  Dim3 dim3() { return {size(), size(), size()}; }
  BufferId buffer_id() { return in_.below(recording_.call.buffers.size()); }

  BufferUse buffer_use() {
    return read_buffer_use(in_, recording_.call.num_batch_dims, recording_.call.buffers.size());
  }

  Place place() {
    Place result{buffer_id(), in_.integer()};
    in_.expect(-kSizeEnd < result.offset && result.offset < kSizeEnd);
    return result;
  }

  Step step() {
    size_t kind = in_.below(std::variant_size_v<Step>);
    if (kind == 0) return launch();
    int64_t row_bytes = size(), count = size();
    Rows destination = rows(row_bytes, count);
    in_.expect(recording_.call.buffers[destination.first.buffer].role != BufferUse::Role::kInput);
    if (kind == 2) return CopyStep{row_bytes, count, destination, rows(row_bytes, count)};
    FillStep fill{row_bytes, count, destination, static_cast<uint32_t>(size()), size()};
    in_.expect(fill.element_bytes == 1 || fill.element_bytes == 2 || fill.element_bytes == 4);
    in_.expect(row_bytes % fill.element_bytes == 0);
    return fill;
  }

  Rows rows(int64_t row_bytes, int64_t count) {
    Rows result{recording_.places[in_.below(recording_.places.size())], size()};
    auto [buffer, offset] = result.first;
    in_.expect(count >= 1 && offset >= 0 && (count == 1 || result.pitch >= row_bytes));
    in_.expect(offset + __int128{count - 1} * result.pitch + row_bytes <=
               recording_.buffer_bytes[buffer]);
    return result;
  }

  LaunchStep launch() {
    LaunchStep result{in_.below(recording_.binary_digests.size()),
                      std::string(in_.string()),
                      {dim3(), dim3(), size(), dim3(), in_.flag()},
                      {}};
    in_.list(result.parameters, [&] { return parameter(); });
    return result;
  }

  Template parameter() {
    Template result{std::string(in_.string()), {}};
    in_.list(result.relocations, [&] {
      size_t offset = in_.below(result.bytes.size());
      in_.expect(offset + sizeof(void*) <= result.bytes.size());
      return Relocation{Relocation::Kind::kAddress, offset, sizeof(void*),
                        in_.below(recording_.places.size())};
    });
    return result;
  }

  Reader in_;
  Recording recording_{};
};

}  // namespace

Recording parse_recording(std::string_view encoded) {
  require(encoded.size() <= kMaxRecordingBytes, "the recording is past the limit of 256 MiB");
  return RecordingParser(encoded).parse();
}

}  // namespace jaxplug::cuda
