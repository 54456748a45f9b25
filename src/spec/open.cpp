// Looks names up, and builds allocators on one another.
#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "spec/catalogue.hpp"
#include "spec/spec_error.hpp"

namespace tenure {
namespace {

template <typename Table>
const typename Table::value_type* find(const Table& table, std::string_view name) {
  const auto entry =
      std::find_if(table.begin(), table.end(), [&](const auto& row) { return row.name == name; });
  return entry != table.end() ? &*entry : nullptr;
}

template <typename Table>
const typename Table::value_type& look_up(const Table& table, const Spec& spec,
                                          const std::string& role) {
  if (const auto* entry = find(table, spec.name)) {
    return *entry;
  }
  std::vector<std::string_view> names;
  names.reserve(table.size());
  for (const auto& row : table) {
    names.push_back(row.name);
  }
  refuse_spec(spec.column,
              "unknown " + role + " " + quote(spec.name) + "; " + suggest(spec.name, names));
}

const PolicyEntry& policy_of(const Spec& spec) {
  if (find(known_sources(), spec.name) != nullptr) {
    refuse_spec(spec.column, quote(spec.name) + " is a source, not an allocator; did you mean " +
                                 quote("pool(" + spec.name + ")") + "?");
  }
  return look_up(known_policies(), spec, "allocator");
}

bool is_policy(const Spec& spec) {
  return find(known_policies(), spec.name) != nullptr;
}

}  // namespace

std::shared_ptr<Source> open_source(const Spec& spec) {
  if (is_policy(spec)) {
    return allocator_source(open_allocator(spec, open_source(source_of(spec))));
  }
  return look_up(known_sources(), spec, "source").open(spec);
}

std::shared_ptr<Source> open_source(std::string_view spec) {
  return open_source(Spec::parse(spec));
}

Spec source_of(const Spec& allocator) {
  policy_of(allocator);
  if (allocator.arguments.empty()) {
    return {.name = "sim"};
  }
  const Spec& inner = allocator.arguments.front();
  return is_policy(inner) ? source_of(inner) : inner;
}

std::shared_ptr<Allocator> open_allocator(const Spec& spec, std::shared_ptr<Source> source) {
  if (!spec.arguments.empty() && is_policy(spec.arguments.front())) {
    source = allocator_source(open_allocator(spec.arguments.front(), std::move(source)));
  }
  return policy_of(spec).open(spec, std::move(source));
}

std::shared_ptr<Allocator> open_allocator(std::string_view spec) {
  const Spec parsed = Spec::parse(spec);
  return open_allocator(parsed, open_source(source_of(parsed)));
}

}  // namespace tenure
