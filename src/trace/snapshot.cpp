#include "trace/snapshot.hpp"

#include <utility>

#include <fmt/format.h>

#include "base/arithmetic.hpp"
#include "trace/trace_builder.hpp"

namespace tenure::trace {
namespace {

using Type = Value::Type;
using Action = Snapshot::Action;

// Shared references let a small pickle describe a huge snapshot. Real ones need under 2 steps.
constexpr std::uint64_t max_steps_per_byte = 64;

std::optional<Action> action_named(std::string_view name) {
  if (name == "alloc") {
    return Action::alloc;
  }
  if (name == "free_requested") {
    return Action::free_requested;
  }
  if (name == "free_completed" || name == "free") {
    return Action::free_completed;
  }
  if (name == "segment_alloc" || name == "segment_map") {
    return Action::reserve;
  }
  if (name == "segment_free" || name == "segment_unmap") {
    return Action::release;
  }
  return std::nullopt;  // markers, and whatever later versions add
}

class Extractor {
 public:
  Extractor(const Pickle& pickle, const Input& input)
      : pickle_(pickle), input_(input), steps_left_(max_steps_per_byte * input.position()) {}

  Snapshot extract(std::optional<int> wanted) {
    const Value root = pickle_.root();
    const bool bare = root.type == Type::list && !pickle_.items(root).empty() &&
                      find(pickle_.items(root).front(), "total_size").type != Type::none;
    const bool has_segments = bare || find(root, "segments").type != Type::none;
    if (!has_segments && find(root, "device_traces").type == Type::none) {
      input_.fail(
          "it is a pickle, but not a PyTorch memory snapshot: it has no 'segments' and no "
          "'device_traces'");
    }
    const std::span<const Value> segments = bare ? pickle_.items(root) : list(root, "segments");
    const std::span<const Value> histories = list(root, "device_traces");

    const DeviceWeights weights = weigh(segments, histories);
    Trace choice;
    if (!choose_device(weights, wanted, choice)) {
      input_.fail(no_such_device(weights, wanted.value_or(0)));
    }
    snapshot_.device = choice.device;
    snapshot_.other_devices = std::move(choice.other_devices);
    if (has_segments) {
      read_segments(segments);
    }
    if (std::cmp_less(snapshot_.device, histories.size())) {
      read_history(pickle_.items(histories[static_cast<std::size_t>(snapshot_.device)]));
    }
    return std::move(snapshot_);
  }

 private:
  [[noreturn]] void fail(const std::string& reason) const {
    const std::string index = index_ ? fmt::format("[{}]", *index_) : "";
    input_.fail(fmt::format("{}{}: {}", where_, index, reason));
  }

  Value find(Value dict, std::string_view key) {
    const std::span<const Value> items = pickle_.items(dict);
    const std::uint64_t steps = 1 + (dict.type == Type::dict ? items.size() / 2 : 0);
    if (steps > steps_left_) {
      fail("shared references expand the snapshot far beyond the size of its file");
    }
    steps_left_ -= steps;
    for (std::size_t i = 0; dict.type == Type::dict && i < items.size(); i += 2) {
      if (pickle_.text(items[i]) == key) {
        return items[i + 1];
      }
    }
    return {};
  }

  std::span<const Value> list(Value dict, std::string_view key) {
    const Value value = find(dict, key);
    if (value.type != Type::list && value.type != Type::none) {
      fail(fmt::format("'{}' is not a list", key));
    }
    return pickle_.items(value);
  }

  // Addresses and handles may have been written as signed; sizes may not be.
  std::uint64_t number(Value dict, std::string_view key,
                       const std::optional<std::uint64_t>& fallback, bool is_size) {
    const Value value = find(dict, key);
    if (value.type == Type::none && fallback) {
      return *fallback;
    }
    if (value.type == Type::none) {
      fail(fmt::format("'{}' is missing", key));
    }
    if (is_size ? value.type != Type::integer || value.bits > max_live_bytes
                : value.type != Type::integer && value.type != Type::negative) {
      fail(fmt::format("'{}' is not a whole number in its range", key));
    }
    return value.bits;
  }

