#include "trace/profile_reader.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>

#include "base/arithmetic.hpp"
#include "trace/device_kind.hpp"
#include "trace/limits.hpp"
#include "trace/profile_caveats.hpp"

namespace tenure::trace {
namespace {

bool has_total(const MemoryRecord& record) {
  return record.total_allocated >= 0 && !record.refused;
}

bool follows(const MemoryRecord& record, std::int64_t total) {
  return has_total(record) && record.total_allocated == total + record.bytes;
}

void sort_by_time(MemoryRecords& records) {
  const auto earlier = [](const MemoryRecord& a, const MemoryRecord& b) {
    return std::tie(a.time, a.number, a.sequence) < std::tie(b.time, b.number, b.sequence);
  };
  if (!std::is_sorted(records.begin(), records.end(), earlier)) {
    std::sort(records.begin(), records.end(), earlier);
  }
}

// The times of two threads can be in another order than their calls, which the totals still show.
void untangle_threads(MemoryRecords& records) {
  constexpr std::ptrdiff_t reach = 8;
  std::int64_t total = MemoryRecord::unknown;
  for (auto next = records.begin(); next != records.end(); ++next) {
    if (total >= 0 && has_total(*next) && !follows(*next, total)) {
      const auto end = next + std::min(reach, records.end() - next);
      const auto other = std::find_if(next, end, [&](auto& r) { return r.thread != next->thread; });
      if (other != end && follows(*other, total)) {
        std::rotate(next, other, other + 1);
      }
    }
    total = has_total(*next) ? next->total_allocated : total;
  }
}

// Finds the allocation that each free belongs to: by its address, or else the newest of its size.
class Pairing {
 public:
  void add(Address address, std::size_t size, std::uint64_t key) {
    if (address != 0) {
      by_address_[address] = key;
    } else {
      by_size_[size].push_back(key);
    }
  }

  // Returns its key, which is never 0, or 0 if there is none.
  std::uint64_t remove(Address address, std::size_t size) {
    if (address != 0) {
      return std::exchange(by_address_[address], 0);
    }
    std::vector<std::uint64_t>& keys = by_size_[size];
    const std::uint64_t key = keys.empty() ? 0 : keys.back();
    keys.resize(keys.size() - (key != 0 ? 1 : 0));
    return key;
  }

  bool has_seen(Address address) const { return by_address_.contains(address); }

 private:
  std::unordered_map<Address, std::uint64_t> by_address_;
  std::unordered_map<std::size_t, std::vector<std::uint64_t>> by_size_;
};

// The blocks that are freed but were never allocated, as far as the first total has room for them.
std::multimap<Address, std::size_t> freed_from_before(const MemoryRecords& records,
                                                      std::size_t& room) {
  std::multimap<Address, std::size_t> blocks;
  Pairing pairing;
  for (const MemoryRecord& record : records) {
    const auto size = static_cast<std::size_t>(std::abs(record.bytes));
    if (record.refused) {
      continue;
    }
    if (record.bytes > 0) {
      pairing.add(record.address, size, 1);
      continue;
    }
    const bool seen = pairing.has_seen(record.address);
    if (pairing.remove(record.address, size) == 0 && !seen && size <= room) {
      blocks.emplace(record.address, size);
      room -= size;
    }
  }
  return blocks;
}

class ProfileWalk {
 public:
  ProfileWalk(const Input& input, TraceBuilder& builder, ProfileFacts& facts)
      : input_(input), builder_(builder), facts_(facts) {}

  // Empties `records`, so that they and the events are never both held in full.
  void run(MemoryRecords& records) {
    start(records);
    for (; !records.empty(); records.pop_front()) {
      play(records.front());
    }
  }

 private:
  // Returns its key.
  std::uint64_t allocate(std::size_t size, Origin origin = {}, Address address = 0) {
    if (builder_.allocate(++last_key_, size, {}, origin, address) != TraceBuilder::Outcome::done) {
      input_.fail(too_many_live_bytes);
    }
    return last_key_;
  }

  void free(Address address, std::size_t size) { builder_.free(pairing_.remove(address, size)); }

  void start(const MemoryRecords& records) {
    const auto first =
        std::find_if(records.begin(), records.end(), [](auto& r) { return !r.refused; });
    const MemoryRecord& sample = first != records.end() ? *first : records.front();
    const std::int64_t before = sample.total_allocated - (sample.refused ? 0 : sample.bytes);
    // A total below the event's own bytes is no total at all, and is then ignored throughout.
    facts_.has_totals = sample.total_allocated >= 0 && before >= 0;
    std::size_t room = facts_.has_totals ? static_cast<std::size_t>(before) : max_live_bytes;
    const std::multimap<Address, std::size_t> blocks = freed_from_before(records, room);
    if (facts_.has_totals && room != 0) {
      unseen_.push_back(allocate(room));
      facts_.unseen_at_start = room;
    }
    for (const auto& [address, size] : blocks) {
      pairing_.add(address, size, allocate(size, {}, address));
    }
    builder_.end_start();
  }

