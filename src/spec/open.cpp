// The one place that names every source and every policy.
#include <algorithm>
#include <array>
#include <utility>

#include "base/text.hpp"
#include "spec/fields.hpp"
#include "spec/spec_error.hpp"
#include "tenure/cuda.hpp"
#include "tenure/file.hpp"
#include "tenure/host.hpp"
#include "tenure/null.hpp"
#include "tenure/pool.hpp"
#include "tenure/sim.hpp"
#include "tenure/spec.hpp"

namespace tenure {
namespace {

HostOptions host_options(const Spec& spec) {
  const Fields fields(spec, {.keys = {"capacity", "numa"}});
  return {.capacity = fields.size("capacity"), .numa_node = fields.number("numa")};
}

std::shared_ptr<Source> open_host(const Spec& spec) {
  return host_source(host_options(spec));
}

std::shared_ptr<Source> open_shm(const Spec& spec) {
  return shm_source(host_options(spec));
}

CudaOptions cuda_options(const Spec& spec, std::vector<std::string_view> keys = {"capacity"}) {
  const Fields fields(spec, {.keys = std::move(keys), .indexed = true});
  return {.device = spec.index.value_or(0),
          .capacity = fields.size("capacity"),
          .virtual_memory = fields.flag("virtual_memory").value_or(true),
          .peers = fields.flag("peers").value_or(false)};
}

std::shared_ptr<Source> open_cuda(const Spec& spec) {
  return cuda_source(cuda_options(spec, {"capacity", "virtual_memory", "peers"}));
}

std::shared_ptr<Source> open_unified(const Spec& spec) {
  return unified_source(cuda_options(spec));
}

std::shared_ptr<Source> open_pinned(const Spec& spec) {
  return pinned_source(cuda_options(spec));
}

std::shared_ptr<Source> open_file(const Spec& spec) {
  const Fields fields(spec, {.keys = {"path", "offset"}});
  return file_source({.path = fields.text("path"), .offset = fields.size("offset").value_or(0)});
}

std::shared_ptr<Source> open_disk_source(const Spec& spec) {
  const Fields fields(spec, {.keys = {"dir", "capacity", "io_uring"}});
  return disk_source({.dir = fields.text("dir"),
                      .capacity = fields.size("capacity"),
                      .io_uring = fields.flag("io_uring").value_or(true)});
}

std::shared_ptr<Source> open_null(const Spec& spec) {
  const Fields fields(spec, {.keys = {"capacity", "device"}});
  return null_source({.device = fields.flag("device").value_or(false),
                      .capacity = fields.size("capacity").value_or(unlimited)});
}

std::shared_ptr<Source> open_sim(const Spec& spec) {
  const Fields fields(spec, {.keys = {"capacity", "virtual_memory", "views"}});
  return sim_source({.capacity = fields.size("capacity").value_or(SimOptions::max_capacity),
                     .virtual_memory = fields.flag("virtual_memory").value_or(true),
                     .views = fields.flag("views").value_or(true)});
}

std::shared_ptr<Allocator> open_pool(const Spec& spec, std::shared_ptr<Source> source) {
  const Fields fields(spec, {.keys = {"limit"}, .max_arguments = 1});
  return std::make_shared<Pool>(std::move(source),
                                PoolOptions{.limit = fields.size("limit").value_or(unlimited)});
}

struct SourceEntry {
  std::string_view name;
  std::shared_ptr<Source> (*open)(const Spec&);
};

struct PolicyEntry {
  std::string_view name;
  std::shared_ptr<Allocator> (*open)(const Spec&, std::shared_ptr<Source>);
};

constexpr auto sources = std::to_array<SourceEntry>({
    {"host", open_host},
    {"cpu", open_host},
    {"shm", open_shm},
    {"pinned", open_pinned},
    {"cuda", open_cuda},
    {"gpu", open_cuda},
    {"unified", open_unified},
    {"file", open_file},
    {"disk", open_disk_source},
    {"null", open_null},
    {"sim", open_sim},
});

constexpr auto policies = std::to_array<PolicyEntry>({
    {"pool", open_pool},
});

template <typename Table>
const typename Table::value_type* find(const Table& table, std::string_view name) {
  const auto* entry =
      std::find_if(table.begin(), table.end(), [&](const auto& row) { return row.name == name; });
  return entry != table.end() ? entry : nullptr;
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
  if (find(sources, spec.name) != nullptr) {
    refuse_spec(spec.column, quote(spec.name) + " is a source, not an allocator; did you mean " +
                                 quote("pool(" + spec.name + ")") + "?");
  }
  return look_up(policies, spec, "allocator");
}

bool is_policy(const Spec& spec) {
  return find(policies, spec.name) != nullptr;
}

}  // namespace

std::shared_ptr<Source> open_source(const Spec& spec) {
  if (is_policy(spec)) {
    return allocator_source(open_allocator(spec, open_source(source_of(spec))));
  }
  return look_up(sources, spec, "source").open(spec);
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
