#include <algorithm>
#include <cstddef>
#include <optional>
#include <variant>
#include <vector>

#include "base/json_string.hpp"
#include "c_api/tiers_handles.hpp"
#include "tenure/spec.hpp"

using namespace tenure;
using namespace tenure::c_api;

struct tenure_hold {
  std::variant<Lease, Draft> hold;
};

namespace {

std::optional<std::size_t> chosen_tier(int tier) {
  if (tier < TENURE_DEFAULT_TIER) {
    throw Error(ErrorCode::out_of_bounds, "there is no tier " + std::to_string(tier));
  }
  return tier >= 0 ? std::optional<std::size_t>(tier) : std::nullopt;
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
          {"size_bytes", tier.size_bytes.value_or(0)},
          {"used_bytes", tier.used_bytes},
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
    const bool unbounded = (stat.name == "capacity" && !tier.capacity) ||
                           (stat.name == "size_bytes" && !tier.size_bytes);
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

int tenure_key_from_bytes(const void* bytes, size_t size, tenure_key* key) {
  return guarded([&] {
    const auto all = list_of(static_cast<const std::byte*>(bytes), size, "the memory");
    *required(key, "the key") = c_key(Key::from_bytes(all));
  });
}

int tenure_key_from_hex(const char* digits, tenure_key* key) {
  return guarded(
      [&] { *required(key, "the key") = c_key(Key::from_hex(required(digits, "the text"))); });
}

tenure_namespace tenure_namespace_of(const char* model, const char* dtype, const char* adapter,
                                     uint32_t rank) {
  return tenure_namespace_of_engine(model, dtype, adapter, rank, nullptr);
}

tenure_namespace tenure_namespace_of_engine(const char* model, const char* dtype,
                                            const char* adapter, uint32_t rank,
                                            const char* engine) {
  const auto text = [](const char* field) { return field != nullptr ? field : ""; };
  return {c_key(Namespace({text(model), text(dtype), text(adapter), rank, text(engine)}).digest())};
}

tenure_store* tenure_store_open(const char* spec, size_t block_size) {
  return pointer_from([&] {
    return new tenure_store{open_store(required(spec, "the spec"), {.block_size = block_size})};
  });
}

tenure_store* tenure_store_open_on(const tenure_layout* layout, const char* spec) {
  return pointer_from([&] {
    const Layout& first = layout_of(layout);
    return new tenure_store{open_store(required(spec, "the spec"),
                                       {.block_size = first.block_size()}, {memory_tier(first)})};
  });
}

tenure_store* tenure_store_with_block_size(tenure_store* store, size_t block_size) {
  return pointer_from([&] {
    auto* const sized =
        new tenure_store{store_of(store).with_block_size(block_size), store->handles};
    ++*sized->handles;
    return sized;
  });
}

// A handle flushes before it counts itself out, since another thread may be closing the last one.
int tenure_store_close(tenure_store* store) {
  const std::unique_ptr<tenure_store> owned(store);
  if (!owned) {
    return TENURE_OK;
  }
  const int flushed = *owned->handles > 1 ? tenure_store_flush(store) : TENURE_OK;
  const int closed = --*owned->handles == 0 ? guarded([&] { owned->store->close(); }) : TENURE_OK;
  return closed != TENURE_OK ? closed : flushed;
}

int64_t tenure_store_put(tenure_store* store, tenure_namespace space, tenure_key key,
                         const tenure_key* parent, const void* bytes, size_t size,
                         const char* place, void* stream) {
  const int64_t status =
      tenure_store_put_with_status(store, space, key, parent, bytes, size, place, stream);
  return status < 0 ? status : static_cast<int64_t>(status == TENURE_BLOCK_DONE);
}

int64_t tenure_store_put_with_status(tenure_store* store, tenure_namespace space, tenure_key key,
                                     const tenure_key* parent, const void* bytes, size_t size,
                                     const char* place, void* stream) {
  return count_from([&] {
    const PutOptions options{parent_of(parent), Stream::from_pointer(stream)};
    const Region block = callers_region(bytes, size, place);
    return store_of(store).put(space_of(space), key_of(key), block, options).status;
  });
}

int64_t tenure_store_lookup(tenure_store* store, tenure_namespace space, const tenure_key* keys,
                            size_t count) {
  return count_from([&] { return store_of(store).lookup(space_of(space), keys_of(keys, count)); });
}

int64_t tenure_store_peek(tenure_store* store, tenure_namespace space, const tenure_key* keys,
                          size_t count) {
  return count_from([&] { return store_of(store).peek(space_of(space), keys_of(keys, count)); });
}

int64_t tenure_store_contains(tenure_store* store, tenure_namespace space, const tenure_key* keys,
                              size_t count, uint8_t* stored) {
  return count_from([&] {
    const std::span answers = list_of(stored, count, "the list of answers");
    const std::vector<bool> found = store_of(store).contains(space_of(space), keys_of(keys, count));
    std::copy(found.begin(), found.end(), answers.begin());
    return std::count(found.begin(), found.end(), true);
  });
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

int64_t tenure_store_clear(tenure_store* store, tenure_namespace space) {
  return count_from([&] { return store_of(store).clear(space_of(space)); });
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
