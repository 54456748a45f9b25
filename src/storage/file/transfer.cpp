#include "storage/file/transfer.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/arithmetic.hpp"
#include "tenure/size.hpp"

namespace tenure {

int run_blocking(const FileTransfer& transfer) noexcept {
  constexpr std::size_t largest_call = GiB;  // Linux stops a little short of 2 GiB
  constexpr int most_stalls = 4;
  int stalls = 0;
  for (std::size_t done = 0; done < transfer.size;) {
    const FileTransfer rest = transfer.part(done, std::min(transfer.size - done, largest_call));
    const auto offset = static_cast<off_t>(rest.offset);
    const ssize_t moved = rest.write ? ::pwrite(rest.file, rest.bytes, rest.size, offset)
                                     : ::pread(rest.file, rest.bytes, rest.size, offset);
    if (moved < 0) {
      if (errno == EINTR) {
        continue;
      }
      return errno;
    }
    // Direct I/O cannot go on from the middle of a block, so that block is done again.
    const std::size_t progress = align_down(static_cast<std::size_t>(moved), rest.alignment);
    stalls = progress == 0 ? stalls + 1 : 0;
    if (stalls == most_stalls) {
      return rest.write ? EIO : ENODATA;
    }
    done += progress;
  }
  return 0;
}

}  // namespace tenure
