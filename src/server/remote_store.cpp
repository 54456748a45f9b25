#include "server/remote_store.hpp"

#include "base/undo.hpp"
#include "server/remote_events.hpp"
#include "server/remote_lender.hpp"
#include "tenure/copy.hpp"

namespace tenure::server {
namespace {

Blocks one_block(std::size_t block_size, const BlockId& id, std::optional<Key> parent = {}) {
  return {.block_size = block_size, .space = id.space, .keys = {&id.key, 1}, .parent = parent};
}

// The blocks from `first` on.
Blocks rest_of(Blocks blocks, std::size_t first) {
  if (first != 0) {
    blocks.parent = blocks.chained ? std::optional(blocks.keys[first - 1]) : std::nullopt;
    blocks.keys = blocks.keys.subspan(first);
  }
  return blocks;
}

template <typename Result, typename Action>
Result unless_away(Result miss, Action action) {
  try {
    return action();
  } catch (const ServerAway&) {
    return miss;
  }
}

enum class Holder : std::uint8_t { library, user };

HeldSlots held_slots_of(const Answer& answer, Holder holder) {
  const Reply& reply = answer.reply;
  Undo release([&] { answer.connection->release(reply.block_size, reply.slots); });
  HeldSlots held;
  held.slots = reply.slots;
  held.layouts = reply.layouts;
  for (const std::uint8_t status : reply.statuses) {
    held.statuses.push_back(static_cast<BlockStatus>(status));
  }
  if (reply.block_size != 0) {
    const std::shared_ptr<MappedMemory> memory = answer.connection->memory();
    held.lender = std::make_shared<RemoteLender>(
        answer.connection, holder == Holder::user ? memory->for_holds() : memory->plain(),
        reply.block_size);
  }
  release.dismiss();
  return held;
}

// Empty if the answer has no slot.
template <typename Hold>
Hold hold_of(const Answer& answer, Stream stream) {
  Hold hold;
  if (HeldSlots held = held_slots_of(answer, Holder::user); held.lender) {
    const Slot slot = held.slots.at(0);
    StoreAccess::adopt(hold, std::move(held.lender), slot, stream);
  }
  return hold;
}

// On the connection that holds them, even if there is a newer one.
Answer give_up_drafts(Call call, HeldSlots drafts, Blocks blocks) {
  blocks.keys = blocks.keys.first(drafts.slots.size());
  Request request = make_request(call, blocks);
  request.slots = std::move(drafts.slots);
  const auto connection = static_cast<RemoteLender&>(*drafts.lender).connection();
  drafts.lender.reset();
  return {connection->call(request), connection};
}

}  // namespace

RemoteStore::RemoteStore(const ClientOptions& client, const StoreOptions& options)
    : link_(std::make_shared<Link>(client, options.stall)) {
  if (options.block_size != 0) {
    require_block_size(options.block_size);
  }
}

HeldSlots RemoteStore::reserve(const Blocks& blocks) {
  return held_slots_of(link_->call(make_request(Call::reserve, blocks)), Holder::library);
}

void RemoteStore::commit(HeldSlots drafts, const Blocks& blocks) {
  link_->require_open();
  if (std::ranges::any_of(drafts.slots, [](Slot slot) { return slot != no_slot; })) {
    give_up_drafts(Call::commit, std::move(drafts), blocks);
  }
}

HeldSlots RemoteStore::acquire(const Blocks& blocks) {
  return held_slots_of(link_->call(make_request(Call::acquire, blocks)), Holder::library);
}

void RemoteStore::require_block_size(std::size_t block_size) {
  link_->try_call(make_request(Call::require_block_size, {.block_size = block_size}));
}

std::size_t RemoteStore::count_leading(Call call, const Blocks& blocks,
                                       std::optional<std::size_t> tier) {
  std::size_t count = 0;
  for (std::size_t asked = 0; asked == 0 || (count == asked && asked < blocks.keys.size());
       asked += max_keys) {
    count += link_->call(make_request(call, rest_of(blocks, asked), tier)).reply.count;
  }
  return std::min(count, blocks.keys.size());
}

std::size_t RemoteStore::lookup(const Blocks& blocks, bool is_use) {
  return unless_away<std::size_t>(
      0, [&] { return count_leading(is_use ? Call::lookup : Call::peek, blocks); });
}

std::vector<bool> RemoteStore::contains(const Blocks& blocks) {
  link_->require_open();
  std::vector<bool> found;
  for (std::size_t asked = 0; asked < blocks.keys.size(); asked += max_keys) {
    if (const auto answer = link_->try_call(make_request(Call::contains, rest_of(blocks, asked)))) {
      found.insert(found.end(), answer->reply.statuses.begin(), answer->reply.statuses.end());
    }
    found.resize(std::min(asked + max_keys, blocks.keys.size()));
  }
  return found;
}

std::size_t RemoteStore::prefetch(const Blocks& blocks, std::optional<std::size_t> tier) {
  return unless_away<std::size_t>(0, [&] { return count_leading(Call::prefetch, blocks, tier); });
}

// A copy into `shm` is finished on return, also from a device.
BlockStatus RemoteStore::put(const BlockId& id, const View& bytes, const PutOptions& options) {
  const Blocks block = one_block(bytes.size(), id, options.parent);
  return unless_away(BlockStatus::failed, [&] {
    HeldSlots draft = reserve(block);
    const BlockStatus status = draft.statuses.at(0);
    if (status == BlockStatus::done) {
      copy(draft.lender->layout().block(draft.slots.at(0)), bytes, options.stream);
      commit(std::move(draft), block);
    }
    return status;
  });
}

Draft RemoteStore::draft(std::size_t block_size, const LeaseOptions& options) {
  return hold_of<Draft>(
      link_->call(make_request(Call::draft, {.block_size = block_size}, options.tier)),
      options.stream);
}

Lease RemoteStore::publish(Draft&& draft, const BlockId& id, std::optional<Key> parent) {
  link_->require_open();
  const auto* const lender = dynamic_cast<const RemoteLender*>(StoreAccess::lender_of(draft));
  if (lender == nullptr || lender->connection()->title() != link_->title()) {
    throw Error(ErrorCode::invalid_argument, "the draft is empty, or another store's");
  }
  const Stream stream = StoreAccess::stream_of(draft);
  Fence::record(lender->layout().place(), stream).synchronize();
  const Blocks block = one_block(lender->layout().block_size(), id, parent);
  return hold_of<Lease>(give_up_drafts(Call::publish, StoreAccess::take(draft), block), stream);
}

Lease RemoteStore::lease(std::size_t block_size, const BlockId& id, const LeaseOptions& options) {
  return unless_away(Lease(), [&] {
    return hold_of<Lease>(
        link_->call(make_request(Call::lease, one_block(block_size, id), options.tier)),
        options.stream);
  });
}

bool RemoteStore::erase(std::size_t block_size, const BlockId& id) {
  return link_->call(make_request(Call::erase, one_block(block_size, id))).reply.count != 0;
}

bool RemoteStore::holds(std::size_t block_size, const BlockId& id, std::size_t tier) {
  const auto answer = link_->try_call(make_request(Call::holds, one_block(block_size, id), tier));
  return answer && answer->reply.count != 0;
}

std::vector<TierStats> RemoteStore::stats(std::size_t block_size) {
  const auto answer = link_->try_call(make_request(Call::stats, {.block_size = block_size}));
  if (!answer) {
    return {link_->failures()};
  }
  std::vector<TierStats> all;
  for (const auto& stats : answer->reply.stats) {
    all.push_back(from_wire(*stats));
  }
  return all;
}

std::size_t RemoteStore::clear(Key space) {
  return link_->call(make_request(Call::clear, {.space = space})).reply.count;
}

std::unique_ptr<BlockEvents> RemoteStore::subscribe() {
  return subscribe_through(link_);
}

void RemoteStore::flush() {
  link_->call(make_request(Call::flush));
}

void RemoteStore::check() {
  link_->try_call(make_request(Call::check));
}

}  // namespace tenure::server
