// A process can open its own handles, by the same way as another's. Most of these tests do.
#include "adapters/ipc/shared_blocks.hpp"

#include <filesystem>
#include <thread>

#include "adapters/ipc/local_socket.hpp"
#include "adapters/ipc/other_process.hpp"
#include "adapters/ipc/shared_range.hpp"
#include "storage/cuda/api.hpp"
#include "support/child.hpp"
#include "support/cuda.hpp"
#include "support/errors.hpp"
#include "support/heap_fault.hpp"

namespace tenure::test {
namespace {

using adapters::open_shared_block;
using adapters::SharedBlock;

SharedBlock share_region(const Region& region) {
  return adapters::share_block(region.place.index, reinterpret_cast<void*>(region.address),
                               region.size);
}

// A byte of a device's memory, read and written through the default stream.
struct DeviceBytes {
  Address address;
  int device = 0;

  char get(std::size_t offset = 0) const {
    char byte = '?';
    copy(Region{{}, reinterpret_cast<Address>(&byte), 1}, at(offset), {});
    return byte;
  }

  void set(std::size_t offset, char byte) const {
    fill(at(offset), byte, {});
    EXPECT_EQ(get(offset), byte);
  }

  Region at(std::size_t offset) const { return {{Kind::cuda, device}, address + offset, 1}; }
};

struct OpenedBlock : DeviceBytes {
  explicit OpenedBlock(const SharedBlock& block, int on_device = 0)
      : DeviceBytes{0, on_device}, base(open_shared_block(block.handle, on_device)) {
    address = reinterpret_cast<Address>(base.get()) + block.offset;
  }

