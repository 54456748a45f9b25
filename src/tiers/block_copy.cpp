#include "tiers/block_copy.hpp"

#include <algorithm>
#include <string>

#include "base/undo.hpp"
#include "core/device.hpp"
#include "tenure/copy.hpp"
#include "tenure/error.hpp"

namespace tenure {
namespace {

// Between two devices, `copy` has to join their default streams.
void queue_pieces(const CopyBatch& batch, Stream stream) {
  const std::optional<Place> device = copying_device(batch.to, batch.from);
  const bool is_on_two = batch.to.device_accessible() && batch.from.device_accessible() &&
                         batch.to.index != batch.from.index;
  if (device && !is_on_two) {
    device_of(*device)->copy(batch, stream);
    return;
  }
  batch.for_each_piece([&](const CopyPiece& piece) {
    copy(Region{batch.to, piece.to, piece.size}, Region{batch.from, piece.from, piece.size},
         stream);
  });
}

}  // namespace

std::optional<Place> copying_device(Place to, Place from) noexcept {
  const auto is_memory = [](Place place) {
    return place.host_accessible() || place.device_accessible();
  };
  if (is_memory(to) && is_memory(from) && (to.kind == Kind::cuda || from.kind == Kind::cuda)) {
    return to.kind == Kind::cuda ? to : from;
  }
  return std::nullopt;
}

void copy_block(const BlockBytes& to, const BlockBytes& from, Stream stream) {
  if (to.size() != from.size()) {
    throw Error(ErrorCode::invalid_argument, "cannot copy " + std::to_string(from.size()) +
                                                 " bytes to " + std::to_string(to.size()) +
                                                 ": a block is copied whole");
  }
  const std::size_t last_piece = std::max(to.runs().back().offset, from.runs().back().offset);
  Undo undo([&] {
    if (last_piece != 0) {
      wait_out(to.place().device_accessible() ? to.place() : from.place());
    }
  });
  if (last_piece != 0) {
    const BlockPair slots{to.slot(), from.slot()};
    const std::vector<CopyRun> runs = copy_runs(to.runs(), from.runs(), 0, last_piece);
    queue_pieces({to.place(), from.place(), runs, {&slots, 1}}, stream);
  }
  // Whatever waits for the last piece waits for all.
  copy(to.rest(last_piece), from.rest(last_piece), stream);
  undo.dismiss();
}

}  // namespace tenure
