#include "tiers/tier_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <optional>

#include "base/arithmetic.hpp"
#include "storage/file/bounce.hpp"
#include "storage/file/disk_setup.hpp"
#include "storage/file/rings.hpp"
#include "tenure/file.hpp"

namespace tenure {

TierFile::TierFile(const File& folder, const std::string& folder_path, const char* name)
    : folder_(folder),
      name_(name),
      path_(folder_path + "/" + name),
      file_(open_at(folder.descriptor(), name, O_RDWR | O_CREAT | O_NOFOLLOW, 0600)) {
  if (!file_) {
    throw path_error("open", path_, errno);
  }
}

std::uint64_t TierFile::length() const {
  return status_of(file_, path_).size;
}

void TierFile::use_direct_io(std::size_t stride, bool io_uring, std::vector<std::string>& notes) {
  alignment_ = start_direct_io(file_, path_, stride, notes);
  use_rings_ = io_uring && stride > Rings::piece_size && !io_uring_problem();
}

bool TierFile::read(std::uint64_t offset, std::span<std::byte> to) const {
  FileTransfer transfer{file_.descriptor(), false, offset, to.data(), to.size(), alignment_};
  std::optional<Bounce> bounce;
  if (needs_bounce(to)) {
    transfer.size = align_up(to.size(), alignment_);
    transfer.bytes = bounce.emplace(transfer.size, alignment_).bytes();
  }
  const int error = run(transfer);
  if (error != 0 && error != ENODATA) {
    throw path_error("read", path_, error);
  }
  if (error == 0 && bounce) {
    std::memcpy(to.data(), transfer.bytes, to.size());
  }
  return error == 0;
}

void TierFile::write(std::uint64_t offset, std::span<std::byte> from,
                     std::size_t padded_size) const {
  const std::size_t size = std::max(from.size(), padded_size);
  FileTransfer transfer{file_.descriptor(), true, offset, from.data(), size, alignment_};
  std::optional<Bounce> bounce;
  if (size != from.size() || needs_bounce(from)) {
    transfer.bytes = bounce.emplace(size, std::max(alignment_, sizeof(void*))).bytes();
    std::memcpy(transfer.bytes, from.data(), from.size());
    std::memset(transfer.bytes + from.size(), 0, size - from.size());
  }
  if (const int error = offset + size > file_size_limit() ? EFBIG : run(transfer)) {
    if (means_no_room(error)) {
      throw NoRoom(path_error("write", path_, error), error == EFBIG);
    }
    throw path_error("write", path_, error);
  }
}

bool TierFile::try_vectored(bool write, std::uint64_t offset,
                            std::span<const std::span<std::byte>> pieces) const {
  std::vector<iovec> vectors;
  std::size_t size = 0;
  for (const std::span<std::byte> piece : pieces) {
    if (needs_bounce(piece)) {
      return false;
    }
    vectors.push_back({piece.data(), piece.size()});
    size += piece.size();
  }
  if (write && offset + size > file_size_limit()) {
    return false;
  }
  const ssize_t moved =
      (write ? ::pwritev : ::preadv)(file_.descriptor(), vectors.data(),
                                     static_cast<int>(vectors.size()), static_cast<off_t>(offset));
  (write ? writes_ : reads_).fetch_add(1, std::memory_order_relaxed);
  return moved == static_cast<ssize_t>(size);
}

void TierFile::punch_hole(std::uint64_t offset, std::uint64_t length) const noexcept {
  error_of([&] {
    return ::fallocate(file_.descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                       static_cast<off_t>(offset), static_cast<off_t>(length));
  });
}

void TierFile::cut_to(std::uint64_t length) const {
  if (length >= this->length()) {
    return;
  }
  const auto cut = [&] { return ::ftruncate(file_.descriptor(), static_cast<off_t>(length)); };
  if (const int error = error_of(cut)) {
    throw path_error("shorten", path_, error);
  }
}

void TierFile::sync() {
  if (const int error = error_of([&] { return ::fdatasync(file_.descriptor()); })) {
    sync_error_ = error;
  }
  if (const int error = sync_error_) {
    throw path_error("flush", path_, error);
  }
  struct stat named {};
  const int error = error_of([&] { return ::fstatat(folder_.descriptor(), name_, &named, 0); });
  if (error == ENOENT || error == ESTALE ||
      (error == 0 && named.st_ino != status_of(file_, path_).inode)) {
    throw Error(ErrorCode::io, quote_path(path_) + " has been removed or replaced, so its blocks " +
                                   "last only until the store is closed");
  }
}

// Writes stay off the rings, where they could outlast a killed process and land on a block that its
// successor has written.
int TierFile::run(const FileTransfer& transfer) const {
  const int error =
      use_rings_ && !transfer.write ? Rings::instance().run(transfer) : run_blocking(transfer);
  (transfer.write ? writes_ : reads_).fetch_add(1, std::memory_order_relaxed);
  return error;
}

bool TierFile::needs_bounce(std::span<const std::byte> bytes) const noexcept {
  return (reinterpret_cast<Address>(bytes.data()) | bytes.size()) % alignment_ != 0;
}

}  // namespace tenure
