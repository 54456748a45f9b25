#include "tiers/store/prefix_lookup.hpp"

namespace tenure::store {

std::size_t PrefixLookup::count_hits(Call& call, Key space, std::span<const Key> keys) {
  constexpr std::size_t ahead = 16;  // so that the cache misses of a large index overlap
  checks_.start_round_if_due();
  const SlotTable& first_table = tiers_.all().front()->table;
  std::size_t warmed = 1;
  std::size_t found = 0;
  for (bool queried = false; found < keys.size(); ++found) {
    for (; warmed < std::min(found + ahead, keys.size()); ++warmed) {
      first_table.warm({space, keys[warmed]});
    }
    const BlockId id{space, keys[found]};
    TierState* tier = tiers_.holder(id);
    if (tier == nullptr && !tiers_.shared().empty() && !std::exchange(queried, true)) {
      query_shared(call, space, keys, found, Need::optional);
      tier = tiers_.holder(id);
    }
    if (tier != nullptr) {
      checks_.note_hit(id);
    } else if ((tier = tiers_.shared_holder(id)) == nullptr) {
      break;
    }
    ++tier->stats.hits;
    ++keys_looked_up_;
  }
  keys_looked_up_ += keys.size() - found;
  for (TierState* tier : tiers_.configured()) {
    tier->table.use(space, keys, found);
  }
  return found;
}

std::size_t PrefixLookup::peek(Call& call, Key space, std::span<const Key> keys) {
  std::size_t found = 0;
  for (bool queried = false; found < keys.size(); ++found) {
    const BlockId id{space, keys[found]};
    if (tiers_.holder(id) == nullptr && !std::exchange(queried, true)) {
      query_shared(call, space, keys, found, Need::optional);
    }
    if (!tiers_.is_stored(id)) {
      break;
    }
  }
  return found;
}

void PrefixLookup::query_shared(Call& call, Key space, std::span<const Key> keys, std::size_t first,
                                Need need) {
  constexpr std::size_t max_known_blocks = 1 << 16;
  if (tiers_.shared().empty()) {
    return;
  }
  std::vector<BlockId> ids;
  std::vector<std::optional<Key>> parents;
  for (std::size_t i = first; i < keys.size(); ++i) {
    if (tiers_.source_of({space, keys[i]}, *tiers_.shared().front(), call.avoided) == nullptr) {
      ids.push_back({space, keys[i]});
      parents.push_back(i != 0 ? std::optional(keys[i - 1]) : std::nullopt);
    }
  }
  std::vector<TierState*> asked;
  for (TierState* tier : tiers_.shared()) {
    if (!call.avoided[tier->number]) {
      asked.push_back(tier);
      if (tier->known_blocks.size() > max_known_blocks) {
        tier->known_blocks.clear();
      }
    }
  }
  // The tiers take turns, until each of them has been found to lack the next key.
  std::size_t next = 0;
  for (std::size_t turn = 0, lacking = 0; next < ids.size() && lacking < asked.size(); ++turn) {
    TierState& tier = *asked[turn % asked.size()];
    const std::size_t start = next;
    const std::size_t end = next + query(call, tier, std::span(ids).subspan(next), need);
    for (; next < end && !reclaimer_.has_tombstone(tier, ids[next]); ++next) {
      tier.known_blocks[ids[next]] = parents[next];
    }
    lacking = next != start ? 1 : lacking + 1;
    if (next < ids.size()) {
      tier.known_blocks.erase(ids[next]);
    }
  }
}

std::size_t PrefixLookup::query(Call& call, TierState& tier, std::span<const BlockId> ids,
                                Need need) {
  const bool may_give_up = need == Need::optional && tier.may_lag;
  const Duration limit = tiers_.options().stall / 4;
  const auto give_up = [&] {
    tier.note_error("a lookup timed out, with no answer in " + std::to_string(limit.count()) +
                    " ms");
    return 0;
  };
  const auto is_being_cleared = [&] { return common_.clearing.contains(ids.front().space); };
  if (reclaimer_.has_tombstone(tier, ids.front()) || is_being_cleared()) {
    return 0;
  }
  if (may_give_up && tier.calls.is_stalled()) {
    return give_up();
  }
  const auto count = std::make_shared<std::size_t>();
  const auto started =
      tier.start_call([count, asked = std::vector(ids.begin(), ids.end())](TierBackend& backend) {
        *count = std::min(backend.count_leading(asked), asked.size());
      });
  while (!started->done) {
    if (may_give_up && tier.calls.is_stuck_for(limit)) {
      tier.calls.mark_stalled();
      return give_up();
    }
    call.pause();
  }
  return started->error || is_being_cleared() ? 0 : *count;
}

}  // namespace tenure::store
