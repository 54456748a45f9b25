// The memory that a server lends to its clients: one anonymous file, mapped whole.
//
// The file is sealed at its size, so no process can make another's access fault, and it has no name
// and does not count against /dev/shm. It lasts until the last process unmaps it. Thread-safe.
#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

#include "os/uninherited_file.hpp"
#include "tenure/source.hpp"

namespace tenure::server {

// It gives one storage, whose pages are backed as they are used. Allocate that before all else.
class SharedMemory final : public Source {
 public:
  SharedMemory();

  const UninheritedFile& file() const noexcept { return file_; }
  const Region& region() const noexcept { return all_.region(); }

  std::optional<Storage> try_allocate(std::size_t size) override;

  // Backs these bytes with huge pages where it can, before a client first touches them. Most
  // systems give shared memory none by themselves, and a fault for each small page costs several
  // times the copy that fills it.
  void prepare(std::size_t offset, std::size_t size) noexcept;

 private:
  UninheritedFile file_;
  View all_;
  std::vector<std::atomic<bool>> prepared_;  // for each huge page
};

// Maps all of a server's file. Throws `transport` unless it is sealed, and `OutOfMemory`.
Storage map_shared_memory(const UninheritedFile& file);

}  // namespace tenure::server