  std::shared_ptr<void> base;
};

void send_block(const Channel& channel, const SharedBlock& block) {
  channel.send(block.handle);
  channel.send(std::to_string(block.offset));
}

SharedBlock receive_block(const Channel& channel) {
  return {channel.receive(), std::stol(channel.receive())};
}

void expect_same_memory(const Region& region) {
  const DeviceBytes sent{region.address};
  const OpenedBlock opened(share_region(region));
  EXPECT_NE(opened.address, region.address);
  for (std::size_t offset = region.size - 1; offset < region.size; offset -= MiB) {
    const auto byte = static_cast<char>(1 + offset / MiB % 100);
    sent.set(offset, byte);
    EXPECT_EQ(opened.get(offset), byte);
    opened.set(offset, 'r');
    EXPECT_EQ(sent.get(offset), 'r');
  }
}

// The server closes its descriptors after it has replied, and before it takes the next request.
std::ptrdiff_t count_descriptors(const SharedBlock& any) {
  const auto wait_for_server = [&] {
    adapters::ask_local_server(adapters::SharedRange::from_handle(any.handle).server, "?");
  };
  wait_for_server();
  std::ptrdiff_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed_meanwhile;
    count += std::filesystem::read_symlink(entry, closed_meanwhile).native().starts_with("/memfd:");
  }
  return count;
}

TEST(SharedBlocks, MayLieAnywhereInAPool) {
  Pool pool(cuda_source());
  const Buffer small(pool, 512);
  const Buffer large(pool, 45 * MiB);
  const Buffer last(pool, 1000);
  for (const Buffer* buffer : {&small, &large, &last}) {
    expect_same_memory(buffer->region());
  }
}

TEST(SharedBlocks, MayBeAGrowingBuffer) {
  GrowingBuffer buffer(std::make_shared<Pool>(cuda_source()), GiB);
  for (const std::size_t size : {MiB, 7 * MiB}) {
    buffer.resize(size);
    expect_same_memory(buffer.region());
  }
}

TEST(SharedBlocks, MayBeStitchedFromHandlesOfDifferentSizes) {
  const auto memory = cuda_source()->try_reserve(8);
  ASSERT_TRUE(memory->try_commit_handles({0, 3}, 3) && memory->try_commit({5, 2}));
  const Address alias = memory->try_reserve_alias(5).value();
  ASSERT_TRUE(memory->try_map_pages(alias, std::array<PageRun, 3>{{{6, 1}, {0, 3}, {5, 1}}}));
  expect_same_memory({{Kind::cuda}, alias + 512, 9 * MiB});
  memory->unmap_pages(alias, 5);
  memory->unreserve_alias(alias, 5);
}

TEST(SharedBlocks, MaySpanMoreHandlesThanOneReplyCarries) {
  constexpr std::size_t pages = 2 * adapters::LocalMessage::max_files + 1;
  const auto memory = cuda_source()->try_reserve(pages);
  ASSERT_TRUE(memory->try_commit({0, pages}));
  expect_same_memory({{Kind::cuda}, memory->base(), pages * 2 * MiB});
}

TEST(SharedBlocks, InOnePageAreImportedOnce) {
  Pool pool(cuda_source());
  const Buffer first(pool, 512);
  const Buffer second(pool, 512);
  const OpenedBlock one(share_region(first.region()));
  const OpenedBlock other(share_region(second.region()));
  EXPECT_EQ(one.base, other.base);
  EXPECT_EQ(other.address - one.address, second.address() - first.address());
}

TEST(SharedBlocks, InPlainAllocationsHavePyTorchsFormat) {
  const Storage storage = cuda_source({.virtual_memory = false})->allocate(4 * MiB);
  const SharedBlock block = share_region({{Kind::cuda}, storage.address() + 512, 100});
  EXPECT_FALSE(adapters::is_tenure_handle(block.handle));
  EXPECT_EQ(block.handle.substr(0, 2), std::string({'\1', 'c'}));
  EXPECT_EQ(block.handle.size(), 66U);
  EXPECT_EQ(block.offset, 512);
}

TEST(SharedBlocks, NeverResolveToOtherMemoryAtTheSameAddress) {
  const auto memory = cuda_source()->try_reserve(2);
  const Region region{{Kind::cuda}, memory->base(), 4 * MiB};
  ASSERT_TRUE(memory->try_commit({0, 2}));
  const SharedBlock stale = share_region(region);
  DeviceBytes{region.address}.set(3 * MiB, 'o');
  std::optional<OpenedBlock> held(stale);

  memory->decommit({1, 1});
  ASSERT_TRUE(memory->try_commit({1, 1}));
  DeviceBytes{region.address}.set(3 * MiB, 'n');
  EXPECT_EQ(OpenedBlock(share_region(region)).get(3 * MiB), 'n');
  EXPECT_EQ(held->get(3 * MiB), 'o');

  held.reset();
  const auto open_stale = [&] { return OpenedBlock(stale); };
  EXPECT_THAT(open_stale, fails_with(ErrorCode::not_found, "released the memory"));
  memory->decommit({0, 2});
  EXPECT_THAT(open_stale, fails_with(ErrorCode::not_found, "released the memory"));
  ASSERT_TRUE(memory->try_commit_handles({0, 2}, 2));
  EXPECT_THAT(open_stale, fails_with(ErrorCode::not_found, "released the memory"));
}

TEST(SharedBlocks, LeakNothingWhetherOpenedTwiceOrNever) {
  NEEDS_STAND_IN();
  Pool pool(cuda_source());
  const SharedBlock first = share_region(Buffer(pool, 100).region());
  pool.trim();
  const std::ptrdiff_t descriptors = count_descriptors(first);
  const std::uint64_t resources = STAND_IN(live)(STAND_IN_ALL_RESOURCES);
  for (std::size_t i = 0; i < 60; ++i) {
    const Buffer buffer(pool, (1 + i % 7) * MiB);
    const SharedBlock block = share_region(buffer.region());
    for (std::size_t opens = 0; opens < i % 3; ++opens) {
      const OpenedBlock opened(block);
    }
  }
  pool.trim();
  EXPECT_EQ(count_descriptors(first), descriptors);
  EXPECT_EQ(STAND_IN(live)(STAND_IN_ALL_RESOURCES), resources);
  EXPECT_EQ(STAND_IN(physical_bytes)(0), 0U);
}

TEST(SharedBlocks, AreSentWithoutWaitingOrExporting) {
  NEEDS_STAND_IN();
  Pool pool(cuda_source());
  const Buffer buffer(pool, 5 * MiB);
  STAND_IN(reset_counts)();
  EXPECT_EQ(share_region(buffer.region()).handle, share_region(buffer.region()).handle);
  EXPECT_EQ(STAND_IN(possible_waits)() + STAND_IN(memory_calls)(), 0U);
  EXPECT_EQ(STAND_IN(calls_to)("cuMemExportToShareableHandle"), 0U);
}

TEST(SharedBlocks, AreUnmappedAfterTheReceiversQueuedWork) {
  Pool pool(cuda_source());
  const Buffer buffer(pool, 100);
  const TestStream stream;
  {
    const OpenedBlock opened(share_region(buffer.region()));
    fill(opened.at(1), 'q', stream);
  }
  EXPECT_EQ(DeviceBytes{buffer.address()}.get(1), 'q');
}

TEST(SharedBlocks, ThatCannotBeExportedAreRefusedAtOnce) {
  NEEDS_STAND_IN();
  const auto refused = [](const Region& region, const char* words) {
    EXPECT_THAT([&] { return share_region(region); }, fails_with(ErrorCode::not_accessible, words));
  };
  refused(unified_source()->allocate(100).region(), "unified memory");
  refused(pinned_source()->allocate(100).region(), "not in a GPU's memory");
  refused({{Kind::cuda}, 0, 100}, "not in a GPU's memory");
  const auto memory = cuda_source()->try_reserve(2);
  ASSERT_TRUE(memory->try_commit({0, 1}));
  refused({{Kind::cuda}, memory->base(), 3 * MiB}, "not mapped");
  STAND_IN(set_attribute)(0, cuda::attribute_descriptor_handles, 0);
  Pool pool(cuda_source());
  refused(Buffer(pool, 100).region(), "not created as exportable");
}

TEST(SharedBlocks, WithDamagedHandlesAreRefused) {
  Pool pool(cuda_source());
  const Buffer buffer(pool, 100);
  const std::string handle = share_region(buffer.region()).handle;
  EXPECT_TRUE(adapters::is_tenure_handle(handle));
  const auto refused = [](const std::string& damaged) {
    EXPECT_THAT([&] { return open_shared_block(damaged, 0); },
                fails_with(ErrorCode::invalid_argument, "damaged"));
  };
  refused(handle + "x");
  for (std::size_t i = 0; i < handle.size(); ++i) {
    refused(handle.substr(0, i));
    refused(std::string(handle).replace(i, 1, 1, static_cast<char>(handle[i] ^ 4)));
  }
}

TEST(SharedBlocks, SurviveTheFailureOfAnyCall) {
  NEEDS_STAND_IN();
  const auto memory = cuda_source()->try_reserve(2);
  ASSERT_TRUE(memory->try_commit({0, 2}));
  const Region region{{Kind::cuda}, memory->base(), 4 * MiB};
  const SharedBlock block = share_region(region);
  expect_same_memory(region);
  const std::ptrdiff_t descriptors = count_descriptors(block);
  const std::uint64_t resources = STAND_IN(live)(STAND_IN_ALL_RESOURCES);
  const auto try_sharing = [&] {
    try {
      return open_shared_block(share_region(region).handle, 0);
    } catch (const Error&) {
    } catch (const std::bad_alloc&) {
    }
    return std::shared_ptr<void>();
  };
  const auto expect_no_leak = [&] {
    EXPECT_EQ(count_descriptors(block), descriptors);
    EXPECT_EQ(STAND_IN(live)(STAND_IN_ALL_RESOURCES), resources);
  };
  for (const int result : {cuda::error_out_of_memory, cuda::error_not_permitted}) {
    std::uint64_t nth = 0;
    do {
      STAND_IN(fail_nth)(++nth, result, nullptr, 0);
      try_sharing();
      STAND_IN(cancel_fault)();
      expect_no_leak();
    } while (STAND_IN(fault_fired)() != nullptr);
  }
  for (std::size_t calls = 0, fired = HeapFault::available(); fired; ++calls) {
    {
      const HeapFault fault(calls);
      try_sharing();
      fired = HeapFault::fired();
    }
    expect_no_leak();
  }
  expect_same_memory(region);
}

TEST(SharedBlocks, OpenOnManyThreadsWhileThePoolChanges) {
  Pool pool(cuda_source());
  const Buffer common(pool, 100);
  const SharedBlock block = share_region(common.region());
  std::vector<std::jthread> threads;
  for (char name = 1; name <= 4; ++name) {
    threads.emplace_back([&, name] {
      for (int round = 0; round < 20; ++round) {
        const OpenedBlock opened(block);
        const Buffer own(pool, name * MiB);
        DeviceBytes{own.address()}.set(0, name);
        EXPECT_EQ(OpenedBlock(share_region(own.region())).get(), name);
        pool.trim();
      }
    });
  }
}

TEST(SharedBlocks, AreLeftAloneByAForkedChild) {
  Pool pool(cuda_source());
  const Buffer buffer(pool, 100);
  OpenedBlock opened(share_region(buffer.region()));
  EXPECT_TRUE(holds_in_child([&] {
    opened.base.reset();
    return testing::Matches(fails_with(ErrorCode::not_accessible, "forked"))(
        [&] { return share_region(buffer.region()); });
  }));
  opened.base.reset();
  expect_same_memory(buffer.region());
}

void send_a_block_and_wait(const Channel& channel) {
  Pool pool(cuda_source());
  const Buffer buffer(pool, 3 * MiB);
  DeviceBytes{buffer.address()}.set(0, 's');
  send_block(channel, share_region(buffer.region()));
  while (!channel.receive().empty()) {
    channel.send({DeviceBytes{buffer.address()}.get(1)});
  }
}

TEST(SharedBlocks, OutliveTheirSenderOnceOpen) {
  OtherProcess sender(send_a_block_and_wait);
  const SharedBlock block = receive_block(sender);
  std::optional<OpenedBlock> opened(block);
  opened->set(1, 'r');
  sender.send("read it");
  EXPECT_EQ(sender.receive(), "r");
  EXPECT_EQ(sender.wait(), 0);
  EXPECT_EQ(opened->get(), 's');
  opened.reset();
  EXPECT_THAT([&] { return OpenedBlock(block); }, fails_with(ErrorCode::transport, "has exited"));
  EXPECT_FALSE(std::filesystem::exists(
      adapters::local_server_path(adapters::SharedRange::from_handle(block.handle).server)));
}

TEST(SharedBlocks, OfAKilledSenderFailAtOnceAlthoughItsForkedChildLives) {
  OtherProcess sender([](const Channel& channel) {
    Pool pool(cuda_source());
    const Buffer buffer(pool, 100);
    const SharedBlock block = share_region(buffer.region());
    holds_in_child([&] {
      send_block(channel, block);
      return channel.receive().empty();
    });
  });
  const SharedBlock block = receive_block(sender);
  sender.kill();
  EXPECT_THAT([&] { return OpenedBlock(block); }, fails_with(ErrorCode::transport, "has exited"));
  std::filesystem::remove(
      adapters::local_server_path(adapters::SharedRange::from_handle(block.handle).server));
}

TEST(SharedBlocks, OpenWhereTheDevicesHaveOtherNumbers) {
  NEEDS_STAND_IN();
  const OtherProcess sender(send_a_block_and_wait);
  const SharedBlock block = receive_block(sender);
  STAND_IN(set_pci_bus_id)(0, "FFFE:09:00.0");
  EXPECT_THAT([&] { return OpenedBlock(block); },
              fails_with(ErrorCode::driver, "CUDA_VISIBLE_DEVICES"));
  STAND_IN(set_pci_bus_id)(1, "FFFE:01:00.0");
  EXPECT_EQ(OpenedBlock(block, 1).get(), 's');
  EXPECT_EQ(OpenedBlock(block, 0).get(), 's');  // as a peer
}

}  // namespace
}  // namespace tenure::test
