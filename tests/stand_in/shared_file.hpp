// Device memory that other processes can reach. Its bytes are in a memfd, followed by a label that
// says what it is. The process that created the memory keeps that open until the memory is freed.
#pragma once

#include <cstdint>
#include <memory>

#include "memory.hpp"

namespace stand_in {

class SharedFile {
 public:
  explicit SharedFile(int descriptor);  // fails the call if it is -1
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

// The first call moves the memory's bytes into the file.
const SharedFile& share(Memory& memory);

// The memory in a file that some process has shared, or null if the file is anything else. It is on
// the device with the same PCI address, and does not count against that device.
std::shared_ptr<Memory> open_shared(int descriptor);

}  // namespace stand_in
