// Spec strings, which name a source or an allocator in one line of text:
//
//   name[:index][(argument, ..., key=value, ...)]        pool(sim(capacity=80GiB), limit=16g)
//
// Every mistake is an `invalid_configuration` error that gives its column. docs/specs.md has the
// names and keys.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenure/allocator.hpp"
#include "tenure/source.hpp"
#include "tenure/store_server.hpp"
#include "tenure/tiers.hpp"

namespace tenure {

struct TENURE_API Spec {
  struct Option {
    std::string key;  // in lower case
    std::string value;
    std::size_t column = 0;  // of the key in the text, from 1; 0 if it was not parsed
  };

  std::string name;  // in lower case
  std::optional<int> index{};
  std::vector<Spec> arguments{};
  std::vector<Option> options{};
  std::size_t column = 0;

  // Checks the grammar only; the names are checked on opening.
  static Spec parse(std::string_view text);

  // Adds the option, or replaces its value. The key may be in any letter case.
  void set(std::string_view key, std::string value);
};

TENURE_API std::string to_string(const Spec& spec);
TENURE_API std::ostream& operator<<(std::ostream& out, const Spec& spec);

TENURE_API std::shared_ptr<Source> open_source(std::string_view spec);
TENURE_API std::shared_ptr<Source> open_source(const Spec& spec);

// The same for an offloader's far memory. With no `capacity` key it leaves room for the rest of the
// machine: it takes at most half of the RAM, or nine tenths of what is free on a disk.
TENURE_API std::shared_ptr<Source> open_far_source(std::string_view spec);

// An allocator that names no source runs on `sim`.
TENURE_API std::shared_ptr<Allocator> open_allocator(std::string_view spec);

// For callers that choose the source themselves: `source_of` is the source at the bottom of an
// allocator's spec, and `open_allocator` builds the allocator on `source` in its place.
TENURE_API Spec source_of(const Spec& allocator);
TENURE_API std::shared_ptr<Allocator> open_allocator(const Spec& spec,
                                                     std::shared_ptr<Source> source);

// A block store such as "tiers(host(size=8GiB), disk(dir=D, size=1TiB))" or
// "server(socket=PATH)". The spec's own keys override the options. Tiers that no spec can name, on
// the caller's memory, come `first`.
TENURE_API std::shared_ptr<BlockStore> open_store(std::string_view spec, StoreOptions options,
                                                  std::vector<Tier> first = {});

// Serves a "tiers(...)" to other processes. Its tiers in memory must be the host's, and a first one
// that is `pinned` sets `pin_for`.
TENURE_API std::unique_ptr<StoreServer> serve_store(std::string_view spec, ServerOptions options);

// One tier of such a spec, such as "host(size=8GiB)".
TENURE_API Tier open_tier(std::string_view spec);

}  // namespace tenure
