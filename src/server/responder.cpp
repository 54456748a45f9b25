#include "server/responder.hpp"

#include "tenure/interrupt.hpp"

namespace tenure::server {
namespace {

constexpr std::size_t max_subscriptions = 16;

BlockId only_block_of(const Blocks& blocks) {
  if (blocks.keys.size() != 1) {
    throw ProtocolError("it sent a call for one block without exactly one key");
  }
  return blocks.id(0);
}

std::size_t block_size_of(const Blocks& blocks) {
  if (blocks.block_size == 0) {
    throw ProtocolError("it sent a call without the block size that that needs");
  }
  return blocks.block_size;
}

// Each block has an entry in the index, so tiny ones could take far more memory than their tier.
void require_bounded_index(std::size_t block_size, std::size_t memory) {
  const std::size_t least = std::min(memory >> 24, 4 * KiB);
  if (block_size != 0 && block_size < least) {
    throw Error(ErrorCode::invalid_configuration, "a server with " + format_size(memory) +
                                                      " of memory takes blocks of " +
                                                      std::to_string(least) + " bytes or more");
  }
}

Reply reply_of(std::size_t count) {
  Reply reply;
  reply.count = count;
  return reply;
}

}  // namespace

Reply Responder::answer(const Request& request) {
  try {
    require_bounded_index(request.block_size, service_.memory->region().size);
    std::vector<Key> keys;
    return carry_out(request, blocks_of(request, keys));
  } catch (const ProtocolError&) {
    throw;
  } catch (const Interrupted&) {
    throw;
  } catch (const std::exception& error) {
    return error_reply(error);
  }
}

Reply Responder::carry_out(const Request& request, const Blocks& blocks) {
  Store& store = service_.store;
  Reply reply;
  switch (request.call) {
    case Call::ping:
      break;
    case Call::release:
      holds_.release(blocks.block_size, request.slots);
      break;
    case Call::lookup:
    case Call::peek:
      return reply_of(store.lookup(blocks, request.call == Call::lookup));
    case Call::contains:
      std::ranges::copy(store.contains(blocks), std::back_inserter(reply.statuses));
      break;
    case Call::holds:
      return reply_of(
          store.holds(blocks.block_size, only_block_of(blocks), tier_of(request).value_or(0)));
    case Call::stats:
      for (const TierStats& stats : store.stats(blocks.block_size)) {
        reply.stats.push_back(to_wire(stats));
      }
      break;
    case Call::check:
      store.check();
      break;
    case Call::require_block_size:
      store.require_block_size(block_size_of(blocks));
      break;
    case Call::subscribe:
    case Call::take_events:
    case Call::unsubscribe:
      return serve_subscription(request);
    case Call::commit:
    case Call::publish:
      return publish(request, blocks);
    case Call::reserve:
    case Call::acquire:
    case Call::draft:
    case Call::lease:
      return hold(request, blocks);
    case Call::prefetch:
      return reply_of(store.prefetch(blocks, tier_of(request)));
    case Call::erase:
      return reply_of(store.erase(blocks.block_size, only_block_of(blocks)));
    case Call::clear:
      return reply_of(store.clear(blocks.space));
    case Call::flush:
      store.flush();
      break;
  }
  return reply;
}

Reply Responder::hold(const Request& request, const Blocks& blocks) {
  Store& store = service_.store;
  holds_.wait_for_share();
  if (request.call == Call::draft) {
    Draft draft = store.draft(block_size_of(blocks), {.tier = tier_of(request)});
    return lend(StoreAccess::take(draft), HoldKind::draft);
  }
  if (request.call == Call::lease) {
    Lease lease = store.lease(blocks.block_size, only_block_of(blocks), {.tier = tier_of(request)});
    return lease ? lend(StoreAccess::take(lease), HoldKind::lease) : Reply();
  }
  block_size_of(blocks);
  return request.call == Call::reserve ? lend(store.reserve(blocks), HoldKind::draft)
                                       : lend(store.acquire(blocks), HoldKind::lease);
}

// The client has given up the drafts, whatever comes of this.
Reply Responder::publish(const Request& request, const Blocks& blocks) {
  if (request.slots.size() != blocks.keys.size()) {
    throw ProtocolError("it published blocks without a slot for each key");
  }
  HeldSlots drafts = holds_.take_drafts(blocks.block_size, request.slots);
  if (!drafts.lender) {
    throw ProtocolError("it published no draft");
  }
  if (request.call == Call::commit) {
    service_.store.commit(std::move(drafts), blocks);
    return {};
  }
  const BlockId id = only_block_of(blocks);
  Draft draft;
  StoreAccess::adopt(draft, std::move(drafts.lender), drafts.slots.front(), {});
  Lease lease = service_.store.publish(std::move(draft), id, blocks.parent);
  return lend(StoreAccess::take(lease), HoldKind::lease);
}

Reply Responder::lend(HeldSlots held, HoldKind kind) {
  SharedMemory& memory = *service_.memory;
  if (held.lender && held.lender->layout().views().front().address() != memory.region().address) {
    throw Error(ErrorCode::invalid_argument, "a server lends only from its first tier in memory");
  }
  Reply reply = holds_.add(std::move(held), kind);
  for (const Slot slot : reply.slots) {
    if (slot != no_slot) {
      memory.prepare(slot * reply.block_size, reply.block_size);
    }
  }
  return reply;
}

Reply Responder::serve_subscription(const Request& request) {
  const std::lock_guard lock(subscriptions_mutex_);
  if (request.call != Call::take_events) {
    subscriptions_.erase(request.subscription);
    if (request.call == Call::subscribe && subscriptions_.size() == max_subscriptions) {
      throw Error(
          ErrorCode::operation_failed,
          "a client of a server has at most " + std::to_string(max_subscriptions) + " subscribers");
    }
    if (request.call == Call::subscribe) {
      subscriptions_.emplace(request.subscription, Subscription{service_.store.subscribe()});
    }
    return {};
  }
  const auto found = subscriptions_.find(request.subscription);
  if (found == subscriptions_.end()) {
    throw Error(ErrorCode::not_found, "there is no such subscription");
  }
  auto& [events, taken] = found->second;
  if (taken.empty()) {
    std::ranges::copy(events->take(), std::back_inserter(taken));
  }
  Reply reply;
  for (; !taken.empty() && reply.events.size() < max_events; taken.pop_front()) {
    reply.events.push_back(to_wire(taken.front()));
  }
  reply.count = taken.size();
  return reply;
}

}  // namespace tenure::server
