// Loads, stores, atomics, fences, and conversions between addresses.
#include <algorithm>
#include <cmath>

#include "xla_plugin/simulator/access.h"
#include "xla_plugin/simulator/instructions/atomic.h"
#include "xla_plugin/simulator/instructions/lanewise.h"

namespace jaxplug::simulator {

Update take_update(Statement& s) {
  return Update(s.require({"add", "and", "or", "xor", "inc", "dec", "min", "max", "exch", "cas"}));
}

uint64_t update(Update kind, Type type, uint64_t old, uint64_t b, uint64_t c) {
  using enum Update;
  if (type.is_float() && kind != kExchange) {
    uint64_t result = 0;
    for (int shift = 0; shift < type.bits * type.count; shift += type.bits) {
      const double x = decode(old >> shift, type.format), y = decode(b >> shift, type.format);
      const double z = kind == kAdd ? x + y : kind == kMin ? std::fmin(x, y) : std::fmax(x, y);
      result |= encode(z, type.format) << shift;
    }
    return result;
  }
  old = type.extend(old), b = type.extend(b);
  const bool is_less = type.is_signed ? int64_t(b) < int64_t(old) : b < old;
  const uint64_t results[] = {old + b,
                              old & b,
                              old | b,
                              old ^ b,
                              old >= b ? 0 : old + 1,
                              old == 0 || old > b ? b : old - 1,
                              is_less ? b : old,
                              is_less ? old : b,
                              b,
                              old == b ? c : old};
  return results[static_cast<int>(kind)];
}

namespace {

void poll(Warp& warp) { warp.polled = warp.cluster.polled_memory = true; }

void release_if_asked(Warp& warp, const Instruction& in) {
  if (in.flags & kReleases) warp.fence(in.flags & kWithinCluster);
}

void load(Warp& warp, const Instruction& in, Lanes lanes) {
  const std::vector<Slot>& to = in.operands[0].items;
  const int size = in.type.bytes(), count = to.size();
  const uint64_t* bases = warp.defined(in, in.a, lanes, "an address");
  Access access(warp, in);
  // Neighbouring lanes often read one address, and then share the access.
  Data reads[kWarpSize];
  const Data* of_lane[kWarpSize];
  const int64_t offset = in.operands[1].offset;
  uint32_t undefined = 0;
  uint64_t previous = 0;
  const Data* latest = nullptr;
  for (int lane : each(lanes)) {
    const uint64_t address = generic_address(in.space, bases[lane] + offset);
    if (address != previous || !latest || window_of(address) == kLocalWindow) {
      latest = new (&reads[lane]) Data(access.read(lane, previous = address, size * count));
      undefined |= latest->undefined;
    }
    of_lane[lane] = latest;
  }
  for (int i = 0; i < count; ++i) {
    const Type type{uint8_t(8 * size), in.type.is_signed};
    const int word = i * size / 8, shift = i * size % 8 * 8;
    uint64_t* values = warp.values(to[i]);
    for (int lane : each(lanes)) values[lane] = type.extend(of_lane[lane]->words[word] >> shift);
    warp.define(to[i], lanes);
    for (int lane : each(undefined ? lanes : 0)) {
      warp.undefine(to[i], lane, of_lane[lane]->undefined_in(i, size), of_lane[lane]->origin);
    }
  }
  if (in.order != Order::kPlain) poll(warp);
}

Data gather(Warp& warp, const std::vector<Slot>& from, int size, int lane) {
  Data data;
  for (size_t i = 0; i < from.size(); ++i) {
    const uint8_t undefined = warp.undefined(from[i], lane);
    if (undefined && !data.undefined) data.origin = warp.shadow(from[i]).origin;
    data.put(i, size, warp.values(from[i])[lane], undefined);
  }
  return data;
}

void store(Warp& warp, const Instruction& in, Lanes lanes) {
  const std::vector<Slot>& from = in.operands[1].items;
  const int size = in.type.bytes();
  for (Slot slot : from) warp.check_not_in_flight(in, slot, lanes);
  release_if_asked(warp, in);
  Access access(warp, in);
  for (int lane : each(lanes)) {
    access.write(lane, access.address(in.operands[0], in.space, lane), size * from.size(),
                 gather(warp, from, size, lane));
  }
  warp.last_store = {warp.pc - 1, lanes};
}

// `red` is decoded as an `atom` whose result goes nowhere.
void atomic(Warp& warp, const Instruction& in, Lanes lanes) {
  const std::vector<Slot>&to = in.operands[0].items, &from = in.operands[2].items;
  const int size = in.type.bytes(), count = from.size();
  const Update kind = Update(in.mode);
  for (Slot slot : from) warp.check_not_in_flight(in, slot, lanes);
  release_if_asked(warp, in);
  Access access(warp, in);
  for (int lane : each(lanes)) {
    const uint64_t address = access.address(in.operands[1], in.space, lane);
    const Data given = gather(warp, from, size, lane),
               old = access.read(lane, address, size * count);
    const bool flushes = in.type.format == Format::kF32 && window_of(address) != kSharedWindow;
    const auto clean = [&](uint64_t bits) { return flushes ? flush(bits, Format::kF32) : bits; };
    const bool keeps_undefined = old.undefined && kind != Update::kExchange;
    const uint64_t c = warp.defined(in, in.c, 1u << lane, "the new value of an atomic")[lane];
    Data result{.origin = keeps_undefined ? old.origin : given.origin};
    for (int i = 0; i < count; ++i) {
      const uint64_t value =
          update(kind, in.type, clean(old.element(i, size)), clean(given.element(i, size)), c);
      result.put(i, size, clean(value), keeps_undefined || given.undefined_in(i, size) ? 0xff : 0);
    }
    access.write(lane, address, size * count, result);
    for (int i = 0; i < count; ++i) {
      warp.set(to[i], lane, old.element(i, size), old.undefined_in(i, size), old.origin);
    }
  }
  if (in.d != kSink) poll(warp);
}

// Takes the modifiers that all accesses share, and checks the vector in operand `data`.
void take_access(Statement& s, size_t data) {
  s.in.space = s.take_space();
  s.take_ordering();
  s.ignore({"ca", "cg", "cs", "lu", "wb", "wt", "nc", "noftz"});
  if (s.take("cv")) s.in.order = Order::kVolatile;
  while (!s.take_prefixed("L1::").empty() || !s.take_prefixed("L2::").empty()) {
  }
  const size_t count = 1 << (1 + s.choose({"v2", "v4", "v8"}));
  s.check(s.in.operands[data].items.size() == count && s.in.type.bits >= 8 &&
          count * s.in.type.bytes() <= 16);
}

void decode_load(Statement& s) {
  s.operands("Da?v");
  take_access(s, 0);
  s.in.execute = load;
}

void decode_store(Statement& s) {
  s.operands("aV?v");
  take_access(s, 1);
  s.in.execute = store;
}

void decode_atomic(Statement& s) {
  Instruction& in = s.in;
  if (s.name == "red" && in.operands.size() > 1) {
    const std::vector<Slot> nowhere(in.operands[1].items.size(), kSink);
    in.operands.insert(in.operands.begin(), {.slot = kSink, .items = nowhere});
  }
  const Update kind = take_update(s);
  s.operands(kind == Update::kSwapIfEqual ? "DaVv" : "DaV?v");
  take_access(s, 2);
  s.check(in.operands[0].items.size() == in.operands[2].items.size());
  in.mode = static_cast<uint32_t>(kind);
  // Programs peek with a plain read before they swap, or before they raise a maximum.
  in.order = kind >= Update::kMin ? Order::kVolatile : Order::kAtomic;
  in.execute = atomic;
}

void decode_fence(Statement& s) {
  s.take_ordering();
  s.ignore({"sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
  // There is one view of memory here, so a fence between proxies has nothing to do.
  if (s.take("mbarrier_init")) return skip(s);
  if (s.take("proxy")) {
    s.require({"async", "alias", "tensormap::generic", "async::generic"});
    s.take_space();
    return skip(s);
  }
  s.in.execute = [](Warp& warp, const Instruction& in, Lanes) {
    warp.fence(in.flags & kWithinCluster);
  };
}

uint64_t to_generic(JAXPLUG_LANE) { return generic_address(in.space, a); }

void decode_convert_address(Statement& s) {
  s.in.space = s.take_space();
  if (s.take("to") && s.in.space == Space::kShared) {
    return compute(s, "dv", [](JAXPLUG_LANE) -> uint64_t { return uint32_t(a); });
  }
  compute_inline<to_generic>(s, "dv");
}

void decode_is_space(Statement& s) {
  s.in.mode = s.require({"shared", "shared::cta", "shared::cluster", "local", "global"});
  s.operands("dv");
  s.in.execute = [](Warp& warp, const Instruction& in, Lanes lanes) {
    for (int lane : each(lanes)) {
      const uint64_t address = warp.defined(in, in.a, 1u << lane, "an address")[lane];
      const uint64_t window = window_of(address), rank = uint32_t(address) >> kRankShift;
      const bool is_shared = window == kSharedWindow;
      const bool is_own = is_shared && (rank == 0 || rank == warp.block.rank + 1u);
      const bool answers[] = {is_own, is_own, is_shared, window == kLocalWindow,
                              window > kFirstAllocation};
      warp.set(in.d, lane, answers[in.mode]);
    }
  };
}

void decode_map_address(Statement& s) {
  s.take_space();
  compute(s, "dvv", [](JAXPLUG_LANE) -> uint64_t {
    return (a & ~(0xffull << kRankShift)) | std::min<uint64_t>(uint32_t(b) + 1ull, 0xff)
                                                << kRankShift;
  });
}

void decode_rank_of(Statement& s) {
  s.take_space();
  s.operands("dv");
  s.in.execute = [](Warp& warp, const Instruction& in, Lanes lanes) {
    for (int lane : each(lanes)) {
      const uint32_t rank =
          uint32_t(warp.defined(in, in.a, 1u << lane, "an address")[lane]) >> kRankShift;
      warp.set(in.d, lane, rank ? rank - 1 : warp.block.rank);
    }
  };
}

void decode_cache_hint(Statement& s) {
  s.take_space();
  s.ignore({"L1", "L2", "tensormap", "fractional", "range"});
  while (!s.take_prefixed("L2::").empty()) {
  }
  if (s.name != "createpolicy") return skip(s);
  s.in.operands.resize(1);
  compute(s, "d", [](JAXPLUG_LANE) -> uint64_t { return 0; });
}

// Leaves a line of the cache undefined.
void discard(Warp& warp, const Instruction& in, Lanes lanes) {
  constexpr int kLineBytes = 128, kPieceBytes = sizeof(Data::words);
  Access access(warp, in);
  for (int lane : each(lanes)) {
    const uint64_t line = access.address(in.operands[0], in.space, lane);
    if (line % kLineBytes != 0) {
      warp.fault(in, lane, "misaligned access", "discards a line at " + warp.address_name(line));
    }
    for (int offset = 0; offset < kLineBytes; offset += kPieceBytes) {
      access.write(lane, line + offset, kPieceBytes, {.undefined = (1u << kPieceBytes) - 1});
    }
  }
}

void decode_discard(Statement& s) {
  s.in.space = s.take_space();
  s.require({"L2"});
  s.operands("av");
  s.in.execute = discard;
}

constexpr Decoder kDecoders[] = {
    {"ld", decode_load},
    {"ldu", decode_load},
    {"st", decode_store},
    {"atom", decode_atomic},
    {"red", decode_atomic},
    {"fence", decode_fence},
    {"membar", decode_fence},
    {"cvta", decode_convert_address},
    {"isspacep", decode_is_space},
    {"mapa", decode_map_address},
    {"getctarank", decode_rank_of},
    {"prefetch", decode_cache_hint},
    {"prefetchu", decode_cache_hint},
    {"createpolicy", decode_cache_hint},
    {"discard", decode_discard},
};

}  // namespace

std::span<const Decoder> memory_instructions() { return kDecoders; }

}  // namespace jaxplug::simulator
