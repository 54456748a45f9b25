#include "trace/snapshot.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>

#include "base/text.hpp"
#include "trace/device_kind.hpp"
#include "trace/fields.hpp"
#include "trace/limits.hpp"
#include "trace/snapshot_origins.hpp"
#include "trace/snapshot_state.hpp"

namespace tenure::trace {
namespace {

// Nothing for markers, and for whatever later versions add.
std::optional<Snapshot::Action> action_named(std::string_view name) {
  using enum Snapshot::Action;
  constexpr std::array<std::pair<std::string_view, Snapshot::Action>, 9> actions{{
      {"alloc", alloc},
      {"free_requested", free_requested},
      {"free_completed", free_completed},
      {"free", free_completed},
      {"segment_alloc", reserve},
      {"segment_map", reserve},
      {"segment_free", release},
      {"segment_unmap", release},
      {"oom", oom},
  }};
  for (const auto& [known, action] : actions) {
    if (equals_ignoring_case(name, known)) {
      return action;
    }
  }
  return std::nullopt;
}

class Extractor {
 public:
  explicit Extractor(const Document& document) : document_(document), fields_(document) {}

  Snapshot extract(Value root, std::optional<int> wanted) && {
    const bool bare = root.type == Value::Type::list;
    const std::span<const Value> segments =
        bare ? document_.items(root) : fields_.list(root, "segments");
    const std::span<const Value> histories = fields_.list(root, "device_traces");
    snapshot_.has_segments = bare || fields_.has(root, "segments");
    read_export(fields_.find(root, "tenure"));
    read_maker(fields_.find(root, "allocator_settings"));
    trace_.settings = read_settings(fields_, fields_.find(root, "allocator_settings"));
    const std::span<const Value> host_segments = fields_.list(root, "host_segments");
    const std::span<const Value> host_history = fields_.list(root, "host_traces");
    DeviceWeights weights = weigh(segments, histories);
    if (!host_segments.empty() || !host_history.empty()) {
      weights[cpu_device] = 0;  // pinned memory is not what a snapshot is taken for
    }
    choose_device(document_.input(), weights, wanted, trace_);
    const bool on_host = trace_.device == cpu_device;
    trace_.device_kind = on_host ? DeviceKind::pinned : trace_.device_kind;
    // Under Tenure's adapter, the settings end with its allocator.
    constexpr std::string_view key = "tenure:";
    if (const auto at = trace_.settings->text.find(key); at != std::string::npos && !on_host) {
      trace_.allocator = trace_.settings->text.substr(at + key.size());
    }
    fields_.enter(on_host ? "host_segments" : "segments");
    read_segments(fields_, origins_, on_host ? host_segments : segments, trace_);
    if (on_host) {
      fields_.enter("host_traces");
      read_history(host_history);
    } else if (std::cmp_less(trace_.device, histories.size())) {
      fields_.enter(fmt::format("device_traces[{}]", trace_.device));
      read_history(document_.items(histories[static_cast<std::size_t>(trace_.device)]));
    }
    read_markers(document_.items(fields_.find(root, "external_annotations")));
    std::move(origins_).move_to(trace_);
    recognise_device(trace_);
    return std::move(snapshot_);
  }

 private:
  // Events decide; segments only break ties.
  DeviceWeights weigh(std::span<const Value> segments, std::span<const Value> histories) {
    DeviceWeights weights;
    fields_.enter("segments");
    for (std::size_t index = 0; index < segments.size(); ++index) {
      fields_.at(index);
      ++weights[device_of_segment(fields_, segments[index])];
    }
    fields_.enter("device_traces");
    for (std::size_t index = 0; index < histories.size(); ++index) {
      fields_.at(index);
      if (histories[index].type != Value::Type::list) {
        fields_.fail("it is not a list");
      }
      if (std::cmp_greater(index, max_device)) {
        fields_.fail(fmt::format("the highest device is {}", max_device));
      }
      if (const std::size_t events = document_.items(histories[index]).size(); events != 0) {
        weights[static_cast<int>(index)] += events * (segments.size() + 1);
      }
    }
    return weights;
  }

  void read_export(Value dict) {
    if (const std::size_t version = fields_.size(dict, "version", 1); version != 1) {
      fields_.fail(
          fmt::format("it is an export of version {}, and this Tenure reads version 1", version));
    }
    if (fields_.has(dict, "simulated_start")) {
      snapshot_.simulated_start = fields_.size(dict, "simulated_start");
    }
    if (const auto failed = fields_.integer(dict, "program_failed")) {
      trace_.program_failed = *failed != 0;
    }
    if (fields_.has(dict, "unrecorded_bytes")) {
      trace_.unrecorded_bytes = fields_.size(dict, "unrecorded_bytes");
    }
    trace_.unrecorded_children_bytes = fields_.size(dict, "unrecorded_children_bytes", 0);
    trace_.finished = fields_.integer(dict, "finished") != 0;
    trace_.sizes_are_rounded = fields_.integer(dict, "sizes_are_rounded") == 1;
    trace_.lacks_earlier_blocks = fields_.integer(dict, "lacks_earlier_blocks") == 1;
    trace_.allocator = fields_.name(dict, "allocator");
    trace_.device_kind =
        device_kind_named(fields_.name(dict, "device_kind")).value_or(DeviceKind::cuda);
  }

