#include "trace/profile.hpp"

#include "base/text.hpp"
#include "trace/device_kind.hpp"
#include "trace/limits.hpp"

namespace tenure::trace {
namespace {

// Before 2022, the ranges that a program names had the category of operators.
bool is_named_range(std::string_view name, std::string_view category) {
  return equals_ignoring_case(category, "user_annotation") || name.starts_with("ProfilerStep#") ||
         name.starts_with("Optimizer.") || name.starts_with("enumerate(DataLoader)#");
}

}  // namespace

bool Profile::take(Value event) {
  if (events_ == 0) {
    if (fields_.has(event, "total_size")) {
      return false;
    }
    fields_.enter("traceEvents");
  }
  fields_.at(events_++);
  const std::string_view name = fields_.name(event, "name");
  const bool refused = equals_ignoring_case(name, "[OutOfMemory]");
  if (refused || equals_ignoring_case(name, "[memory]")) {
    take_memory(event, refused);
  } else if (const std::string_view phase = fields_.name(event, "ph"); !phase.empty()) {
    has_phases_ = true;
    if (phase == "X") {
      take_range(event, name);
    }
  }
  return true;
}

// Old files write the same thread as a number in one event and as text in the next.
std::uint32_t Profile::thread_of(Value event) {
  const std::pair key(fields_.integer(event, "pid").value_or(0),
                      fields_.integer(event, "tid").value_or(0));
  return threads_.try_emplace(key, static_cast<std::uint32_t>(threads_.size())).first->second;
}

void Profile::take_memory(Value event, bool refused) {
  const Value args = fields_.find(event, "args");
  const auto total = [&](std::string_view key) {
    return fields_.has(args, key) ? fields_.signed_size(args, key) : MemoryRecord::unknown;
  };
  const std::optional<double> time = fields_.real(event, "ts");
  if (!time) {
    fields_.fail("'ts' is missing or is not a time");
  }
  const DeviceKind kind = device_kind_of_type(fields_.size(args, "Device Type"));
  const bool on_cpu = kind == DeviceKind::host;
  const std::int64_t index =
      fields_.has(args, "Device Id") ? fields_.signed_size(args, "Device Id") : 0;
  if (index > max_device) {
    fields_.fail("'Device Id' is not a whole number in its range");
  }
  const int device = on_cpu ? cpu_device : index < 0 ? 0 : static_cast<int>(index);
  kinds[device] = kind;
  MemoryRecords& list = records[device];
  MemoryRecord record;
  record.time = *time;
  record.bytes = fields_.signed_size(args, "Bytes");
  record.address = fields_.handle(args, "Addr", 0);
  record.total_allocated = total("Total Allocated");
  record.total_reserved = on_cpu ? MemoryRecord::unknown : total("Total Reserved");
  record.number = static_cast<std::uint32_t>(fields_.integer(args, "Ev Idx").value_or(0));
  record.sequence = static_cast<std::uint32_t>(list.size());
  record.thread = thread_of(event) & 0x7fffffff;
  record.refused = refused;
  if (record.bytes != 0) {
    list.push_back(record);
  }
}

void Profile::take_range(Value event, std::string_view name) {
  const std::string_view category = fields_.name(event, "cat");
  const bool python = equals_ignoring_case(category, "python_function");
  if (!python && !equals_ignoring_case(category, "cpu_op") &&
      !equals_ignoring_case(category, "operator") &&
      !equals_ignoring_case(category, "user_annotation")) {
    return;
  }
  const std::optional<double> begin = fields_.real(event, "ts");
  const std::optional<double> duration = fields_.real(event, "dur");
  if (!begin || !duration || *duration < 0) {
    return;
  }
  const double end = *begin + *duration;
  if (python) {
    calls.add_function(thread_of(event), *begin, end, name);
  } else if (is_named_range(name, category)) {
    markers.push_back({static_cast<std::int64_t>(*begin), std::string(name), true});
    markers.push_back({static_cast<std::int64_t>(end), std::string(name), false});
  } else {
    const Value callers = fields_.find(fields_.find(event, "args"), "Call stack");
    calls.add_operator(thread_of(event), *begin, end, name, fields_.document().text(callers));
  }
}

}  // namespace tenure::trace
