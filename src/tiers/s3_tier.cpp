#include "tiers/s3_tier.hpp"

#include <algorithm>
#include <atomic>
#include <charconv>

#include "base/undo.hpp"
#include "storage/object/parallel.hpp"
#include "tenure/tiers/s3.hpp"
#include "tiers/s3_format.hpp"
#include "tiers/tier_factory.hpp"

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

struct Fetched {
  IoResult result = IoResult::done;
  std::optional<std::uint64_t> size{};  // of the whole object, if the server tells
};

Fetched fetch_into(s3::Client& client, const std::string& name, const s3::Pieces& start) {
  try {
    return {.size = client.get(name, 0, start).size};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found && error.code() != ErrorCode::out_of_bounds) {
      throw;
    }
    return {error.code() == ErrorCode::not_found ? IoResult::missing : IoResult::corrupt};
  }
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
  writer_.checked_key(s3_second_name(s3_block_name({}, block_size), 1));
  reader_.check_access();
}

TierBackend::Traits S3Tier::traits() const {
  return {.name = "s3", .batch = 4 * connections_};
}

std::uint64_t S3Tier::progress(Activity activity) const noexcept {
  return progress_[static_cast<std::size_t>(activity)];
}

void S3Tier::cancel() noexcept {
  writer_.service().cancel();
  reader_.service().cancel();
}

std::optional<std::string> S3Tier::name_to_write(s3::Client& client, const BlockId& id,
                                                 LayoutDigest layout) const {
  const std::size_t size = sizeof(S3Header) + block_size_;
  std::string name = s3_block_name(id, block_size_);
  if (layout != any_layout) {
    S3Header header;
    const Fetched first = fetch_into(client, name, object_of(header, {}));
    if (first.result != IoResult::done || first.size.value_or(size) != size) {
      return name;
    }
    if (layouts_match(header.layout, layout)) {
      return std::nullopt;
    }
    name = s3_second_name(name, layout);
  }
  return client.size_of(name) == size ? std::nullopt : std::optional(name);
}

bool S3Tier::has_block(const BlockId& id) {
  remove_late_uploads(reader_, id);
  const bool is_there = !name_to_write(reader_, id, layout_);
  ++progress_[static_cast<std::size_t>(Activity::querying)];
  return is_there;
}

// Once one block has not reached the server, the rest of its batch fails at once.
void S3Tier::for_each(std::span<BlockIo> batch, Activity activity, S3Outage& outage,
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
      ++progress_[static_cast<std::size_t>(activity)];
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
  for_each(batch, Activity::writing, write_outage_, [this](BlockIo& block) {
    if (block.replaces) {
      remove(block.id);
    }
    if (!unconfirmed_.erased(block.id).empty()) {
      unconfirmed_.note_write(S3Header::of(block.id, block.bytes, block.layout));
      remove_late_uploads(writer_, block.id);
    }
    if (const std::optional<std::string> name = name_to_write(writer_, block.id, block.layout)) {
      upload(*name, S3Header::of(block.id, block.bytes, block.layout), block.bytes);
    }
    return IoResult::done;
  });
}

// The unconfirmed attempt may have been a concurrent upload's. That mistake costs little.
void S3Tier::upload(const std::string& name, const S3Header& header,
                    std::span<const std::byte> bytes) {
  const std::uint64_t before = writer_.service().unsettled_writes();
  const auto note_if_unconfirmed = [&] {
    if (writer_.service().unsettled_writes() != before) {
      unconfirmed_.add(name, header);
    }
  };
  try {
    writer_.put(name, object_of(header, bytes));
  } catch (...) {
    note_if_unconfirmed();
    throw;
  }
  note_if_unconfirmed();
}

void S3Tier::remove_late_uploads(s3::Client& client, const BlockId& id) {
  for (const UnconfirmedUploads::Upload& upload : unconfirmed_.erased(id)) {
    S3Header header;
    if (fetch_into(client, upload.name, object_of(header, {})).result == IoResult::done &&
        header == upload.header) {
      client.remove(upload.name);
    }
  }
}

// A block is durable once the server has answered. The erasures were answered too, so it is no
// failure if the search for late uploads has to wait for the next flush.
void S3Tier::flush() {
  if (std::vector<BlockIo> blocks = unconfirmed_.erased_blocks(); !blocks.empty()) {
    succeeds([&] {
      for_each(blocks, Activity::writing, outage_, [this](BlockIo& block) {
        remove_late_uploads(reader_, block.id);
        return IoResult::done;
      });
    });
  }
}

