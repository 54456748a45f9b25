// An engine keeps three blocks of KV cache in its own memory, and many more behind them.
#include <iostream>
#include <optional>
#include <vector>

#include <tenure/tenure.hpp>

namespace {

// Returns how many blocks it did not have to compute, and could read back as they were made.
std::size_t answer(tenure::BlockStore& store, const std::vector<tenure::Key>& prompt) {
  const tenure::Namespace space({.model = "tiny", .dtype = "u8"});
  const std::size_t stored = store.lookup(space, prompt);
  store.prefetch(space, std::span(prompt).first(stored));

  std::vector<tenure::Lease> table;  // each lease's `slot` goes into the engine's block table
  std::size_t reused = 0;
  for (const tenure::Key key : prompt) {
    const auto value = static_cast<std::uint8_t>(key.low);
    tenure::Lease lease = table.size() < stored ? store.lease(space, key) : tenure::Lease();
    if (lease) {
      reused += *static_cast<std::uint8_t*>(lease.part(1, 0).host_pointer()) == value ? 1 : 0;
    } else {
      tenure::Draft draft = store.draft();
      tenure::fill(draft.part(1, 0), value);  // layer 1's K
      const auto parent = table.empty() ? std::nullopt : std::optional(prompt[table.size() - 1]);
      lease = store.publish(std::move(draft), space, key, parent);
    }
    table.push_back(std::move(lease));
  }
  return reused;
}

}  // namespace

int main() {
  const tenure::Storage tensor = tenure::host_source()->allocate(3 * 16 * tenure::KiB);
  const auto layout = tenure::Layout::per_layer({tensor}, {.layers = 2, .part_size = 4096});
  const auto store = tenure::open_store(
      "tiers(host(size=1MiB))", {.block_size = layout.block_size()}, {tenure::memory_tier(layout)});

  answer(*store, {11, 12});
  answer(*store, {21, 22, 23});  // takes all of the engine's memory
  const std::size_t reused = answer(*store, {11, 12, 13});
  std::cout << reused << " blocks were reused\n" << *store << '\n';
  return reused == 2 ? 0 : 1;
}
