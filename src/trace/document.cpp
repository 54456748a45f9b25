#include "trace/document.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "trace/limits.hpp"

namespace tenure::trace {

Value Document::add_text(std::string_view text) {
  const Value value{Value::Type::text, static_cast<std::uint32_t>(text.size()), text_.size()};
  text_ += text;
  return value;
}

Value Document::add_container(Value::Type type) {
  containers_.emplace_back();
  depths_.push_back(1);
  return {type, 0, containers_.size() - 1};
}

void Document::add_items(Value container, std::span<const Value> items) {
  std::size_t depth = depths_[container.bits];
  for (const Value item : items) {
    depth = std::max<std::size_t>(depth, is_container(item) ? depths_[item.bits] + 1 : 0);
  }
  if (depth > max_nesting) {
    fail_too_deep();
  }
  depths_[container.bits] = static_cast<std::uint8_t>(depth);
  std::vector<Value>& held = containers_[container.bits];
  held.insert(held.end(), items.begin(), items.end());
}

void Document::count_value() {
  if (values_per_stored_byte.exceeded(++values_, input_.stored_position())) {
    input_.fail(fmt::format(
        "byte {}: the gzip data expands to more than {} values for each of its bytes, which is the "
        "limit; if the file is genuine, unpack it first",
        input_.position(), values_per_stored_byte.factor));
  }
}

void Document::shrink_to(const Extent& extent) {
  text_.resize(extent.text);
  containers_.resize(extent.containers);
  depths_.resize(extent.containers);
  values_ = extent.values;
}

void Document::fail_too_deep() const {
  input_.fail(fmt::format("byte {}: it is nested more than {} deep, which is the limit",
                          input_.position(), max_nesting));
}

}  // namespace tenure::trace
