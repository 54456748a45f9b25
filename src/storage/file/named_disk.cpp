#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "base/undo.hpp"
#include "storage/file/disk_setup.hpp"
#include "tenure/file.hpp"

namespace tenure {
namespace {

OutOfMemory no_room_at(const std::string& path, std::size_t size) {
  const std::uint64_t limit = file_size_limit();
  return {ErrorCode::out_of_memory,
          "there is no room for " + format_size(size) + " in " + quote_path(path) +
              (size > limit ? ": RLIMIT_FSIZE is " + format_size(limit) : "")};
}

Storage finish_named(DiskSetup& setup, const std::string& path, NamedDiskOptions options) {
  const std::size_t size = setup.length();
  setup.open_tail();
  if (std::optional<Storage> storage = setup.try_finish(size, options.io_uring, nullptr)) {
    return std::move(*storage);
  }
  throw no_room_at(path, size);
}

// Nothing if the file is there already.
std::optional<Storage> create_named(const std::string& path, std::size_t size,
                                    NamedDiskOptions options) {
  File file = open_at(AT_FDCWD, checked_path(path), O_RDWR | O_CREAT | O_EXCL, 0666);
  if (!file) {
    const int error = errno;
    if (error == EEXIST) {
      return std::nullopt;
    }
    if (means_no_room(error)) {
      throw no_room_at(path, size);
    }
    throw path_error("create", path, error);
  }
  Undo undo([&] { ::unlinkat(AT_FDCWD, path.c_str(), 0); });
  DiskSetup setup(std::move(file), path, quote_path(path));
  if (!setup.try_grow(size)) {
    throw no_room_at(path, size);
  }
  Storage storage = finish_named(setup, path, options);
  undo.dismiss();
  return storage;
}

}  // namespace

Storage open_disk(const std::string& path, std::optional<std::size_t> size,
                  NamedDiskOptions options) {
  if (size) {
    if (std::optional<Storage> storage = create_named(path, *size, options)) {
      return std::move(*storage);
    }
  }
  File file = open_at(AT_FDCWD, checked_path(path), O_RDWR);
  if (!file) {
    throw path_error("open", path, errno);
  }
  DiskSetup setup(std::move(file), path, quote_path(path));
  if (size && *size != setup.length()) {
    throw Error(ErrorCode::invalid_argument, quote_path(path) + " has " +
                                                 std::to_string(setup.length()) + " bytes, not " +
                                                 std::to_string(*size));
  }
  setup.fill_holes();
  return finish_named(setup, path, options);
}

}  // namespace tenure
