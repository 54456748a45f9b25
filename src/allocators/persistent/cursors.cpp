#include "allocators/persistent/cursors.hpp"

#include <ostream>

#include "base/text.hpp"

namespace tenure {
namespace persistent {
namespace {

// Nothing says when a stream is destroyed. Forgetting a pair costs one needless wait at most.
constexpr std::size_t max_stream_pairs = 65536;

}  // namespace

std::optional<std::uint64_t> Cursors::identify(Stream stream) const {
  return device_ != nullptr ? device_->identify(stream) : stream.handle;
}

Cursor Cursors::record(Stream stream) {
  Cursor cursor;
  cursor.pool_ = pool_;
  cursor.stream_ = stream;
  cursor.stream_id_ = identify(stream);
  if (cursor.stream_id_) {
    cursor.fence_ = Fence::record(place_, stream);
  }
  cursor.position_ = ++position_;
  return cursor;
}

void Cursors::wait(const Cursor& cursor, Stream stream) {
  if (!cursor.stream_id_) {
    // The work is in a graph, so it lies wherever that was last launched on the cursor's stream.
    if (stream != cursor.stream_) {
      Fence::record(place_, cursor.stream_).hold(place_, stream);
      ++waits_;
    }
    return;
  }
  if (cursor.position_ <= passed_) {
    return;
  }
  const std::optional<std::uint64_t> waiter = identify(stream);
  if (!waiter) {
    throw Error(ErrorCode::operation_failed,
                "stream " + to_hex(stream.handle) +
                    " is capturing a graph, and cannot wait for work outside it");
  }
  if (waiter == cursor.stream_id_) {
    return;
  }
  if (waited_.size() > max_stream_pairs) {
    waited_.clear();
  }
  std::uint64_t& waited = waited_[{*waiter, *cursor.stream_id_}];
  if (waited < cursor.position_) {
    cursor.fence_.hold(place_, stream);
    waited = cursor.position_;
    ++waits_;
  }
}

void Cursors::note_idle() noexcept {
  passed_ = position_;
  waited_.clear();
}

}  // namespace persistent

std::ostream& operator<<(std::ostream& out, const Cursor& cursor) {
  return out << "cursor " << cursor.position() << " of " << cursor.stream();
}

}  // namespace tenure
