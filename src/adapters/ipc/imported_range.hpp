// Another process's mappings, mapped here in the same order. It keeps their physical memory alive,
// and holds no descriptor. Its destructor waits for the device first. Immutable once open.
#pragma once

#include <memory>

#include "adapters/ipc/export_server.hpp"
#include "storage/cuda/gpu.hpp"
#include "storage/vmm/handle_memory.hpp"

namespace tenure::adapters {

class ImportedRange {
 public:
  // Throws `not_found` if the sender no longer has this memory at the range's addresses.
  static std::unique_ptr<ImportedRange> open(const SharedRange& range, const cuda::Gpu& gpu);

  ImportedRange(const ImportedRange&) = delete;
  ImportedRange& operator=(const ImportedRange&) = delete;
  ~ImportedRange();

  Address base() const noexcept { return base_; }

 private:
  ImportedRange(const cuda::Gpu& gpu, std::size_t size);
  void append(const ExportedMapping& exported);

  const cuda::Gpu& gpu_;
  const std::size_t size_;
  std::shared_ptr<PageDriver> pages_;
  Address base_ = 0;
  std::size_t mapped_ = 0;
  bool accessible_ = false;
};

}  // namespace tenure::adapters