  void play(const MemoryRecord& record) {
    const auto size = static_cast<std::size_t>(std::abs(record.bytes));
    const Origin origin{0, 0, record.stack};
    builder_.set_time(static_cast<std::int64_t>(record.time));
    if (record.total_reserved > 0) {
      builder_.set_reserved(static_cast<std::size_t>(record.total_reserved));
    }
    if (record.refused) {
      correct(record, 0);
      builder_.refuse({0, size, {}, origin, {}, {}});
    } else if (record.bytes > 0) {
      if (record.address != 0) {
        free(record.address, size);  // an address in use again proves a free that went unrecorded
      }
      correct(record, size);
      pairing_.add(record.address, size, allocate(size, origin, record.address));
    } else {
      free(record.address, size);
      correct(record, 0);
    }
  }

  // Brings live bytes to the record's total, less what is about to be allocated.
  void correct(const MemoryRecord& record, std::size_t coming) {
    if (!facts_.has_totals || record.total_allocated < 0) {
      return;
    }
    const std::size_t target =
        saturating_subtract(static_cast<std::size_t>(record.total_allocated), coming);
    const std::size_t events = builder_.events();
    for (; builder_.live_bytes() > target && !unseen_.empty(); unseen_.pop_back()) {
      builder_.free(unseen_.back());
    }
    if (builder_.live_bytes() < target) {
      unseen_.push_back(allocate(target - builder_.live_bytes()));
    }
    facts_.corrections += builder_.events() != events || builder_.live_bytes() != target ? 1 : 0;
  }

  const Input& input_;
  TraceBuilder& builder_;
  ProfileFacts& facts_;
  Pairing pairing_;
  std::vector<std::uint64_t> unseen_;  // the keys of the blocks that stand for what was missed
  std::uint64_t last_key_ = 0;
};

// The host's total only sums the events of all profiles so far. A block that one profile saw, and
// that was freed while none ran, stays in it for good. Returns the first total, before its event.
std::size_t drop_host_totals(MemoryRecords& records) {
  const MemoryRecord& first = records.front();
  const std::int64_t before = has_total(first) ? first.total_allocated - first.bytes : 0;
  for (MemoryRecord& record : records) {
    record.total_allocated = MemoryRecord::unknown;
  }
  return static_cast<std::size_t>(std::max<std::int64_t>(before, 0));
}

void describe_device(Fields& fields, Value root, Trace& trace) {
  for (const Value dict : fields.document().items(fields.find(root, "deviceProperties"))) {
    if (fields.integer(dict, "id") == trace.device) {
      trace.device_name = fields.name(dict, "name");
      if (const auto capacity = fields.integer(dict, "totalGlobalMem"); capacity > 0) {
        trace.device_capacity = static_cast<std::size_t>(*capacity);
      }
    }
  }
  const bool on_rocm = fields.has(root, "hip_runtime_version") ||
                       fields.has(root, "roctracer_version") ||
                       fields.has(root, "rocprofiler-sdk_version");
  if (trace.device_kind == DeviceKind::cuda && on_rocm) {
    trace.device_kind = DeviceKind::rocm;
  }
  recognise_device(trace);
}

}  // namespace

Trace trace_of(Profile profile, const Document& document, Value root, std::optional<int> device) {
  std::erase_if(profile.records, [](const auto& entry) { return entry.second.empty(); });
  if (profile.records.empty()) {
    document.input().fail(
        fmt::format("none of this profiler trace's {} events is a [memory] event; record it with "
                    "torch.profiler.profile(profile_memory=True)",
                    profile.events()));
  }
  DeviceWeights weights;
  for (const auto& [number, records] : profile.records) {
    weights[number] = records.size();
  }
  TraceBuilder builder;
  choose_device(document.input(), weights, device, builder.trace());
  MemoryRecords records = std::move(profile.records[builder.trace().device]);
  profile.records.clear();

  sort_by_time(records);
  ProfileFacts facts;
  for (MemoryRecord& record : records) {
    record.stack = record.bytes > 0 ? profile.calls.stack_at(record.thread, record.time) : 0;
  }
  facts.has_functions = profile.calls.has_functions();
  std::move(profile.calls).move_to(builder.trace());
  untangle_threads(records);
  if (builder.trace().device == cpu_device) {
    facts.from_earlier_profiles = drop_host_totals(records);
  }
  ProfileWalk(document.input(), builder, facts).run(records);

  Trace trace = std::move(builder).finish(std::move(profile.markers));
  trace.format = "PyTorch profiler trace";
  trace.sizes_are_rounded = trace.device != cpu_device;
  trace.device_kind = profile.kinds[trace.device];
  trace.lacks_earlier_blocks = !facts.has_totals;
  Fields fields(document);
  describe_device(fields, root, trace);
  trace.caveats = profile_caveats(trace, facts);
  return trace;
}

}  // namespace tenure::trace