  std::size_t size(Value dict, std::string_view key,
                   const std::optional<std::size_t>& fallback = {}) {
    return number(dict, key, fallback, true);
  }

  std::uint64_t handle(Value dict, std::string_view key,
                       const std::optional<Address>& fallback = {}) {
    return number(dict, key, fallback, false);
  }

  int device_of(Value segment) {
    const std::size_t device = size(segment, "device", 0);
    if (!std::in_range<int>(device)) {
      fail("'device' is not a whole number in its range");
    }
    return static_cast<int>(device);
  }

  // Events decide; segments only break ties.
  DeviceWeights weigh(std::span<const Value> segments, std::span<const Value> histories) {
    DeviceWeights weights;
    where_ = "segments";
    for (index_ = 0; *index_ < segments.size(); ++*index_) {
      ++weights[device_of(segments[*index_])];
    }
    where_ = "device_traces";
    for (index_ = 0; *index_ < histories.size(); ++*index_) {
      if (histories[*index_].type != Type::list) {
        fail("it is not a list");
      }
      if (const std::size_t events = pickle_.items(histories[*index_]).size(); events != 0) {
        weights[static_cast<int>(*index_)] += events * (segments.size() + 1);
      }
    }
    return weights;
  }

  void read_segments(std::span<const Value> segments) {
    std::size_t reserved = 0;
    where_ = "segments";
    for (index_ = 0; *index_ < segments.size(); ++*index_) {
      const Value segment = segments[*index_];
      if (device_of(segment) != snapshot_.device) {
        continue;
      }
      reserved = saturating_add(reserved, size(segment, "total_size"));
      const Stream stream{handle(segment, "stream", 0)};
      Address next = handle(segment, "address");
      for (const Value block : list(segment, "blocks")) {
        next += read_block(block, next, stream);
      }
    }
    snapshot_.final_reserved_bytes = reserved;
  }

  // Old files give a block no address of its own, and keep the requested size in its history.
  std::size_t read_block(Value block, Address tiled_address, Stream stream) {
    const std::size_t rounded = size(block, "size");
    const std::string_view state = pickle_.text(find(block, "state"));
    if (state.starts_with("active")) {
      const std::span<const Value> history = list(block, "history");
      const std::size_t old = history.empty() ? rounded : size(history[0], "real_size", rounded);
      const std::size_t requested = size(block, "requested_size", old);
      snapshot_.final_blocks.push_back({Action::alloc, handle(block, "address", tiled_address),
                                        requested != 0 ? requested : rounded, stream});
    } else if (state != "inactive") {
      fail("a block's 'state' is missing or unknown");
    }
    return rounded;
  }

  void read_history(std::span<const Value> entries) {
    where_ = fmt::format("device_traces[{}]", snapshot_.device);
    for (index_ = 0; *index_ < entries.size(); ++*index_) {
      const Value entry = entries[*index_];
      const Value name = find(entry, "action");
      if (name.type != Type::text) {
        fail("'action' is missing");
      }
      if (const std::optional<Action> action = action_named(pickle_.text(name))) {
        snapshot_.history.push_back(
            {*action, handle(entry, "addr"), size(entry, "size"), {handle(entry, "stream", 0)}});
      }
    }
  }

  const Pickle& pickle_;
  const Input& input_;
  std::uint64_t steps_left_;
  std::string where_ = "the top level";
  std::optional<std::size_t> index_;
  Snapshot snapshot_;
};

}  // namespace

Snapshot extract_snapshot(const Pickle& pickle, const Input& input, std::optional<int> device) {
  return Extractor(pickle, input).extract(device);
}

}  // namespace tenure::trace
