#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>

#include "base/arithmetic.hpp"
#include "core/charge.hpp"
#include "os/mapping.hpp"
#include "storage/file/regular_file.hpp"
#include "tenure/file.hpp"

namespace tenure {
namespace {

struct MappedBytes {
  explicit MappedBytes(std::shared_ptr<Meter> meter) : charge(std::move(meter)) {}

  ~MappedBytes() {
    if (mapping) {
      const DriverCall call(charge.meter());
      mapping.reset();
    }
  }

  Charge charge;
  std::optional<Mapping> mapping;
};

// O_NONBLOCK, or opening a pipe would wait for a writer before it could be refused.
File open_to_map(const std::string& path) {
  File file = open_at(AT_FDCWD, checked_path(path), O_RDONLY | O_NONBLOCK);
  if (!file) {
    throw path_error("open", path, errno);
  }
  return file;
}

// Storages share the file's pages, so their sum has no limit.
class FileSource final : public Source {
 public:
  explicit FileSource(const FileOptions& options)
      : Source({.place = {Kind::file}}, unlimited),
        path_(options.path),
        offset_(options.offset),
        file_(open_to_map(path_)) {
    require(0);
  }

  std::string name() const override { return "file(path=" + quote_path(path_) + ")"; }

  std::size_t available() const override {
    return saturating_subtract(status_of(file_, path_).size, offset_);
  }

  std::optional<Storage> try_allocate(std::size_t size) override {
    require(size);
    if (size == 0) {
      return Storage(Region{place()}, nullptr);
    }
    auto bytes = std::make_shared<MappedBytes>(shared_meter());
    if (!bytes->charge.try_add(size)) {
      return std::nullopt;
    }
    const std::size_t lead = offset_ % system_page_size();
    const DriverCall call(*shared_meter());
    void* start = ::mmap(nullptr, lead + size, PROT_READ, MAP_PRIVATE, file_.descriptor(),
                         static_cast<off_t>(offset_ - lead));
    if (start == MAP_FAILED) {
      if (errno == ENOMEM || errno == EAGAIN) {
        return std::nullopt;
      }
      throw path_error("map", path_, errno);
    }
    const Address address = reinterpret_cast<Address>(start);
    bytes->mapping.emplace(address, align_up(lead + size, system_page_size()));
    return Storage(Region{place(), address + lead, size}, std::move(bytes));
  }

 private:
  // Asked each time, since the file may have changed, and touching a page past its end is fatal.
  void require(std::size_t size) const {
    const std::uint64_t length = status_of(file_, path_).size;
    if (!within(offset_, size, length)) {
      throw Error(ErrorCode::out_of_bounds,
                  "cannot map " + (size != 0 ? std::to_string(size) + " bytes " : "") +
                      "from offset " + std::to_string(offset_) + " of " + quote_path(path_) +
                      ", which has " + std::to_string(length) + " bytes");
    }
  }

  std::string path_;
  std::size_t offset_;
  File file_;
};

}  // namespace

Storage map_file(const MapOptions& options) {
  FileSource source({.path = options.path, .offset = options.offset});
  const std::size_t size = options.size ? *options.size : source.available();
  if (std::optional<Storage> storage = source.try_allocate(size)) {
    return std::move(*storage);
  }
  throw OutOfMemory(
      ErrorCode::out_of_memory,
      "the process has no room to map " + format_size(size) + " of " + quote_path(options.path));
}

std::shared_ptr<Source> file_source(const FileOptions& options) {
  return std::make_shared<FileSource>(options);
}

}  // namespace tenure
