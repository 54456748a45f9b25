#include "shared_file.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "call.hpp"

namespace stand_in {
namespace {

struct Label {
  static constexpr uint64_t right_magic = 0x6e692d646e617473;

  uint64_t magic = 0;
  uint64_t id = 0;
  int64_t handle_types = 0;
  std::array<char, 32> pci_bus_id{};
};

std::shared_ptr<void> map_file(int descriptor, uint64_t size) {
  void* const bytes = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (bytes == MAP_FAILED) {
    fail(CUDA_ERROR_OUT_OF_MEMORY);
  }
  return {bytes, [size](void* start) { ::munmap(start, size); }};
}

int device_with(const Label& label) {
  for (int device = 0; device < static_cast<int>(driver().devices.size()); ++device) {
    if (device_at(device).settings.pci_bus_id == label.pci_bus_id.data()) {
      return device;
    }
  }
  fail(CUDA_ERROR_INVALID_DEVICE);
}

}  // namespace

SharedFile::SharedFile(int descriptor) : descriptor_(descriptor) {
  if (descriptor < 0) {
    fail(CUDA_ERROR_OPERATING_SYSTEM);
  }
}

SharedFile::~SharedFile() {
  ::close(descriptor_);
}

const SharedFile& share(Memory& memory) {
  if (memory.exporters_id != 0) {
    refuse(CUDA_ERROR_INVALID_VALUE, "export", "imported memory cannot be exported again");
  }
  if (!memory.file) {
    auto file = std::make_shared<SharedFile>(::memfd_create("stand-in", MFD_CLOEXEC));
    Label label{Label::right_magic, memory.id, memory.handle_types};
    device_at(memory.device)
        .settings.pci_bus_id.copy(label.pci_bus_id.data(), label.pci_bus_id.size() - 1);
    if (::pwrite(file->descriptor(), &label, sizeof label, static_cast<off_t>(memory.size)) !=
        sizeof label) {
      fail(CUDA_ERROR_OUT_OF_MEMORY);
    }
    memory.contents.move_to(map_file(file->descriptor(), memory.size));
    memory.file = std::move(file);
  }
  return *memory.file;
}

std::shared_ptr<Memory> open_shared(int descriptor) {
  struct stat status {};
  Label label;
  if (::fstat(descriptor, &status) != 0 ||
      ::pread(descriptor, &label, sizeof label, status.st_size - off_t{sizeof label}) !=
          sizeof label ||
      label.magic != Label::right_magic) {
    return nullptr;
  }
  auto memory =
      std::make_shared<Memory>(Memory{.device = device_with(label),
                                      .size = status.st_size - sizeof label,
                                      .handle_types = static_cast<int>(label.handle_types),
                                      .id = next_serial(),
                                      .exporters_id = label.id});
  memory->contents.move_to(map_file(descriptor, memory->size));
  return memory;
}

}  // namespace stand_in
