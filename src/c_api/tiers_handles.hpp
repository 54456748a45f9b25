// What the block store's C functions share: two handles, and conversions of their arguments.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "c_api/handle.hpp"
#include "tenure/tiers.h"
#include "tenure/tiers.hpp"

struct tenure_layout {
  tenure::Layout layout;
};

struct tenure_store {
  using Count = std::atomic<std::size_t>;

  std::shared_ptr<tenure::BlockStore> store;
  std::shared_ptr<Count> handles = std::make_shared<Count>(1);  // that are open on its tiers
};

namespace tenure::c_api {

// A list that may be NULL if it is empty.
template <typename T>
std::span<T> list_of(T* items, std::size_t count, const char* name) {
  return {count != 0 ? required(items, name) : items, count};
}

inline const Layout& layout_of(const tenure_layout* handle) {
  return required(handle, "the layout")->layout;
}

inline BlockStore& store_of(tenure_store* handle) {
  return *required(handle, "the store")->store;
}

inline Key key_of(tenure_key key) {
  return {key.low, key.high};
}

inline Namespace space_of(tenure_namespace space) {
  return Namespace::from_digest(key_of(space.digest));
}

inline std::optional<Key> parent_of(const tenure_key* parent) {
  return parent != nullptr ? std::optional(key_of(*parent)) : std::nullopt;
}

inline tenure_key c_key(Key key) {
  return {key.low, key.high};
}

inline std::vector<Key> keys_of(const tenure_key* keys, std::size_t count) {
  std::vector<Key> all(count);
  std::ranges::transform(list_of(keys, count, "the list of keys"), all.begin(), key_of);
  return all;
}

inline Region callers_region(const void* bytes, std::size_t size, const char* name) {
  const Place place = name != nullptr ? Place::parse(name) : Place{};
  if (!place.host_accessible() && !place.device_accessible()) {
    throw Error(ErrorCode::invalid_argument, "no pointer leads to " + to_string(place));
  }
  return {place, reinterpret_cast<Address>(required(bytes, "the memory")), size};
}

}  // namespace tenure::c_api
