// The copies and fills of a `Gpu`.
#include <vector>

#include "storage/cuda/gpu.hpp"
#include "storage/cuda/host_pinning.hpp"

namespace tenure::cuda {
namespace {

bool joins_two_devices(Place to, Place from) noexcept {
  return to.kind == Kind::cuda && from.kind == Kind::cuda && to != from;
}

// The arrays that the driver takes.
class PieceList {
 public:
  void add(const CopyPiece& piece) {
    to_.push_back(piece.to);
    from_.push_back(piece.from);
    sizes_.push_back(piece.size);
  }

  std::size_t size() const noexcept { return sizes_.size(); }

  // False, with nothing queued, if the driver has no batched copy.
  bool try_queue_batch(const Driver& driver, Stream stream) {
    CopyAttributes attributes;
    std::size_t first = 0;
    std::size_t failed = 0;
    const auto attempt = [&](const auto& function, auto... last_arguments) {
      return driver.call_unless(error_not_supported, function, to_.data(), from_.data(),
                                sizes_.data(), size(), &attributes, &first, std::size_t{1},
                                last_arguments...);
    };
    return attempt(driver.cuMemcpyBatchAsync_v2, raw(stream)) ||
           attempt(driver.cuMemcpyBatchAsync, &failed, raw(stream));
  }

  void queue_each(const Driver& driver, Stream stream) const {
    for (std::size_t i = 0; i < size(); ++i) {
      driver.call(driver.cuMemcpyAsync, to_[i], from_[i], sizes_[i], raw(stream));
    }
  }

 private:
  std::vector<Pointer> to_;
  std::vector<Pointer> from_;
  std::vector<std::size_t> sizes_;
};

}  // namespace

void Gpu::copy(const Region& to, const Region& from, Stream stream) {
  const Scope scope = enter();
  if (joins_two_devices(to.place, from.place)) {
    // This works whether or not either device was granted the other's memory, but a graph
    // cannot hold it.
    refuse_capture(stream, "copy between devices on");
    driver_->call(driver_->cuMemcpyPeerAsync, to.address, at(to.place.index).context(),
                  from.address, at(from.place.index).context(), to.size, raw(stream));
    return;
  }
  ChunkBorders::around(to.address, from.address)
      .split({to.address, from.address, to.size}, [&](const CopyPiece& piece) {
        driver_->call(driver_->cuMemcpyAsync, piece.to, piece.from, piece.size, raw(stream));
      });
}

void Gpu::copy(const CopyBatch& batch, Stream stream) {
  if (joins_two_devices(batch.to, batch.from)) {
    batch.for_each_piece([&](const CopyPiece& piece) {
      copy({batch.to, piece.to, piece.size}, {batch.from, piece.from, piece.size}, stream);
    });
    return;
  }
  const Scope scope = enter();
  // The driver takes no batch on the default stream or into a graph, and has to stage pageable
  // memory piece by piece.
  const bool may_batch = batch.to.device_accessible() && batch.from.device_accessible() &&
                         !is_default(stream) && !is_per_thread(stream) && !in_capture(stream);
  const ChunkBorders borders = ChunkBorders::around(batch.runs.front().to, batch.runs.front().from);
  PieceList pieces;
  batch.for_each_piece([&](const CopyPiece& whole) {
    borders.split(whole, [&](const CopyPiece& piece) { pieces.add(piece); });
  });
  if (!may_batch || pieces.size() == 1 || !pieces.try_queue_batch(*driver_, stream)) {
    pieces.queue_each(*driver_, stream);
  }
}

void Gpu::fill(const Region& target, std::uint8_t value, Stream stream) {
  const Scope scope = enter();
  driver_->call(driver_->cuMemsetD8Async, target.address, value, target.size, raw(stream));
}

}  // namespace tenure::cuda
