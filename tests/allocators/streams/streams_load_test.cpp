// The stream arenas under random work, threads and failures.
#include <atomic>
#include <map>
#include <thread>

#include "support/child.hpp"
#include "support/extents.hpp"
#include "support/heap_fault.hpp"
#include "support/nth_call_fails.hpp"
#include "support/random.hpp"
#include "tenure/null.hpp"
#include "tenure/stream_arenas.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

constexpr ScratchOptions as_it_is{.zeroed = false};

template <typename Work>
void on_threads(std::uint64_t count, Work work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (std::uint64_t number = 0; number < count; ++number) {
    threads.emplace_back(work, number);
  }
}

void compare_scratch_with_model(const std::shared_ptr<Source>& source) {
  struct Model {
    std::vector<Address> addresses;
    std::size_t used = 0;
  };
  const StreamArenasOptions options{.per_stream = 30'000, .limit = 300'000, .first_chunk = 4096};
  StreamArenas arenas(source, options);
  Random random(1);
  std::map<Stream, Model> models;
  Extents taken;
  std::size_t total = 0;
  for (int step = 0; step < 8000; ++step) {
    const Stream stream{random.below(40) * random.below(3) << 12};
    if (!models.contains(stream)) {
      arenas.register_stream(stream);
    }
    Model& model = models[stream];
    if (random.one_in(15)) {
      for (const Address address : model.addresses) {
        taken.remove(address);
      }
      total -= std::exchange(model, {}).used;
      if (random.one_in(2)) {
        arenas.reset(stream);
      } else {
        arenas.unregister_stream(stream);
        models.erase(stream);
      }
      arenas.trim(random.below(4 * MiB));
      arenas.check();
      continue;
    }
    const std::size_t left = std::min(options.per_stream - model.used, options.limit - total);
    const std::size_t size = random.one_in(50) ? std::max<std::size_t>(left + random.below(2), 1)
                                               : random.log_uniform(1, 8000);
    const auto region = arenas.try_allocate(size, stream, {.zeroed = random.one_in(2)});
    ASSERT_EQ(region.has_value(), size <= left) << "step " << step;
    if (region) {
      ASSERT_EQ(region->address % 256, 0U);
      ASSERT_TRUE(taken.add(region->address, size));
      model.addresses.push_back(region->address);
      model.used += size;
      total += size;
    }
    ASSERT_EQ(arenas.used(stream), model.used);
    ASSERT_EQ(arenas.total(), total);
  }
  EXPECT_EQ(arenas.streams().size(), models.size());
}

TEST(ScratchModel, RefusesOnlyAtALimitOnEverySource) {
  for (const auto& source : {host_source(), sim_source(), null_source(),
                             allocator_source(std::make_shared<Pool>(host_source()))}) {
    compare_scratch_with_model(source);
    EXPECT_EQ(source->meter().used(), 0U);
  }
}

TEST(ScratchModel, BlocksNeverOverlapOnAnyThread) {
  const auto arenas = stream_arenas_allocator(sim_source(), {.limit = 64 * MiB});
  std::mutex mutex;
  Extents taken;
  on_threads(3, [&](std::uint64_t number) {
    Random random(number);
    std::vector<Buffer> buffers;
    for (int step = 0; step < 3000 || !buffers.empty(); ++step) {
      if (step < 3000 && (buffers.empty() || random.below(100) < 45)) {
        const Buffer& buffer =
            buffers.emplace_back(*arenas, random.log_uniform(1, 64 * KiB), Stream{random.below(9)});
        const std::lock_guard guard(mutex);
        EXPECT_TRUE(taken.add(buffer.address(), buffer.size()));
      } else {
        const Buffer gone = random.remove_one(buffers);
        const std::lock_guard guard(mutex);
        taken.remove(gone.address());
      }
      if (random.one_in(50)) {
        arenas->trim();
        arenas->check();
      }
    }
  });
  arenas->trim();
  EXPECT_EQ(arenas->stats().live_bytes, 0U);
  EXPECT_EQ(arenas->stats().reserved_bytes, 0U);
}

TEST(ScratchThreads, FillTheLimitsExactly) {
  constexpr std::size_t count = 30'000;
  for (const auto& [streams, options] :
       {std::pair(4, StreamArenasOptions{.limit = 100 * count}),
        std::pair(2, StreamArenasOptions{.limit = 100 * count}),
        std::pair(1, StreamArenasOptions{.per_stream = 100 * count})}) {
    StreamArenas arenas(null_source(), options);
    const auto stream_count = static_cast<std::uint64_t>(streams);
    for (std::uint64_t stream = 0; stream < stream_count; ++stream) {
      arenas.register_stream({stream});
    }
    std::array<std::vector<Address>, 4> served;
    on_threads(4, [&](std::uint64_t number) {
      while (const auto region = arenas.try_allocate(100, {number % stream_count}, as_it_is)) {
        served.at(number).push_back(region->address);
      }
    });
    Extents taken;
    for (const std::vector<Address>& addresses : served) {
      EXPECT_TRUE(std::all_of(addresses.begin(), addresses.end(),
                              [&](Address address) { return taken.add(address, 100); }));
    }
    EXPECT_EQ(taken.ends().size(), count);
    EXPECT_EQ(arenas.stats().peak_live_bytes, 100 * count);
    arenas.check();
  }
}

