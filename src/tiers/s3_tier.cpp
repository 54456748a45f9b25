#include "tiers/s3_tier.hpp"

#include <algorithm>
#include <atomic>

#include "storage/object/parallel.hpp"
#include "tenure/tiers/s3.hpp"
#include "tiers/opener.hpp"
#include "tiers/s3_format.hpp"

namespace tenure {
namespace {

S3Options for_reading(S3Options options) {
  options.timeout = (options.timeout + std::chrono::milliseconds(3)) / 4;
  options.retries = std::min(options.retries, 3);
  return options;
}

void try_a_write(s3::Client& client) {
  constexpr std::string_view name = "tenure-temporary/probe";
  client.put(name, s3::Pieces(std::string(4 * KiB, 'p')));
  client.try_remove(name);
}

s3::Pieces object_of(const S3Header& header, std::span<const std::byte> bytes) {
  s3::Pieces pieces(std::as_bytes(std::span(&header, 1)));
  pieces.append(bytes);
  return pieces;
}

}  // namespace

S3Tier::S3Tier(const S3Options& options, std::size_t block_size)
    : block_size_(block_size),
      connections_(options.connections),
      writer_(options),
      reader_(for_reading(options)),
      outage_(for_reading(options), [](s3::Client& client) { client.check_access(); }),
      write_outage_(for_reading(options), try_a_write) {
  require_checksums();
  writer_.checked_key(s3_block_name({}, block_size));
  reader_.check_access();
}

OuterTier::Traits S3Tier::traits() const {
  return {.name = "s3", .batch = 4 * connections_};
}

bool S3Tier::is_there(s3::Client& client, const BlockId& id) const {
  return client.size_of(s3_block_name(id, block_size_)) == sizeof(S3Header) + block_size_;
}

// Once one block has not reached the server, the rest of its batch fails at once.
void S3Tier::for_each(std::span<BlockIo> batch, S3Outage& outage,
                      const std::function<IoResult(BlockIo&)>& work) {
  outage.require_none();
  std::atomic<const BlockIo*> unreached{nullptr};
  s3::in_parallel(batch.size(), connections_, [&](std::size_t index) {
    BlockIo& block = batch[index];
    block.result = IoResult::failed;
    if (const BlockIo* first = unreached) {
      block.error = first->error;
      return;
    }
    try {
      block.result = work(block);
    } catch (const Error& error) {
      block.error = error.what();
      if (error.code() == ErrorCode::transport) {
        outage.note(error);
        unreached = &block;
      }
    }
  });
}

void S3Tier::store(std::span<BlockIo> batch) {
  outage_.require_none();
  for_each(batch, write_outage_, [this](BlockIo& block) {
    if (!is_there(writer_, block.id)) {
      const S3Header header = S3Header::of(block.id, block.bytes);
      writer_.put(s3_block_name(block.id, block_size_), object_of(header, block.bytes));
    }
    return IoResult::done;
  });
}

// Only what is wrong twice is deleted, since the first fault may have been on the way. The next put
// of that key then stores it again.
void S3Tier::load(std::span<BlockIo> batch) {
  for_each(batch, outage_, [this](BlockIo& block) {
    IoResult result = load_once(block);
    if (result == IoResult::corrupt && (result = load_once(block)) == IoResult::corrupt) {
      const std::string name = s3_block_name(block.id, block_size_);
      block.error = reader_.service().url(name) + " has the wrong size, header or checksum";
      reader_.try_remove(name);
    }
    return result;
  });
}

IoResult S3Tier::load_once(BlockIo& block) {
  S3Header header;
  const s3::Pieces object = object_of(header, block.bytes);
  try {
    const s3::Version version = reader_.get(s3_block_name(block.id, block_size_), 0, object);
    const bool sound = version.size.value_or(object.size()) == object.size() &&
                       header == S3Header::of(block.id, block.bytes);
    return sound ? IoResult::done : IoResult::corrupt;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found && error.code() != ErrorCode::out_of_bounds) {
      throw;
    }
    return error.code() == ErrorCode::not_found ? IoResult::missing : IoResult::corrupt;
  }
}

void S3Tier::erase(std::span<BlockIo> batch) {
  for_each(batch, outage_, [this](BlockIo& block) {
    writer_.remove(s3_block_name(block.id, block_size_));
    return IoResult::done;
  });
}

// The first is asked about alone: most lookups that get here miss, and cost one request.
std::size_t S3Tier::count_leading(std::span<const BlockId> ids) {
  outage_.require_none();
  try {
    if (ids.empty() || !is_there(reader_, ids.front())) {
      return 0;
    }
    std::atomic<std::size_t> count{ids.size()};
    s3::in_parallel(ids.size() - 1, connections_, [&](std::size_t before) {
      const std::size_t index = before + 1;
      if (index < count && !is_there(reader_, ids[index])) {
        for (std::size_t seen = count; index < seen && !count.compare_exchange_weak(seen, index);) {
        }
      }
    });
    return count;
  } catch (const Error& error) {
    outage_.note(error);
    throw;
  }
}

Tier s3_tier(const S3Options& options) {
  return make_tier({.outer = [options](std::size_t block_size) {
    return std::make_shared<S3Tier>(options, block_size);
  }});
}

}  // namespace tenure
