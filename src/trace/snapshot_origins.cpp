#include "trace/snapshot_origins.hpp"

#include <algorithm>

#include "trace/limits.hpp"

namespace tenure::trace {

std::uint32_t SnapshotOrigins::frame(Value dict) {
  const auto [known, added] = numbers_.try_emplace(dict.bits);
  if (added) {
    const std::int64_t line = fields_.integer(dict, "line").value_or(0);
    Frame frame{std::string(fields_.name(dict, "filename")),
                std::string(fields_.name(dict, "name")),
                std::in_range<std::uint32_t>(line) ? static_cast<std::uint32_t>(line) : 0};
    fields_.count_visits(frame.file.size() + frame.function.size());
    known->second = table_.frames.number(std::move(frame));
  }
  return known->second;
}

std::uint32_t SnapshotOrigins::stack(Value holder) {
  const Value list = fields_.find(holder, "frames");
  if (list.type != Value::Type::list) {
    return 0;
  }
  if (const auto known = numbers_.find(list.bits); known != numbers_.end()) {
    return known->second;
  }
  const std::span<const Value> frames = fields_.document().items(list);
  Stack stack;
  for (const Value dict : frames.first(std::min(frames.size(), max_stack_depth))) {
    if (dict.type == Value::Type::dict) {
      stack.push_back(frame(dict));
    }
  }
  return numbers_[list.bits] = table_.stacks.number(std::move(stack));
}

std::uint32_t SnapshotOrigins::text(Value entry, std::string_view key) {
  const std::string_view text = fields_.name(entry, key);
  fields_.count_visits(text.size() / 8);
  return text.empty() ? 0 : table_.texts.number(std::string(text));
}

Origin SnapshotOrigins::origin(Value entry) {
  return {text(entry, "user_metadata"), text(entry, "tenure_site"), stack(entry)};
}

}  // namespace tenure::trace