void S3Tier::check(std::span<BlockIo> batch) {
  for_each(batch, Activity::writing, outage_, [this](BlockIo& block) {
    remove_late_uploads(reader_, block.id);
    return name_to_write(reader_, block.id, layout_) ? IoResult::missing : IoResult::done;
  });
}

void S3Tier::load(std::span<BlockIo> batch) {
  for_each(batch, Activity::loading, outage_, [this](BlockIo& block) {
    const std::string name = s3_block_name(block.id, block_size_);
    const LayoutDigest wanted = block.layout != any_layout ? block.layout : layout_;
    IoResult result = load_named(block, name);
    if (result == IoResult::done && !layouts_match(block.layout, wanted)) {
      result = load_named(block, s3_second_name(name, wanted));
    }
    return result != IoResult::done || layouts_match(block.layout, wanted) ? result
                                                                           : IoResult::missing;
  });
}

// Only what is wrong twice is deleted, since the first fault may have been on the way. The next put
// of that key then stores it again.
IoResult S3Tier::load_named(BlockIo& block, const std::string& name) {
  IoResult result = load_once(block, name);
  if (result == IoResult::corrupt && (result = load_once(block, name)) == IoResult::corrupt) {
    block.error = reader_.service().url(name) + " has the wrong size, header or checksum";
    reader_.try_remove(name);
  }
  return result;
}

IoResult S3Tier::load_once(BlockIo& block, const std::string& name) {
  S3Header header;
  const s3::Pieces object = object_of(header, block.bytes);
  const Fetched fetched = fetch_into(reader_, name, object);
  if (fetched.result != IoResult::done) {
    return fetched.result;
  }
  for (const UnconfirmedUploads::Upload& upload : unconfirmed_.erased(block.id)) {
    if (upload.header == header) {
      reader_.try_remove(name);
      return IoResult::missing;
    }
  }
  block.layout = header.layout;
  const bool sound = fetched.size.value_or(object.size()) == object.size() &&
                     header == S3Header::of(block.id, block.bytes, block.layout);
  return sound ? IoResult::done : IoResult::corrupt;
}

// In every layout. Only a listing names the others, but this store's own goes even if that lags.
void S3Tier::remove(const BlockId& id) {
  const std::string name = s3_block_name(id, block_size_);
  unconfirmed_.note_erasure(id);
  writer_.remove(name);
  if (layout_ != any_layout) {
    writer_.remove(s3_second_name(name, layout_));
  }
  for (const ObjectInfo& other : writer_.list(name + ".")) {
    if (other.key.starts_with(name) && other.key.size() == s3_second_name(name, 1).size()) {
      writer_.remove(other.key);
    }
  }
}

void S3Tier::erase(std::span<BlockIo> batch) {
  for_each(batch, Activity::writing, outage_, [this](BlockIo& block) {
    remove(block.id);
    return IoResult::done;
  });
}

void S3Tier::clear(Key space) {
  unconfirmed_.note_clearing(space);
  outage_.require_none();
  const std::vector<ObjectInfo> objects = writer_.list(s3_namespace_prefix(space, block_size_));
  s3::in_parallel(objects.size(), connections_,
                  [&](std::size_t index) { writer_.remove(objects[index].key); });
}

// One request for each: the rest of a size's names sort before its folder with a tilde.
std::set<std::size_t> S3Tier::block_sizes() {
  std::set<std::size_t> sizes;
  for (std::string after(s3_root); const auto name = writer_.next_key(s3_root, after);) {
    std::size_t size = 0;
    std::from_chars(name->data() + s3_root.size(), name->data() + name->size(), size);
    sizes.insert(size);
    after = std::max(*name, name->substr(0, name->find('/', s3_root.size())) + "/~");
  }
  sizes.erase(0);
  return sizes;
}

// The first is asked about alone: most lookups that get here miss, and cost one request.
std::size_t S3Tier::count_leading(std::span<const BlockId> ids) {
  outage_.require_none();
  try {
    if (ids.empty() || !has_block(ids.front())) {
      return 0;
    }
    std::atomic<std::size_t> count{ids.size()};
    s3::in_parallel(ids.size() - 1, connections_, [&](std::size_t before) {
      const std::size_t index = before + 1;
      if (index < count && !has_block(ids[index])) {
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
  return make_tier({.backend = [options](std::size_t block_size) {
    return std::make_shared<S3Tier>(options, block_size);
  }});
}

}  // namespace tenure
