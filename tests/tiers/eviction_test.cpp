// What a full tier evicts, and the default policy beside LRU on workloads of many shapes.
#include <map>

#include "support/random.hpp"
#include "tiers/fixture.hpp"

namespace tenure::test {
namespace {

class EachEviction : public testing::TestWithParam<Eviction> {
 protected:
  BlockStore store{{host_blocks(4)}, {.block_size = small_block, .eviction = GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(Policies, EachEviction,
                         testing::Values(Eviction::adaptive, Eviction::lru));

TEST_P(EachEviction, TakesASequenceFromItsTail) {
  serve(store, {1, 2, 3, 4});
  serve(store, {7, 8});
  EXPECT_EQ(store.lookup({}, keys_from(1, 4)), 2);
}

TEST_P(EachEviction, KeepsTheHeadOfASequenceThatIsLongerThanTheTier) {
  serve(store, keys_from(1, 9));
  EXPECT_EQ(serve(store, keys_from(1, 9)), 4);
  EXPECT_EQ(store.stats()[0].evictions, 0);
}

TEST_P(EachEviction, TakesFirstWhatAnErasureHasMadeUseless) {
  serve(store, {9});
  serve(store, {1, 2, 3});
  store.erase({}, 1);
  serve(store, {5, 6, 7});
  EXPECT_TRUE(store.holds({}, 9, 0));
}

TEST_P(EachEviction, LearnsSequencesFromLookupsAndSurvivesALoop) {
  for (const Key key : keys_from(1, 4)) {
    put_block(store, key);
  }
  EXPECT_EQ(store.lookup({}, std::vector<Key>{1, 2, 3, 4, 1, 1}), 6);
  serve(store, {7});
  EXPECT_EQ(store.lookup({}, keys_from(1, 4)), 3);
  store.check();
}

// Requests in the order of their times. Each ends in a block that never comes back.
class KvWorkload {
 public:
  std::vector<Key> fresh(std::size_t count) { return keys_from((next_ += count) - count, count); }

  void ask(std::size_t time, std::vector<Key> keys) {
    keys.push_back(fresh(1)[0]);
    requests_.emplace(time, std::move(keys));
  }

  // Each turn repeats the one before it, and adds to it.
  void converse(std::size_t time, std::size_t gap, std::size_t ending_one_in) {
    std::vector<Key> keys{0};
    std::size_t added = random.log_uniform(2, 30);
    do {
      const std::vector<Key> more = fresh(std::exchange(added, 1 + random.below(3)));
      keys.insert(keys.end(), more.begin(), more.end());
      ask(time, keys);
      time += random.log_uniform(gap / 4, gap * 4);
    } while (!random.one_in(ending_one_in));
  }

  std::vector<Key> document(std::size_t number) {
    return keys_from((number + 1) << 32, 4 + number * 7 % 20);
  }

  std::size_t hits(Eviction eviction, std::size_t capacity) const {
    BlockStore store({host_blocks(capacity, 1)}, {.block_size = 1, .eviction = eviction});
    std::size_t count = 0;
    for (const auto& [time, keys] : requests_) {
      count += serve(store, keys);
    }
    store.check();
    return count;
  }

  Random random{1};

 private:
  std::uint64_t next_ = 1;
  std::multimap<std::size_t, std::vector<Key>> requests_;
};

void expect_gain(const std::function<void(KvWorkload&, std::size_t)>& at_each_time,
                 double least_ratio) {
  KvWorkload workload;
  for (std::size_t time = 0; time < 2500; ++time) {
    at_each_time(workload, time);
  }
  for (const std::size_t capacity : {1000, 3000}) {
    EXPECT_GE(static_cast<double>(workload.hits(Eviction::adaptive, capacity)),
              least_ratio * static_cast<double>(workload.hits(Eviction::lru, capacity)))
        << capacity << " blocks";
  }
}

TEST(AdaptiveEviction, BeatsLruOnConversations) {
  expect_gain([](KvWorkload& load, std::size_t time) { load.converse(time, 80, 2); }, 1.01);
}

TEST(AdaptiveEviction, BeatsLruOnPopularDocuments) {
  expect_gain(
      [](KvWorkload& load, std::size_t time) {
        load.ask(time, load.document(load.random.log_uniform(1, 2000)));
      },
      1.05);
}

TEST(AdaptiveEviction, BeatsLruThroughScans) {
  expect_gain(
      [](KvWorkload& load, std::size_t time) {
        load.ask(time, time % 500 < 300 ? load.document(load.random.below(100)) : load.fresh(20));
      },
      1.05);
}

TEST(AdaptiveEviction, KeepsUpWithLruWhereOnlyRecencyTells) {
  expect_gain(
      [](KvWorkload& load, std::size_t time) {
        load.ask(time, load.document(500 + time / 2 - load.random.log_uniform(1, 400)));
      },
      1);
  expect_gain(
      [](KvWorkload& load, std::size_t time) {
        load.ask(time, load.document(time / 500 * 1000 + load.random.below(120)));
      },
      1);
}

}  // namespace
}  // namespace tenure::test
