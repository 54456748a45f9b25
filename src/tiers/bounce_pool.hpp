// Aligned buffers through which direct I/O moves bytes that are not aligned, or need padding.
//
// Each is one huge page, and is kept for the next transfer: the page faults of a new buffer would
// take longer than the disk. There are as many as were ever in use at once. Thread-safe.
#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <span>

#include "storage/file/transfer.hpp"
#include "tenure/storage.hpp"

namespace tenure {

// Pieces of memory that lie `stride` apart in a file, with zeros between them.
struct StridedPieces {
  std::size_t size() const noexcept { return pieces.size() * stride; }

  std::span<const std::span<std::byte>> pieces;
  std::size_t stride = 0;
};

class BouncePool {
 public:
  // Carries out `whole` on these pieces in place of its own bytes, by giving `run` one part after
  // another. Returns the first result that is not 0.
  int transfer(const FileTransfer& whole, const StridedPieces& memory,
               const std::function<int(const FileTransfer&)>& run);

 private:
  std::list<Storage> take();

  std::mutex mutex_;
  std::list<Storage> idle_;
};

}  // namespace tenure
