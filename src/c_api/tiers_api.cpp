#include <algorithm>
#include <cstddef>
#include <cstring>
#include <optional>
#include <variant>
#include <vector>

#include "base/json_string.hpp"
#include "c_api/handle.hpp"
#include "tenure/spec.hpp"
#include "tenure/tiers.h"
#include "tenure/tiers.hpp"

using namespace tenure;
using namespace tenure::c_api;

struct tenure_layout {
  Layout layout;
};

struct tenure_store {
  std::shared_ptr<BlockStore> store;
};

struct tenure_hold {
  std::variant<Lease, Draft> hold;
};

namespace {

BlockStore& store_of(tenure_store* handle) {
  return *required(handle, "the store")->store;
}

Key key_of(tenure_key key) {
  return {key.low, key.high};
}

Namespace space_of(tenure_namespace space) {
  return Namespace::from_digest(key_of(space.digest));
}

std::optional<Key> parent_of(const tenure_key* parent) {
  return parent != nullptr ? std::optional(key_of(*parent)) : std::nullopt;
}

std::vector<Key> keys_of(const tenure_key* keys, std::size_t count) {
  std::vector<Key> all(count);
  std::transform(count != 0 ? required(keys, "the list of keys") : keys, keys + count, all.begin(),
                 key_of);
  return all;
}

std::optional<std::size_t> chosen_tier(int tier) {
  if (tier < TENURE_DEFAULT_TIER) {
    throw Error(ErrorCode::out_of_bounds, "there is no tier " + std::to_string(tier));
  }
  return tier >= 0 ? std::optional<std::size_t>(tier) : std::nullopt;
}

Region callers_region(const void* bytes, std::size_t size, const char* name) {
  const Place place = name != nullptr ? Place::parse(name) : Place{};
  if (!place.host_accessible() && !place.device_accessible()) {
    throw Error(ErrorCode::invalid_argument, "no pointer leads to " + to_string(place));
  }
  return {place, reinterpret_cast<Address>(required(bytes, "the memory")), size};
}

Layout layout_from(const tenure_layout_options& options) {
  BlockShape shape{options.layers, options.parts, options.part_size};
  if (options.part_dimensions != 0) {
    shape.part_shape.assign(required(options.part_shape, "the shape of a part"),
                            options.part_shape + options.part_dimensions);
  }
  shape.dtype = options.dtype != nullptr ? options.dtype : "";
  std::vector<View> views;
  views.reserve(options.tensor_count);
  for (void* tensor :
       std::span(required(options.tensors, "the list of tensors"), options.tensor_count)) {
    views.emplace_back(callers_region(tensor, options.tensor_size, options.place));
  }
  switch (options.arrangement) {
    case TENURE_CONTIGUOUS:
      if (views.size() != 1) {
        throw Error(ErrorCode::invalid_argument,
                    "a contiguous layout has one tensor, not " + std::to_string(views.size()));
      }
      return Layout::contiguous(views.front(), shape);
    case TENURE_PARTS_FIRST:
      return Layout::per_layer(std::move(views), shape, LayerOrder::parts_first);
    case TENURE_BLOCKS_FIRST:
      return Layout::per_layer(std::move(views), shape, LayerOrder::blocks_first);
    default:
      throw Error(ErrorCode::invalid_argument,
                  "there is no arrangement " + std::to_string(options.arrangement));
  }
}

const SlotHold& any_hold(const tenure_hold* handle) {
  return *std::visit([](const SlotHold& hold) { return &hold; },
                     required(handle, "the hold")->hold);
}

template <typename Hold, typename Handle>
auto& held_as(Handle* handle) {
  auto* hold = std::get_if<Hold>(&required(handle, "the hold")->hold);
  if (hold == nullptr) {
    throw Error(ErrorCode::invalid_argument, std::is_same_v<Hold, Draft>
                                                 ? "the hold is a lease, and this needs a draft"
                                                 : "the hold is a draft, and this needs a lease");
  }
  return *hold;
}

std::vector<NamedStat> counts_of(const TierStats& tier) {
  return {{"capacity", tier.capacity.value_or(0)},
          {"blocks", tier.blocks},
          {"held", tier.held},
          {"hits", tier.hits},
          {"misses", tier.misses},
          {"written_bytes", tier.written_bytes},
          {"read_bytes", tier.read_bytes},
          {"evictions", tier.evictions},
          {"errors", tier.errors},
          {"lost_writes", tier.lost_writes}};
}

std::string tier_json(const TierStats& tier) {
  std::string json = "{\"name\": " + json_string(tier.name);
  for (const NamedStat& stat : counts_of(tier)) {
    const bool unbounded = stat.name == "capacity" && !tier.capacity;
    json += ", " + json_string(stat.name) + ": ";
    json += unbounded ? "null" : std::to_string(stat.value);
  }
  json += ", \"last_error\": " + json_string(tier.last_error) + ", \"notes\": [";
  for (const std::string& note : tier.notes) {
    json += (json.back() == '[' ? "" : ", ") + json_string(note);
  }
  return json + "]}";
}

}  // namespace

tenure_namespace tenure_namespace_of(const char* model, const char* dtype, const char* adapter,
                                     uint32_t rank) {
  return tenure_namespace_of_engine(model, dtype, adapter, rank, nullptr);
}

tenure_namespace tenure_namespace_of_engine(const char* model, const char* dtype,
                                            const char* adapter, uint32_t rank,
                                            const char* engine) {
  const auto text = [](const char* field) { return field != nullptr ? field : ""; };
  const Key digest =
      Namespace({text(model), text(dtype), text(adapter), rank, text(engine)}).digest();
  return {{digest.low, digest.high}};
}

