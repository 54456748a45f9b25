#include "replay/player.hpp"

#include <utility>

#include <fmt/format.h>

#include "replay/tags.hpp"
#include "tenure/tag.hpp"

namespace tenure::replay {

Player::Player(const trace::Trace& trace, Allocator& allocator)
    : trace_(trace), allocator_(allocator), place_(allocator.place()), held_(trace.sizes.size()) {}

std::optional<Refusal> Player::play(bool tagged, const Watcher& watcher) {
  const bool real_streams = place_.device_accessible();
  std::optional<Refusal> refusal;
  const TagScope untagged("");
  std::uint32_t tag = 0;
  for (std::size_t index = 0; index < trace_.events.size(); ++index) {
    const trace::Event& event = trace_.events[index];
    // A recorded handle means nothing to this process's driver.
    const Stream stream = real_streams ? Stream{} : event.stream;
    if (event.action == trace::Event::Action::free) {
      free(event.block, stream, tagged);
    } else if (event.action == trace::Event::Action::allocate) {
      if (const std::uint32_t next = trace_.origin_of(event.block).tag; next != tag) {
        set_tag(trace_.texts[tag = next]);
      }
      const std::size_t size = trace_.sizes[event.block];
      const Block block = allocator_.try_allocate(size, stream);
      if (!block) {
        refusal = {index, allocator_.out_of_memory(size).what()};
        break;
      }
      held_[event.block] = {block, stream};
      if (tagged) {
        write_tags({place_, block.address, size}, event.block);
      }
    } else if (!real_streams) {
      allocator_.mark_used(held_[event.block].block, stream);
    }
    if (watcher) {
      watcher(index, held_[event.block].block.address);
    }
  }
  for (trace::BlockId id = 0; id < held_.size(); ++id) {
    if (held_[id].block) {
      free(id, held_[id].stream, tagged);
    }
  }
  return refusal;
}

void Player::free(trace::BlockId id, Stream stream, bool tagged) {
  const Block block = std::exchange(held_[id].block, {});
  if (const auto offset =
          tagged ? find_damage({place_, block.address, trace_.sizes[id]}, id) : std::nullopt) {
    throw Error(ErrorCode::operation_failed,
                fmt::format("{} lost the contents of allocation {}, at byte {} of {}",
                            allocator_.name(), id + 1, *offset, trace_.sizes[id]));
  }
  if (!allocator_.free(block, stream)) {
    throw Error(ErrorCode::operation_failed,
                fmt::format("{} did not take back allocation {}", allocator_.name(), id + 1));
  }
}

}  // namespace tenure::replay
