// The tiers of a local store, and the `StoreState` of each block size that is open on them.
//
// A size opens at its first use, and those that a disk holds open with the store. Each has threads
// of its own, so their number is bounded: at the limit, one that is empty and idle makes way.
// Thread-safe. Finding the store's own size takes no lock.
#pragma once

#include <map>
#include <mutex>

#include "tiers/store/store_state.hpp"

namespace tenure::store {

class BlockSizes {
 public:
  static constexpr std::size_t limit = 32;

  // Its size stays open while it lives.
  using Pin = std::shared_ptr<StoreState>;

  // As `LocalStore` describes them.
  BlockSizes(const std::vector<Tier>& tiers, StoreOptions options,
             const std::shared_ptr<Source>& lending_source);
  const View& lending_memory() const;

  CommonState& common() const noexcept { return *common_; }
  const OpenTiers& tiers() const noexcept { return tiers_; }

  // Throws `invalid_configuration` if a tier cannot hold such blocks, or too many sizes are in use.
  Pin open(std::size_t block_size) {
    return own_ != nullptr && block_size == own_->block_size() ? Pin(Pin(), own_)
                                                               : find_or_open(block_size);
  }

  // Null if it is not open.
  Pin find(std::size_t block_size);

  // Those that serve calls; or also those that only a disk can hold, and that wait to be evicted.
  enum class Among { serving, all };

  // The smallest size that passes the test, or null. It pins one at a time, so that the others can
  // make way meanwhile.
  Pin find_if(Among among, const std::function<bool(StoreState&)>& test);

  bool has_several();

  // The sums over all sizes, including those that have closed.
  std::vector<TierStats> stats();

  void require_open();

  // How to open each shared tier. None once the store is closed.
  std::vector<Tier::Factory> shared_tiers();

  // Ends each size with the function, which must not throw. No size opens from now on.
  void close(const std::function<void(Lifecycle&)>& close_size) noexcept;

 private:
  struct Entry {
    std::shared_ptr<StoreState> state;
    std::optional<std::string> refusal{};  // why it serves no calls
  };

  void open_tiers(const std::vector<Tier>& tiers, const std::shared_ptr<Source>& lending_source);
  void open_first_sizes();
  Entry make_found(std::size_t block_size) const;
  void fit_to_budget(OpenTier& tier);
  Pin find_or_open(std::size_t block_size);
  void make_way();
  bool close_an_empty_size();
  Pin next_larger(Among among, std::size_t block_size);

  StoreOptions options_;
  std::shared_ptr<CommonState> common_ = std::make_shared<CommonState>();
  OpenTiers tiers_;
  std::shared_ptr<OpenTier> buffer_;  // without it, a size that needs a buffer has its own
  StoreState* own_ = nullptr;

  // The first is held while a size opens or closes, and the second protects the rest. They are
  // taken in this order, and before the store's mutex.
  std::mutex opening_;
  std::mutex mutex_;
  std::map<std::size_t, std::shared_ptr<Entry>> entries_;
  std::vector<TierStats> past_stats_;  // all that no open size counts
  bool is_closed_ = false;
};

}  // namespace tenure::store
