#include "tiers/block_copy.hpp"

#include <algorithm>
#include <string>

#include "base/undo.hpp"
#include "core/device.hpp"
#include "tenure/copy.hpp"
#include "tenure/error.hpp"

namespace tenure {

void copy_block(const BlockBytes& to, const BlockBytes& from, Stream stream) {
  if (to.size() != from.size()) {
    throw Error(ErrorCode::invalid_argument, "cannot copy " + std::to_string(from.size()) +
                                                 " bytes to " + std::to_string(to.size()) +
                                                 ": a block is copied whole");
  }
  const Place target = to.piece(0).place;
  const Place source = from.piece(0).place;
  // `copy` would wait for each piece that has pageable memory on one side.
  const bool pageable = (target.kind == Kind::cuda && source.kind == Kind::host) ||
                        (source.kind == Kind::cuda && target.kind == Kind::host);
  std::size_t offset = 0;
  Undo undo([&] {
    if (offset != 0) {
      wait_out(target.device_accessible() ? target : source);
    }
  });
  for (;;) {
    Region into = to.piece(offset);
    Region out_of = from.piece(offset);
    into.size = out_of.size = std::min(into.size, out_of.size);
    if (offset + into.size == to.size()) {
      break;
    }
    if (pageable) {
      device_of(target.kind == Kind::cuda ? target : source)->copy(into, out_of, stream);
    } else {
      copy(into, out_of, stream);
    }
    offset += into.size;
  }
  // Whatever waits for the last piece waits for all.
  copy(to.rest(offset), from.rest(offset), stream);
  undo.dismiss();
}

}  // namespace tenure
