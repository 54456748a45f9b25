// Storages in files: read-only mappings, and disk storages that `copy` and `fill` read and write.
//
// A disk storage has its space reserved and starts zeroed. It uses direct I/O at any offset and
// length; transfers are fastest where the offset, the length and the host address are multiples of
// the page size. Threads may work on different bytes of it at once, however close. Its `notes()`
// say what the file system or the kernel lacks. A forked child gets `not_accessible` from the disk
// storages and sources that it inherited, and may destroy them, or open its own.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "tenure/source.hpp"

namespace tenure {

struct MapOptions {
  std::string path;
  std::size_t offset = 0;
  std::optional<std::size_t> size{};  // by default, all that follows the offset
};

// Throws `not_found` for a missing file, and `out_of_bounds` for more than the file has. As with
// any mapping, the file must not shrink while it is mapped.
TENURE_API Storage map_file(const MapOptions& options);

struct FileOptions {
  std::string path;
  std::size_t offset = 0;
};

// Each storage maps the first bytes from the offset. It throws as `map_file` does.
TENURE_API std::shared_ptr<Source> file_source(const FileOptions& options);

struct DiskOptions {
  std::string dir;
  std::optional<std::size_t> capacity{};  // by default, the size of the file system
  bool io_uring = true;
};

// Temporary storages, each in a file with no name, so nothing outlasts the process. A full disk, a
// quota and RLIMIT_FSIZE are all a lack of room. Throws `invalid_configuration` unless it can make
// files in the directory.
TENURE_API std::shared_ptr<Source> disk_source(const DiskOptions& options);

struct NamedDiskOptions {
  bool io_uring = true;
};

// A storage that persists, in a file of exactly its size. Makes the file if it is missing and a
// size is given, and never resizes or removes one that was there. Throws `not_found`,
// `invalid_argument` if the file has another size, and `OutOfMemory` if there is no room.
TENURE_API Storage open_disk(const std::string& path, std::optional<std::size_t> size = {},
                             NamedDiskOptions options = {});

// Nothing if disk storages can use io_uring here. Otherwise why not, and what to do about it.
TENURE_API std::optional<std::string> io_uring_problem();

}  // namespace tenure