  // A build for another maker's devices has settings with that maker's words in their names.
  void read_maker(Value settings) {
    constexpr auto signs = std::to_array<std::pair<std::string_view, DeviceKind>>({
        {"PYTORCH_HIP_ALLOC_CONF", DeviceKind::rocm},
        {"release_lock_on_hipmalloc", DeviceKind::rocm},
        {"pinned_use_hip_host_register", DeviceKind::rocm},
        {"PYTORCH_NPU_ALLOC_CONF", DeviceKind::npu},
        {"PYTORCH_XPU_ALLOC_CONF", DeviceKind::xpu},
    });
    for (const auto& [key, kind] : signs) {
      trace_.device_kind = fields_.has(settings, key) ? kind : trace_.device_kind;
    }
  }

  void read_history(std::span<const Value> dicts) {
    snapshot_.history.reserve(dicts.size());
    for (std::size_t index = 0; index < dicts.size(); ++index) {
      fields_.at(index);
      const std::string_view name = fields_.name(dicts[index], "action");
      if (name.empty()) {
        fields_.fail("'action' is missing");
      }
      trace_.settings->expandable_segments |= name == "segment_map";
      if (const std::optional<Snapshot::Action> action = action_named(name)) {
        read_entry(dicts[index], *action);
      }
    }
    for (Snapshot::Entry& entry : snapshot_.history) {
      const bool frees = entry.action == Snapshot::Action::free_requested ||
                         entry.action == Snapshot::Action::free_completed;
      entry.origin.stack = frees && frees_repeat_stacks_ != true ? 0 : entry.origin.stack;
    }
  }

  void read_entry(Value dict, Snapshot::Action action) {
    Snapshot::Entry entry;
    entry.action = action;
    const bool refused = action == Snapshot::Action::oom;  // any size can be asked for
    entry.address = refused ? 0 : fields_.handle(dict, "addr");
    entry.size = refused ? fields_.handle(dict, "size") : fields_.size(dict, "size");
    entry.stream = {fields_.handle(dict, "stream", 0)};
    entry.time = fields_.integer(dict, "time_us");
    if (action == Snapshot::Action::alloc || refused) {
      entry.origin = origins_.origin(dict);
    }
    if (refused) {
      read_refusal(dict, entry);
    }
    compare_stacks(dict, entry);
    if (snapshot_.simulated_start) {
      read_exported_streams(dict, entry);
    }
    snapshot_.history.push_back(entry);
  }

  void read_refusal(Value dict, const Snapshot::Entry& entry) {
    Refusal refusal{0, entry.size, entry.stream, entry.origin, {}, {}};
    if (fields_.has(dict, "device_free") && !fields_.has(dict, "tenure_unknown_free")) {
      refusal.device_free_bytes = fields_.size(dict, "device_free");
    }
    if (fields_.has(dict, "tenure_reserved")) {
      refusal.reserved_bytes = fields_.size(dict, "tenure_reserved");
    }
    snapshot_.refusals.push_back(refusal);
  }

  // A free has the stack of the free itself or that of the allocation, depending on an option that
  // the file does not name. Only the second kind says who made a block from before the first event.
  void compare_stacks(Value dict, Snapshot::Entry& entry) {
    if (frees_repeat_stacks_ == false) {
      return;
    }
    if (entry.action == Snapshot::Action::alloc) {
      stack_by_address_[entry.address] = entry.origin.stack;
    } else if (entry.action == Snapshot::Action::free_requested ||
               entry.action == Snapshot::Action::free_completed) {
      entry.origin.stack = origins_.stack(dict);
      const auto made = stack_by_address_.find(entry.address);
      if (made != stack_by_address_.end() && made->second != 0) {
        frees_repeat_stacks_ = made->second == entry.origin.stack;
      }
    }
  }

  void read_exported_streams(Value dict, Snapshot::Entry& entry) {
    for (const Value use : fields_.list(dict, "tenure_uses")) {
      snapshot_.history.push_back({Snapshot::Action::use,
                                   {},
                                   fields_.handle(use, "addr"),
                                   0,
                                   {fields_.handle(use, "stream")},
                                   {}});
    }
    entry.stream = {fields_.handle(dict, "tenure_stream", entry.stream.handle)};
  }

  // The list of markers outlives that of events, so those from before the first event are dropped.
  void read_markers(std::span<const Value> dicts) {
    fields_.enter("external_annotations");
    const auto first =
        std::find_if(snapshot_.history.begin(), snapshot_.history.end(),
                     [](const Snapshot::Entry& entry) { return entry.time.has_value(); });
    for (const Value dict : first != snapshot_.history.end() ? dicts : dicts.first(0)) {
      const std::optional<std::int64_t> time = fields_.integer(dict, "time_us");
      const std::string_view name = fields_.name(dict, "name");
      if (time >= first->time &&
          fields_.integer(dict, "device").value_or(trace_.device) == trace_.device) {
        fields_.count_visits(name.size());
        snapshot_.markers.push_back(
            {*time, std::string(name), !equals_ignoring_case(fields_.name(dict, "stage"), "END")});
      }
    }
  }

  const Document& document_;
  Fields fields_;
  SnapshotOrigins origins_{fields_};
  Snapshot snapshot_;
  Trace& trace_ = snapshot_.trace;
  std::optional<bool> frees_repeat_stacks_;
  std::unordered_map<Address, std::uint32_t> stack_by_address_;
};

}  // namespace

// An empty list is what `torch.cuda.memory_snapshot()` gives before any allocation.
bool is_snapshot(const Document& document, Value root) {
  Fields fields(document);
  if (root.type == Value::Type::list) {
    return document.items(root).empty() || fields.has(document.items(root).front(), "total_size");
  }
  return fields.has(root, "segments") || fields.has(root, "device_traces");
}

Snapshot extract_snapshot(const Document& document, Value root, std::optional<int> device) {
  return Extractor(document).extract(root, device);
}

}  // namespace tenure::trace
