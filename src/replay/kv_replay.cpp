#include "replay/kv_replay.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/arithmetic.hpp"
#include "tenure/host.hpp"

namespace tenure::replay {
namespace {

class RequestPlayer {
 public:
  RequestPlayer(BlockStore& store, KvResult& result)
      : store_(store),
        result_(result),
        size_(store.options().block_size),
        expected_(host_source()->allocate(divide_up(size_, 8) * 8)),
        received_(host_source()->allocate(size_)) {
    result_.contents_checked = store.draft().layout().place().has_bytes();
  }

  void play(std::span<const Key> keys) {
    const std::size_t found = store_.lookup(space_, keys);
    store_.prefetch(space_, keys.first(found));
    std::size_t at = 0;
    while (at < found && read(keys[at])) {
      ++at;
    }
    ++result_.requests;
    result_.blocks += keys.size();
    result_.hits += at;
    result_.lost += found - at;
    for (; at < keys.size(); ++at) {
      const std::optional<Key> parent = at == 0 ? std::nullopt : std::optional(keys[at - 1]);
      result_.puts += store_.put(space_, keys[at], bytes_of(keys[at]), {.parent = parent}) ? 1 : 0;
    }
  }

 private:
  // Each word differs from the same word of every other block, and from the rest of its own.
  Region bytes_of(Key key) const {
    const Region bytes{expected_.place(), expected_.address(), size_};
    if (!result_.contents_checked) {
      return bytes;
    }
    std::uint64_t word = (key.low + 1) * 0x9e3779b97f4a7c15;
    word ^= word >> 32;
    for (std::uint64_t& target :
         std::span(static_cast<std::uint64_t*>(expected_.host_pointer()), expected_.size() / 8)) {
      target = word += 0xd1342543de82ef95;
    }
    return bytes;
  }

  bool read(Key key) {
    const Lease lease = store_.lease(space_, key);
    if (!lease || !result_.contents_checked) {
      return static_cast<bool>(lease);
    }
    const Layout& layout = lease.layout();
    const bool in_place = layout.place().host_accessible() && layout.is_contiguous();
    if (!in_place) {
      lease.copy_to(received_);
    }
    const void* bytes = in_place ? lease.view().host_pointer() : received_.host_pointer();
    result_.wrong += std::memcmp(bytes, bytes_of(key).host_pointer(), size_) != 0 ? 1 : 0;
    return true;
  }

  // Other bytes would need another name, since blocks outlast the program.
  const Namespace space_{{.model = "tenure kv", .dtype = "pattern 1"}};
  BlockStore& store_;
  KvResult& result_;
  const std::size_t size_;
  const Storage expected_;
  const Storage received_;
};

// A server has also counted what came before this replay. One that restarted has not.
void discount(TierStats& tier, const TierStats& before) {
  for (const auto counter :
       {&TierStats::hits, &TierStats::misses, &TierStats::written_bytes, &TierStats::read_bytes,
        &TierStats::evictions, &TierStats::lost_writes}) {
    tier.*counter -= std::min(tier.*counter, before.*counter);
  }
}

}  // namespace

KvResult replay_requests(const trace::Requests& requests, BlockStore& store,
                         const trace::OnProgress& on_progress) {
  KvResult result{.options = store.options()};
  RequestPlayer player(store, result);
  const std::vector<TierStats> before = store.stats();
  std::vector<Key> keys;
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t request = 0; request < requests.size(); ++request) {
    keys.assign(requests[request].begin(), requests[request].end());
    player.play(keys);
    if (on_progress) {
      on_progress(result.blocks, requests.ids.size());
    }
  }
  try {
    store.flush();
  } catch (const Error& error) {
    result.flush_error = error.what();
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  result.tiers = store.stats();
  for (std::size_t tier = 0; tier < std::min(before.size(), result.tiers.size()); ++tier) {
    discount(result.tiers[tier], before[tier]);
  }
  return result;
}

}  // namespace tenure::replay
