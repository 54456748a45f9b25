// Random operations against a plain model, on one thread and on several.
#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "allocators/persistent/fixture.hpp"
#include "support/random.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

class SliceModel {
 public:
  SliceModel(std::shared_ptr<Source> source, std::uint64_t seed)
      : source_(source), pool_(std::move(source), {.alignment = 64}), random_(seed) {}

  void step() {
    const std::size_t choice = random_.below(100);
    if (choice < 40) {
      take();
    } else if (choice < 85 && !held_.empty()) {
      use_one(choice);
    } else if (choice >= 99) {
      clean_up();
    } else if (choice >= 96) {
      toggle_capture();
    } else if (choice >= 94) {
      dry_run_ = dry_run_ ? nullptr : std::make_unique<DryRun>(pool_);
    }
    compare();
  }

 private:
  struct Slice {
    std::size_t size = 0;
    bool mapped = false;
    int references = 0;

    std::size_t padded() const { return (size + 63) / 64 * 64; }
  };

  void take() {
    const Slice wanted{random_.log_uniform(1, 5000), !dry_run_, 1};
    const bool reusable = std::any_of(slices_.begin(), slices_.end(), [&](const auto& entry) {
      return entry.second.references == 0 && entry.second.padded() == wanted.padded();
    });
    const std::size_t way = random_.below(8);
    SliceHandle handle = way == 0   ? pool_.allocate(wanted.size)
                         : way == 1 ? pool_.try_reserve(wanted.size)
                                    : pool_.reserve_or_allocate(wanted.size);
    ASSERT_EQ(static_cast<bool>(handle), way != 1 || reusable);
    if (handle) {
      const auto [entry, made] = slices_.emplace(handle.id().slice, wanted);
      ASSERT_EQ(made, way == 0 || !reusable);
      ASSERT_TRUE(made || entry->second.references == 0);
      ASSERT_EQ(entry->second.padded(), wanted.padded());
      entry->second = {wanted.size, entry->second.mapped, 1};
      noted_.insert(entry->first);
      held_.push_back(std::move(handle));
    }
  }

  void use_one(std::size_t choice) {
    const SliceHandle handle = random_.remove_one(held_);
    Slice& slice = slices_.at(handle.id().slice);
    ASSERT_EQ(handle.mapped(), slice.mapped);
    if (choice < 43) {
      EXPECT_EQ(pool_.resolve(handle.binding()).size, slice.size);
      slice.mapped = true;
      held_.insert(held_.end(), 2, handle);
      slice.references += 2;
    }
    --slice.references;
  }

  void clean_up() {
    pool_.cleanup();
    std::erase_if(slices_,
                  [&](const auto& entry) { return !capture_ && entry.second.references == 0; });
  }

  void toggle_capture() {
    if (!capture_) {
      capture_.emplace(pool_);
      noted_.clear();
      return;
    }
    if (random_.one_in(3)) {
      const std::vector<SliceHandle> graph = capture_->finish();
      ASSERT_THAT(slices_of(graph), testing::ElementsAreArray(noted_));
      for (const SliceHandle& handle : graph) {
        ++slices_.at(handle.id().slice).references;
        held_.push_back(handle);
      }
    }
    capture_.reset();
  }

  void compare() const {
    PersistentUsage usage;
    std::size_t unmapped = 0;
    for (const auto& [index, slice] : slices_) {
      const std::size_t live = slice.references != 0 ? 1 : 0;
      usage.live_slices += live;
      usage.live_bytes += live * slice.size;
      usage.padding_bytes += live * (slice.padded() - slice.size);
      usage.reserved_bytes += slice.padded();
      unmapped += slice.mapped ? 0 : slice.padded();
    }
    ASSERT_EQ(pool_.usage(), usage);
    ASSERT_EQ(source_->meter().used(), usage.reserved_bytes - unmapped);
    pool_.check();
  }

  std::shared_ptr<Source> source_;
  PersistentPool pool_;
  Random random_;
  std::map<std::uint32_t, Slice> slices_;
  std::set<std::uint32_t> noted_;
  std::vector<SliceHandle> held_;
  std::unique_ptr<DryRun> dry_run_;
  std::optional<Capture> capture_;
};

TEST(PersistentModel, AgreesOnRandomOperations) {
  std::uint64_t seed = 0;
  for (const auto& source :
       {null_source(), sim_source(), allocator_source(std::make_shared<Pool>(host_source()))}) {
    {
      SliceModel model(source, ++seed);
      for (int step = 0; step < 2500 && !HasFailure(); ++step) {
        model.step();
      }
    }
    EXPECT_EQ(source->meter().used(), 0U);
  }
}

// Each slice is filled with its size by one thread, and checked and dropped by any.
class SliceExchange {
 public:
  void add(PersistentPool& pool, Random& random) {
    const SliceHandle slice = pool.reserve_or_allocate(random.log_uniform(1, 2000));
    std::memset(slice.region().host_pointer(), static_cast<int>(slice.size()), slice.size());
    const std::lock_guard guard(mutex_);
    held_.insert(held_.end(), 2, slice);
  }

  bool remove(Random& random, std::size_t keep) {
    std::unique_lock guard(mutex_);
    if (held_.size() <= keep) {
      return false;
    }
    const SliceHandle slice = random.remove_one(held_);
    guard.unlock();
    const auto* bytes = static_cast<const std::uint8_t*>(slice.region().host_pointer());
    EXPECT_EQ(bytes[0], slice.size() % 256);
    EXPECT_EQ(bytes[slice.size() - 1], slice.size() % 256);
    return true;
  }

 private:
  std::mutex mutex_;
  std::vector<SliceHandle> held_;
};

void use_every_piece(PersistentPool& pool, Stream stream, bool captures) {
  std::optional<Capture> capture;
  if (captures) {
    capture.emplace(pool, stream);
  }
  const DryRun dry_run(pool);
  LateHandle late(pool);
  late.bind(pool.reserve_or_allocate(100, stream), pool.cursor(stream));
  FailureMarks marks(pool);
  const Binding binding = late.read().binding();
  marks.mark(binding, {Error(ErrorCode::io, "lost"), "load"});
  EXPECT_TRUE(marks.find(binding));
  EXPECT_TRUE(!captures || !capture->finish().empty());
  pool.cleanup();
  pool.check();
}

TEST(PersistentThreads, KeepContentsAndMayOutliveThePool) {
  const auto source = host_source();
  SliceExchange exchange;
  const auto work = [&](std::optional<PersistentPool> pool, std::uint64_t number) {
    Random random(number);
    for (int step = 0; step < 3000; ++step) {
      exchange.add(*pool, random);
      exchange.remove(random, 60);
      exchange.remove(random, 60);
      if (random.one_in(100)) {
        use_every_piece(*pool, {number}, number == 1);
      }
    }
    pool.reset();
    while (exchange.remove(random, 0)) {
    }
  };
  {
    std::array<std::jthread, 3> threads;
    const PersistentPool pool(source);
    for (std::uint64_t number = 0; number < threads.size(); ++number) {
      threads[number] = std::jthread([&, own = std::optional(pool), number]() mutable {
        work(std::exchange(own, std::nullopt), number);
      });
    }
  }
  EXPECT_EQ(source->meter().used(), 0U);
}

}  // namespace
}  // namespace tenure::test