TEST(ScratchThreads, KeepTheirContentsWhileStreamsComeAndGo) {
  StreamArenas arenas(host_source(), {.first_chunk = 4096});
  on_threads(3, [&](std::uint64_t number) {
    const auto mark = static_cast<char>('a' + number);
    for (std::uint64_t round = 0; round < 200; ++round) {
      const Stream stream{3 * round + number};
      arenas.register_stream(stream);
      std::array<Region, 30> regions;
      for (Region& region : regions) {
        region = arenas.allocate(200, stream);
        std::fill_n(static_cast<char*>(region.host_pointer()), region.size, mark);
      }
      arenas.check();
      for (const Region& region : regions) {
        EXPECT_EQ(std::count(static_cast<char*>(region.host_pointer()),
                             static_cast<char*>(region.host_pointer()) + region.size, mark),
                  200);
      }
      round % 8 == 0 ? arenas.reset(stream) : arenas.unregister_stream(stream);
    }
  });
  EXPECT_EQ(arenas.total(), 0U);
  EXPECT_EQ(arenas.streams().size(), 75U);
}

TEST(ScratchThreads, AStreamMayBeResetUnregisteredOrForkedUnderItsUser) {
  StreamArenas arenas(null_source());
  arenas.register_stream({});
  {
    const std::jthread user([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        try {
          EXPECT_TRUE(arenas.try_allocate(100, {}, as_it_is));
        } catch (const Error& error) {
          EXPECT_EQ(error.code(), ErrorCode::invalid_argument);
        }
      }
    });
    for (int round = 0; round < 300; ++round) {
      while (arenas.total() == 0) {
        std::this_thread::yield();
      }
      if (round % 30 == 0) {
        EXPECT_TRUE(holds_in_child([&] { return arenas.has_stream({}); }));
      }
      arenas.reset();
      arenas.check();
      arenas.unregister_stream({});
      arenas.register_stream({1});  // takes over the lane that the user may still be looking at
      EXPECT_TRUE(arenas.try_allocate(1, {1}));
      EXPECT_EQ(arenas.used({1}), 1U);
      arenas.unregister_stream({1});
      arenas.register_stream({});
    }
  }
  EXPECT_EQ(arenas.total(), arenas.used({}));
}

// Tries each step again after a failure, which must have changed no usage.
void work_through_a_fault(const std::shared_ptr<Source>& source) {
  const auto twice = [](auto step, auto usage) {
    const std::size_t before = usage();
    try {
      step();
    } catch (const std::exception&) {
      EXPECT_EQ(usage(), before);
      step();
    }
  };
  std::optional<StreamArenas> typed;
  std::shared_ptr<Allocator> common;
  const auto usage = [&] { return common ? typed->total() + common->stats().live_bytes : 0; };
  twice([&] { typed.emplace(source); }, usage);
  twice([&] { common = stream_arenas_allocator(source); }, usage);
  for (std::uint64_t stream = 0; stream < 6; ++stream) {
    twice([&] { typed->register_stream({stream}); }, usage);
    for (const std::size_t size : {KiB, KiB, 3 * MiB}) {
      twice([&] { return typed->allocate(size, {stream}); }, usage);
      twice([&] { return common->allocate(size, {stream}); }, usage);
    }
  }
  EXPECT_EQ(usage(), 12 * (3 * MiB + 2 * KiB));
  typed->check();
  common->check();
}

TEST(ScratchFaults, AnySourceCallMayFail) {
  const std::shared_ptr<Source> inner = sim_source();
  for (const Fault fault : {Fault::refusal, Fault::exception}) {
    std::size_t nth = 1;
    for (bool fired = true; fired; ++nth) {
      const auto source = std::make_shared<NthCallFails>(inner, nth, fault);
      work_through_a_fault(source);
      ASSERT_EQ(inner->meter().used(), 0U);
      fired = source->fired();
    }
    EXPECT_GT(nth, 24U);
  }
}

TEST(ScratchFaults, AnyHeapAllocationMayFail) {
  if (!HeapFault::available()) {
    GTEST_SKIP() << "the sanitizer has its own operator new";
  }
  const std::shared_ptr<Source> source = sim_source();
  for (std::size_t calls = 0, fired = 1; fired != 0; ++calls) {
    const HeapFault fault(calls);
    work_through_a_fault(source);
    fired = HeapFault::fired() ? 1 : 0;
    ASSERT_EQ(source->meter().used(), 0U);
  }
}

}  // namespace
}  // namespace tenure::test
