// Random operations against a plain list in order of freeing.
#include <set>

#include "allocators/cache/watched_source.hpp"
#include "support/random.hpp"

namespace tenure::test {
namespace {

class CacheModel {
 public:
  static constexpr std::size_t capacity = 12'000;

  explicit CacheModel(CacheOptions options) : options_(options), cache_(source_, options) {
    source_->on_release = [this](Address address) { released_.insert(address); };
  }

  void allocate(std::size_t size, CacheRequest request) {
    Item item{cache_.try_acquire(size, request).release(), size, request};
    const auto hit = std::find_if(cached_.rbegin(), cached_.rend(), SameKey{item});
    if (hit != cached_.rend() && !request.bypass) {
      EXPECT_EQ(item.block.address, hit->block.address);
      cached_.erase(std::next(hit).base());
      ++hits_;
    } else {
      if (size <= capacity && bytes(live_) + bytes(cached_) + size > capacity) {
        evict_down_to(0);
      }
      EXPECT_EQ(static_cast<bool>(item.block), bytes(live_) + size <= capacity);
      EXPECT_TRUE(!item.block || seen_.insert(item.block.address).second);
    }
    if (item.block) {
      live_.push_back(item);
    }
  }

  void free(Random& random) {
    if (live_.empty()) {
      return;
    }
    const Item item = random.remove_one(live_);
    EXPECT_TRUE(cache_.free(item.block));
    EXPECT_FALSE(cache_.free(item.block));
    if (item.request.bypass || item.size > options_.limit.value_or(unlimited)) {
      expected_.insert(item.block.address);
      return;
    }
    cached_.push_back(item);
    if (count_like(item) > options_.per_size) {
      evict(std::find_if(cached_.begin(), cached_.end(), SameKey{item}));
    }
    evict_down_to(options_.limit.value_or(unlimited));
    EXPECT_EQ(cache_.cached_buffers(item.size, item.request.host_accessible), count_like(item));
  }

  void trim(std::size_t keep) {
    const std::size_t before = bytes(cached_);
    evict_down_to(keep - std::min(keep, bytes(live_)));
    EXPECT_EQ(cache_.trim(keep), before - bytes(cached_));
  }

  void compare() {
    cache_.check();
    EXPECT_EQ(std::exchange(released_, {}), std::exchange(expected_, {}));
    const CacheStats stats = cache_.cache_stats();
    EXPECT_EQ(stats.live_bytes, bytes(live_));
    EXPECT_EQ(stats.cached_bytes, bytes(cached_));
    EXPECT_EQ(stats.cached_buffers, cached_.size());
    EXPECT_EQ(stats.reserved_bytes, source_->meter().used());
    EXPECT_EQ(stats.hits, hits_);
  }

 private:
  struct Item {
    Block block;
    std::size_t size;
    CacheRequest request;
  };

  struct SameKey {
    bool operator()(const Item& other) const {
      return other.size == item.size &&
             other.request.host_accessible == item.request.host_accessible;
    }

    Item item;
  };

  static std::size_t bytes(const std::vector<Item>& items) {
    std::size_t sum = 0;
    for (const Item& item : items) {
      sum += item.size;
    }
    return sum;
  }

  std::size_t count_like(const Item& item) const {
    return static_cast<std::size_t>(std::count_if(cached_.begin(), cached_.end(), SameKey{item}));
  }

  void evict(std::vector<Item>::iterator item) {
    expected_.insert(item->block.address);
    cached_.erase(item);
  }

  void evict_down_to(std::size_t keep) {
    while (bytes(cached_) > keep) {
      evict(cached_.begin());
    }
  }

  std::vector<Item> live_;
  std::vector<Item> cached_;
  std::set<Address> seen_;
  std::set<Address> expected_;
  std::set<Address> released_;
  std::uint64_t hits_ = 0;
  CacheOptions options_;
  std::shared_ptr<WatchedSource> source_ = std::make_shared<WatchedSource>(capacity);
  Cache cache_;
};

TEST(CacheAgainstModel, HitsEvictsAndRefusesExactlyAsItDoes) {
  for (const CacheOptions options :
       {CacheOptions{}, CacheOptions{.per_size = 2}, CacheOptions{.limit = 900},
        CacheOptions{.limit = 3000, .per_size = 3}, CacheOptions{.per_size = 0}}) {
    SCOPED_TRACE(options);
    Random random(options.limit.value_or(unlimited) + options.per_size);
    CacheModel model(options);
    for (int step = 0; step < 8000 && !HasFailure(); ++step) {
      const bool growing = step / 100 % 2 == 0;
      if (random.one_in(300)) {
        model.trim(random.below(CacheModel::capacity));
      } else if (random.one_in(4) != growing) {
        const std::size_t most = random.one_in(30) ? 2 * CacheModel::capacity : 150;
        model.allocate(random.log_uniform(1, most),
                       {.host_accessible = random.one_in(2), .bypass = random.one_in(20)});
      } else {
        model.free(random);
      }
      model.compare();
    }
  }
}

}  // namespace
}  // namespace tenure::test
