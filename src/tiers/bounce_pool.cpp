#include "tiers/bounce_pool.hpp"

#include <algorithm>

#include "base/undo.hpp"
#include "tenure/host.hpp"
#include "tiers/huge_pages.hpp"

namespace tenure {
namespace {

constexpr std::size_t bounce_size = 2 * MiB;

// Copies between the buffer of a part, which begins `start` bytes into its transfer, and the
// pieces.
void copy_part(const FileTransfer& part, std::size_t start, const StridedPieces& memory) noexcept {
  for (std::size_t done = 0; done < part.size;) {
    const std::span<std::byte> piece = memory.pieces[(start + done) / memory.stride];
    const std::size_t within = (start + done) % memory.stride;
    const std::size_t padded = std::min(memory.stride - within, part.size - done);
    const std::span<std::byte> rest = piece.subspan(std::min(within, piece.size()));
    const std::size_t size = std::min(rest.size(), padded);
    std::byte* const buffer = part.bytes + done;
    if (part.write) {
      std::fill_n(std::copy_n(rest.data(), size, buffer), padded - size, std::byte{0});
    } else {
      std::copy_n(buffer, size, rest.data());
    }
    done += padded;
  }
}

}  // namespace

int BouncePool::transfer(const FileTransfer& whole, const StridedPieces& memory,
                         const std::function<int(const FileTransfer&)>& run) {
  std::list<Storage> taken = take();
  const Undo give_back([&] {
    const std::lock_guard lock(mutex_);
    idle_.splice(idle_.begin(), taken);
  });
  FileTransfer part = whole;
  part.bytes = static_cast<std::byte*>(taken.front().view().host_pointer());
  for (std::size_t start = 0; start < whole.size; start += bounce_size) {
    part.offset = whole.offset + start;
    part.size = std::min(bounce_size, whole.size - start);
    if (part.write) {
      copy_part(part, start, memory);
    }
    if (const int error = run(part)) {
      return error;
    }
    if (!part.write) {
      copy_part(part, start, memory);
    }
  }
  return 0;
}

// A list of one, so that giving it back allocates nothing.
std::list<Storage> BouncePool::take() {
  std::list<Storage> taken;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    taken.splice(taken.begin(), idle_, idle_.begin());
    return taken;
  }
  taken.push_back(with_huge_pages(host_source()->allocate(bounce_size)));
  return taken;
}

}  // namespace tenure
