// Whatever a disk tier's files hold, a store refuses them unchanged, or opens, gives no wrong
// bytes, and keeps what it is given next.
//
// Random bytes would never pass a checksum, so the input is a list of steps that make the files:
// sound entries with any key, parent, slot and sequence, and damage to both files.
#include <fuzzer/FuzzedDataProvider.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "fuzz/tiers/promise.hpp"
#include "tenure/copy.hpp"
#include "tenure/error.hpp"
#include "tenure/host.hpp"
#include "tenure/tiers.hpp"
#include "tiers/disk_format.hpp"

namespace tenure::test {
namespace {

constexpr std::size_t block_size = 16;
constexpr std::uint64_t key_count = 24;

using Files = std::array<std::string, 2>;  // the index, and the blocks

// In memory where that can be, since every run flushes.
struct Folder {
  Folder() { require(::mkdtemp(path.data()) != nullptr, "a folder can be made"); }
  ~Folder() { std::filesystem::remove_all(path); }

  std::string file(std::size_t which) const {
    return path + "/" + (which == 0 ? disk_index_name : disk_data_name);
  }

  std::string path = std::filesystem::exists("/dev/shm") ? "/dev/shm/tenure-fuzz-XXXXXX"
                                                         : "/tmp/tenure-fuzz-XXXXXX";
};

std::string block_for(std::uint64_t key) {
  std::string bytes(block_size, static_cast<char>('a' + key));
  return bytes;
}

Region region_of(const std::string& bytes) {
  return {{}, reinterpret_cast<Address>(bytes.data()), bytes.size()};
}

void place(std::string& file, std::size_t offset, std::span<const std::byte> bytes) {
  file.resize(std::max(file.size(), offset + bytes.size()));
  std::copy(bytes.begin(), bytes.end(), reinterpret_cast<std::byte*>(&file[offset]));
}

void add_block(Files& files, FuzzedDataProvider& input) {
  const auto key = [&] { return input.ConsumeIntegralInRange<std::uint64_t>(0, key_count - 1); };
  const KeptBlock block{.id = {Namespace().digest(), key()},
                        .parent = input.ConsumeBool() ? std::optional<Key>(key()) : std::nullopt,
                        .slot = input.ConsumeIntegralInRange<std::uint32_t>(0, 31),
                        .sequence = static_cast<std::uint64_t>(input.ConsumeIntegral<int8_t>())};
  const std::string text = block_for(block.id.key.low);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(text));
  DiskEntry entry = DiskEntry::of(block, bytes);
  entry.seal(block.slot, block_size);
  place(files[0], DiskGeometry::entry_offset(block.slot), stored_bytes(entry));
  place(files[1], DiskGeometry(block_size).block_offset(block.slot), bytes);
}

Files make_files(FuzzedDataProvider& input) {
  Files files;
  for (std::string& file : files) {
    DiskHeader header = DiskHeader::of(block_size);
    place(file, 0, stored_bytes(header));
  }
  while (input.remaining_bytes() != 0) {
    const auto step = input.ConsumeIntegral<std::uint8_t>();
    std::string& file = files[step % 2];
    const auto offset = [&] { return input.ConsumeIntegralInRange<std::size_t>(0, file.size()); };
    if (step < 192) {
      add_block(files, input);
    } else if (step < 240) {
      const auto bytes = input.ConsumeBytes<std::byte>(input.ConsumeIntegralInRange(1, 80));
      place(file, offset(), bytes);
    } else if (step < 252) {
      file.resize(offset() * (step < 248 ? 1 : 2) % (8 * KiB));
    } else {
      DiskHeader header = DiskHeader::of(offset(), input.ConsumeIntegralInRange(0, 2));
      place(file, 0, stored_bytes(header));
    }
  }
  return files;
}

bool has(BlockStore& store, std::uint64_t key) {
  const Lease lease = store.lease({}, key);
  if (lease) {
    std::string bytes = block_for(key + 1);
    copy(region_of(bytes), lease.view());
    require(bytes == block_for(key), "a hit has the right bytes");
  }
  return static_cast<bool>(lease);
}

void fuzz(FuzzedDataProvider input) {
  static const Folder folder;
  const std::size_t size = input.ConsumeIntegralInRange<std::size_t>(1, 40) * block_size;
  const auto open = [&] {
    return BlockStore(
        {memory_tier(host_source(), 4 * block_size), disk_tier({.dir = folder.path, .size = size})},
        {.block_size = block_size});
  };
  const Files files = make_files(input);
  for (std::size_t which = 0; which < files.size(); ++which) {
    std::ofstream(folder.file(which), std::ios::binary) << files[which];
  }
  try {
    BlockStore store = open();
    store.check();
    for (std::uint64_t key = 0; key < key_count; ++key) {
      has(store, key);
    }
    store.flush();
    store.put({}, key_count, region_of(block_for(key_count)));
    store.flush();
    store.check();
  } catch (const Error& error) {
    require(error.code() == ErrorCode::invalid_configuration, error.what());
    for (std::size_t which = 0; which < files.size(); ++which) {
      std::ostringstream now;
      now << std::ifstream(folder.file(which), std::ios::binary).rdbuf();
      require(now.str() == files[which], "a refusal changes nothing");
    }
    return;
  }
  BlockStore store = open();
  require(store.stats()[1].notes.empty(), "one opening mends all that it can see");
  require(has(store, key_count), "a flushed block is there");
}

}  // namespace
}  // namespace tenure::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tenure::test::fuzz({data, size});
  return 0;
}
