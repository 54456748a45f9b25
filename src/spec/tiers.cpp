// The spec of a block store, and of each of its tiers.
#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "spec/catalogue.hpp"
#include "spec/fields.hpp"
#include "spec/s3_options.hpp"
#include "spec/spec_error.hpp"
#include "tenure/host.hpp"
#include "tenure/tiers/disk.hpp"
#include "tenure/tiers/s3.hpp"

namespace tenure {
namespace {

Tier open_disk_tier(const Spec& spec) {
  const Fields fields(spec, {.keys = {"dir", "size", "io_uring", "shrink"}});
  fields.text("size");  // refuses a spec without it
  return disk_tier({.dir = fields.text("dir"),
                    .size = *fields.size("size"),
                    .io_uring = fields.flag("io_uring").value_or(true),
                    .shrink = fields.flag("shrink").value_or(false)});
}

Tier open_s3_tier(const Spec& spec) {
  for (const Spec::Option& option : spec.options) {
    if (option.key == "size") {
      refuse_spec(option.column,
                  "an S3 tier is shared and has no size; bound it with a lifecycle rule");
    }
  }
  return s3_tier(s3_options(Fields(spec, {.keys = s3_keys()})));
}

ClientOptions client_options(const Fields& fields) {
  return {.socket = fields.text("socket"),
          .user = fields.text_or("user", ""),
          .required = fields.flag("required").value_or(false)};
}

Tier open_server_tier(const Spec& spec) {
  return server_tier(client_options(Fields(spec, {.keys = {"socket", "user", "required"}})));
}

struct ExternalTierEntry {
  std::string_view name;
  Tier (*open)(const Spec&);
};

constexpr auto external_tiers = std::to_array<ExternalTierEntry>({
    {"disk", open_disk_tier},
    {"s3", open_s3_tier},
    {"server", open_server_tier},
});

// Any source or allocator, with one more key.
Tier open_memory_tier(Spec spec) {
  const auto size = std::find_if(spec.options.begin(), spec.options.end(),
                                 [](const Spec::Option& option) { return option.key == "size"; });
  if (size == spec.options.end()) {
    std::string reason = "the tier " + quote(spec.name) + " needs the key 'size'";
    for (const Spec::Option& option : spec.options) {
      if (edit_distance(option.key, "size") <= 2) {
        refuse_spec(option.column, reason + "; did you mean that by " + quote(option.key) + "?");
      }
    }
    refuse_spec(spec.column, reason);
  }
  const Spec own{.name = spec.name, .options = {*size}};
  const std::size_t bytes = Fields(own, {.keys = {"size"}}).size("size").value_or(0);
  if (spec.name != "arena") {  // which needs the same size
    spec.options.erase(size);
  }
  return memory_tier(open_source(spec), bytes);
}

Tier tier_of(const Spec& spec) {
  std::vector<std::string_view> names;
  for (const ExternalTierEntry& entry : external_tiers) {
    if (entry.name == spec.name) {
      return entry.open(spec);
    }
    names.push_back(entry.name);
  }
  const auto add = [&](const auto& table) {
    for (const auto& entry : table) {
      if (std::find(names.begin(), names.end(), entry.name) == names.end()) {
        names.push_back(entry.name);
      }
    }
  };
  add(known_sources());
  add(known_policies());
  if (std::find(names.begin(), names.end(), spec.name) == names.end()) {
    refuse_spec(spec.column, "unknown tier " + quote(spec.name) + "; " + suggest(spec.name, names));
  }
  return open_memory_tier(spec);
}

Eviction eviction_of(const Spec& spec, Eviction otherwise) {
  for (const Spec::Option& option : spec.options) {
    if (option.key != "eviction") {
      continue;
    }
    const std::string name = to_lower(option.value);
    if (name != "adaptive" && name != "lru") {
      refuse_spec(option.column, "unknown eviction " + quote(option.value) + "; " +
                                     suggest(name, {"adaptive", "lru"}));
    }
    return name == "lru" ? Eviction::lru : Eviction::adaptive;
  }
  return otherwise;
}

// With the keys that the spec of a store has.
StoreOptions store_options(const Spec& spec, const Fields& fields, StoreOptions options) {
  options.eviction = eviction_of(spec, options.eviction);
  if (const std::optional<int> queue = fields.number("queue")) {
    options.queue = static_cast<std::size_t>(*queue);
  }
  if (const std::optional<int> timeout = fields.number("timeout_ms")) {
    options.timeout = std::chrono::milliseconds(*timeout);
  }
  if (const std::optional<int> stall = fields.number("stall_ms")) {
    options.stall = std::chrono::milliseconds(*stall);
  }
  return options;
}

StoreOptions options_of_tiers(const Spec& spec, const StoreOptions& options) {
  if (edit_distance(spec.name, "default") <= 2) {
    refuse_spec(spec.column, quote(spec.name) +
                                 " is not a block store; name its tiers with 'tiers(...)', or give "
                                 "'default' to 'tenure serve'");
  }
  if (spec.name != "tiers") {
    const std::string guess = edit_distance(spec.name, "tiers") <= 2 ? "tiers"
                              : edit_distance(spec.name, "server") <= 2
                                  ? "server"
                                  : "tiers(" + spec.name + "(...))";
    refuse_spec(spec.column,
                quote(spec.name) + " is not a block store; did you mean " + quote(guess) + "?");
  }
  const Fields fields(
      spec, {.keys = {"eviction", "queue", "timeout_ms", "stall_ms"}, .max_arguments = unlimited});
  return store_options(spec, fields, options);
}

// A server opens no device, so to it a `pinned` tier is plain memory.
Tier served_tier_of(const Spec& spec) {
  constexpr std::array<std::string_view, 4> host_memory{"host", "cpu", "shm", "pinned"};
  if (spec.name == "disk" || spec.name == "s3") {
    return tier_of(spec);
  }
  if (std::ranges::find(host_memory, spec.name) == host_memory.end()) {
    refuse_spec(spec.column, "a server's tiers are host, shm, pinned, disk and s3, and not " +
                                 quote(spec.name) +
                                 "; a client can have a tier of its own before the server, as in "
                                 "'tiers(cuda:0(size=4GiB), server(socket=PATH))'");
  }
  const Fields fields(spec, {.keys = {"size"}, .indexed = spec.name == "pinned"});
  fields.text("size");  // refuses a spec without it
  return memory_tier(host_source(), *fields.size("size"));
}

}  // namespace

Tier open_tier(std::string_view spec) {
  return tier_of(Spec::parse(spec));
}

std::shared_ptr<BlockStore> open_store(std::string_view spec, StoreOptions options,
                                       std::vector<Tier> first) {
  const Spec parsed = Spec::parse(spec);
  if (parsed.name == "server") {
    const Fields fields(parsed, {.keys = {"socket", "user", "required", "stall_ms"}});
    options = store_options(parsed, fields, options);
    first.push_back(server_tier(client_options(fields)));
    return std::make_shared<BlockStore>(first, options);
  }
  options = options_of_tiers(parsed, options);
  for (const Spec& tier : parsed.arguments) {
    first.push_back(tier_of(tier));
  }
  return std::make_shared<BlockStore>(first, options);
}

std::unique_ptr<StoreServer> serve_store(std::string_view spec, ServerOptions options) {
  const Spec parsed = Spec::parse(spec);
  if (parsed.name == "server") {
    refuse_spec(parsed.column, "a server needs tiers of its own, such as 'tiers(host(size=8GiB))'");
  }
  const StoreOptions store = options_of_tiers(parsed, {});
  std::vector<Tier> tiers;
  tiers.reserve(parsed.arguments.size());
  for (const Spec& tier : parsed.arguments) {
    tiers.push_back(served_tier_of(tier));
  }
  const auto in_memory = std::ranges::find_if(
      parsed.arguments, [](const Spec& tier) { return tier.name != "disk" && tier.name != "s3"; });
  if (in_memory != parsed.arguments.end() && in_memory->name == "pinned") {
    options.pin_for = in_memory->index.value_or(0);
  }
  return std::make_unique<StoreServer>(tiers, store, options);
}

}  // namespace tenure