tenure_layout* tenure_layout_open(const tenure_layout_options* options, size_t options_size) {
  return pointer_from([&] {
    require_size("tenure_layout_options", options_size,
                 offsetof(tenure_layout_options, part_shape));
    const std::string_view bytes(reinterpret_cast<const char*>(required(options, "the options")),
                                 options_size);
    if (bytes.find_first_not_of('\0', sizeof *options) != std::string_view::npos) {
      throw Error(
          ErrorCode::invalid_argument,
          std::string("the layout has an option that is newer than Tenure ") + tenure_version());
    }
    tenure_layout_options known{};  // an older program's struct ends sooner
    std::memcpy(&known, options, std::min(options_size, sizeof known));
    return new tenure_layout{layout_from(known)};
  });
}

void* tenure_layout_part(const tenure_layout* layout, size_t block, size_t layer, size_t part) {
  return pointer_from(
      [&] { return required(layout, "the layout")->layout.part(block, layer, part).pointer(); });
}

void tenure_layout_close(tenure_layout* layout) {
  delete layout;
}

tenure_store* tenure_store_open(const char* spec, size_t block_size) {
  return pointer_from([&] {
    return new tenure_store{open_store(required(spec, "the spec"), {.block_size = block_size})};
  });
}

tenure_store* tenure_store_open_on(const tenure_layout* layout, const char* spec) {
  return pointer_from([&] {
    const Layout& first = required(layout, "the layout")->layout;
    return new tenure_store{open_store(required(spec, "the spec"),
                                       {.block_size = first.block_size()}, {memory_tier(first)})};
  });
}

int tenure_store_close(tenure_store* store) {
  const std::unique_ptr<tenure_store> owned(store);
  return guarded([&] {
    if (owned) {
      owned->store->close();
    }
  });
}

int64_t tenure_store_put(tenure_store* store, tenure_namespace space, tenure_key key,
                         const tenure_key* parent, const void* bytes, size_t size,
                         const char* place, void* stream) {
  return count_from([&] {
    return store_of(store).put(space_of(space), key_of(key), callers_region(bytes, size, place),
                               {parent_of(parent), Stream::from_pointer(stream)});
  });
}

int64_t tenure_store_lookup(tenure_store* store, tenure_namespace space, const tenure_key* keys,
                            size_t count) {
  return count_from([&] { return store_of(store).lookup(space_of(space), keys_of(keys, count)); });
}

int64_t tenure_store_prefetch(tenure_store* store, tenure_namespace space, const tenure_key* keys,
                              size_t count, int tier) {
  return count_from([&] {
    return store_of(store).prefetch(space_of(space), keys_of(keys, count), chosen_tier(tier));
  });
}

int64_t tenure_store_erase(tenure_store* store, tenure_namespace space, tenure_key key) {
  return count_from([&] { return store_of(store).erase(space_of(space), key_of(key)); });
}

int tenure_store_flush(tenure_store* store) {
  return guarded([&] { store_of(store).flush(); });
}

tenure_hold* tenure_store_lease(tenure_store* store, tenure_namespace space, tenure_key key,
                                int tier, void* stream) {
  return pointer_from([&] {
    Lease lease = store_of(store).lease(space_of(space), key_of(key),
                                        {chosen_tier(tier), Stream::from_pointer(stream)});
    if (!lease) {
      throw Error(ErrorCode::not_found, "block " + to_string(key_of(key)) + " is not stored");
    }
    return new tenure_hold{std::move(lease)};
  });
}

tenure_hold* tenure_store_draft(tenure_store* store, int tier, void* stream) {
  return pointer_from([&] {
    return new tenure_hold{
        store_of(store).draft({chosen_tier(tier), Stream::from_pointer(stream)})};
  });
}

int tenure_store_publish(tenure_store* store, tenure_hold* draft, tenure_namespace space,
                         tenure_key key, const tenure_key* parent) {
  return guarded([&] {
    draft->hold = store_of(store).publish(std::move(held_as<Draft>(draft)), space_of(space),
                                          key_of(key), parent_of(parent));
  });
}

int64_t tenure_hold_slot(const tenure_hold* hold) {
  return count_from([&] { return any_hold(hold).slot(); });
}

void* tenure_hold_pointer(const tenure_hold* hold) {
  return pointer_from([&] { return any_hold(hold).view().pointer(); });
}

int tenure_hold_copy_to(const tenure_hold* lease, void* bytes, size_t size, const char* place) {
  return guarded([&] { held_as<Lease>(lease).copy_to(callers_region(bytes, size, place)); });
}

int tenure_hold_copy_from(const tenure_hold* draft, const void* bytes, size_t size,
                          const char* place) {
  return guarded([&] { held_as<Draft>(draft).copy_from(callers_region(bytes, size, place)); });
}

void tenure_hold_release(tenure_hold* hold) {
  delete hold;
}

int64_t tenure_store_stat(tenure_store* store, int tier, const char* name) {
  return count_from([&] {
    const std::string_view wanted = required(name, "the name");
    const std::vector<TierStats> tiers = store_of(store).stats();
    if (static_cast<std::size_t>(tier) >= tiers.size()) {
      throw Error(ErrorCode::out_of_bounds, "there is no tier " + std::to_string(tier) +
                                                ": the store has " + std::to_string(tiers.size()));
    }
    return stat_named(wanted, counts_of(tiers[tier]));
  });
}

size_t tenure_store_stats_json(tenure_store* store, char* text, size_t capacity) {
  return result_or(std::size_t{0}, [&] {
    std::string json = "[";
    for (const TierStats& tier : store_of(store).stats()) {
      json += (json.size() == 1 ? "" : ", ") + tier_json(tier);
    }
    return copy_out(json + "]", text, capacity);
  });
}
