// The block store over any tiers, against a model of what was put. A key's bytes change each time
// that it is erased, so a stale copy in any tier shows, and so does a slot reused under a lease.
#include <algorithm>
#include <map>

#include "fuzz/choices.hpp"
#include "fuzz/target.hpp"
#include "support/graphs.hpp"

namespace tenure::test {
namespace {

class StoreSequence {
 public:
  explicit StoreSequence(std::string_view input) : choose_(input) {
    options_.block_size = choose_.one_of({64, 1, 4096});
    options_.eviction = choose_.one_of({Eviction::adaptive, Eviction::lru});
    options_.queue = choose_.one_of({256, 1, 3});
    options_.stall = options_.timeout;  // a busy machine is no stalled disk
    for (const char* kind : {"cuda", "pinned", "host"}) {
      if (choose_.one_in(2)) {
        slots_.push_back(2 + choose_.below(12));
        tiers_.push_back(memory_tier(open_source(kind), slots_.back() * options_.block_size));
      }
    }
    if (tiers_.empty() || choose_.one_in(4)) {
      const std::size_t size = (1 + choose_.below(24)) * options_.block_size;
      tiers_.push_back(disk_tier({.dir = fresh_scratch_folder(), .size = size}));
    }
    store_.emplace(tiers_, options_);
  }

  void run() {
    while (!choose_.done()) {
      step();
      store_->check();
    }
    while (!leases_.empty()) {
      release();
    }
    store_->flush();
    for (const TierStats& tier : store_->stats()) {
      EXPECT_LE(tier.blocks, tier.capacity);
      EXPECT_EQ(tier.held, 0U);
      EXPECT_EQ(tier.errors, 0U) << tier.last_error;
    }
    store_.reset();
    synchronize({Kind::cuda});
  }

 private:
  // Keys are the nodes of a binary tree, in two namespaces: the parent of n is n / 2.
  struct Name {
    Namespace space;
    std::uint64_t key = 0;

    auto operator<=>(const Name&) const = default;
  };

  struct Known {
    int erasures = 0;
    bool put = false;
  };

  Name any_name() {
    const std::size_t choice = choose_.below(128);
    return {Namespace({.rank = choice < 112 ? 0U : 1U}), 2 + choice % 56};
  }

  static std::vector<Key> path_to(const Name& name) {
    std::vector<Key> keys;
    for (std::uint64_t key = name.key; key > 1; key /= 2) {
      keys.insert(keys.begin(), key);
    }
    return keys;
  }

  std::string bytes_of(const Name& name) {
    const std::uint64_t mixed = name.key + 64 * known_[name].erasures + name.space.digest().low;
    std::string bytes(options_.block_size, static_cast<char>(mixed >> 8));
    bytes.front() = bytes.back() = static_cast<char>(mixed);
    return bytes;
  }

  Stream any_stream() { return choose_.one_of<Stream>({{}, streams_[0], streams_[1]}); }

  std::optional<std::size_t> any_tier() {
    return slots_.empty() ? std::nullopt : std::optional(choose_.below(slots_.size()));
  }

  // A call that finds every slot held would wait out the timeout.
  bool has_room() const {
    return leases_.size() + 1 < (slots_.empty() ? 3 : *std::ranges::min_element(slots_));
  }

  bool stored(const Name& name) const {
    bool found = false;
    for (std::size_t tier = 0; tier < tiers_.size(); ++tier) {
      found = found || store_->holds(name.space, name.key, tier);
    }
    return found;
  }

  void step() {
    const std::size_t choice = choose_.below(16);
    const Name name = any_name();
    if (choice < 4) {
      serve(name);
    } else if (choice < 6) {
      put(name);
    } else if (choice < 9) {
      lease(name);
    } else if (choice < 11 && !leases_.empty()) {
      release();
    } else if (choice == 11) {
      publish(name);
    } else if (choice == 12) {
      const bool expected = stored(name);
      EXPECT_EQ(store_->erase(name.space, name.key), expected);
      EXPECT_FALSE(stored(name));
      known_[name] = {known_[name].erasures + 1};
    } else if (choice == 13) {
      EXPECT_LE(store_->prefetch(name.space, path_to(name), any_tier()), path_to(name).size());
    } else if (choice == 14 && choose_.one_in(8)) {
      reopen();
    }
  }

  // As an engine serves a request.
  void serve(const Name& name) {
    const std::vector<Key> keys = path_to(name);
    std::size_t expected = 0;
    while (expected < keys.size() && stored({name.space, keys[expected].low})) {
      ++expected;
    }
    EXPECT_EQ(store_->lookup(name.space, keys), expected);
    for (std::size_t i = expected; i < keys.size(); ++i) {
      put({name.space, keys[i].low});
    }
  }

  // Now and then a caller names any parent at all, which may close a circle.
  std::optional<Key> parent_of(const Name& name) {
    const std::uint64_t key = choose_.one_in(16) ? any_name().key : name.key / 2;
    return key > 1 && key != name.key ? std::optional<Key>(key) : std::nullopt;
  }

  void put(const Name& name) {
    const std::string bytes = bytes_of(name);
    const bool before = stored(name);
    const Region region{{}, reinterpret_cast<Address>(bytes.data()), bytes.size()};
    if (store_->put(name.space, name.key, region, {parent_of(name), any_stream()})) {
      EXPECT_FALSE(before);
      EXPECT_TRUE(stored(name));
      known_[name].put = true;
    }
  }

  void publish(const Name& name) {
    if (!has_room()) {
      return;
    }
    const Stream stream = any_stream();
    Draft draft = store_->draft({any_tier(), stream});
    set_contents(draft.view(), bytes_of(name), stream);
    if (!choose_.one_in(4)) {
      keep(store_->publish(std::move(draft), name.space, name.key, parent_of(name)), name);
      known_[name].put = true;
    }
  }

  void lease(const Name& name) {
    if (has_room()) {
      const bool expected = stored(name);
      Lease lease = store_->lease(name.space, name.key, {any_tier(), any_stream()});
      EXPECT_EQ(static_cast<bool>(lease), expected);
      EXPECT_TRUE(!lease || known_[name].put);
      lease ? keep(std::move(lease), name) : void();
    }
  }

  void keep(Lease lease, const Name& name) {
    leases_.emplace_back(std::move(lease), bytes_of(name));
  }

  void release() {
    const auto [lease, expected] = choose_.remove_one(leases_);
    std::string bytes(expected.size(), '?');
    lease.copy_to(Region{{}, reinterpret_cast<Address>(bytes.data()), bytes.size()});
    EXPECT_EQ(bytes, expected);
  }

  // Leases outlive the store, and the disk has again what it had.
  void reopen() {
    const bool on_disk = tiers_.size() > slots_.size();
    std::map<Name, bool> expected;
    for (const auto& [name, known] : known_) {
      expected[name] = on_disk && store_->holds(name.space, name.key, slots_.size());
    }
    store_.emplace(tiers_, options_);
    for (const auto& [name, kept] : expected) {
      EXPECT_EQ(stored(name), kept) << name.key;
    }
  }

  Choices choose_;
  std::array<TestStream, 2> streams_;
  StoreOptions options_;
  std::vector<Tier> tiers_;
  std::vector<std::size_t> slots_;  // of each tier in memory
  std::optional<BlockStore> store_;
  std::map<Name, Known> known_;
  std::vector<std::pair<Lease, std::string>> leases_;
};

const FuzzTarget store_target("store", [](std::string_view input) { StoreSequence(input).run(); });

}  // namespace
}  // namespace tenure::test
