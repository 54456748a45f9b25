#include "adapters/ipc/imported_range.hpp"

#include <string>

#include "storage/cuda/cuda_pages.hpp"
#include "tenure/error.hpp"

namespace tenure::adapters {
namespace {

void require_fresh_handle(bool holds) {
  if (!holds) {
    throw Error(ErrorCode::not_found, "the process that sent it has since released the memory");
  }
}

void require_room_to_import(bool holds) {
  if (!holds) {
    throw Error(ErrorCode::allocation_failed, "the driver has no room to map it");
  }
}

// The driver's errors do not say that the two processes may number or see the GPUs differently.
template <typename Step>
void with_device_advice(const cuda::Gpu& gpu, const Step& step) {
  try {
    step();
  } catch (const Error& error) {
    throw Error(error.code(), error.what() + ("; CUDA device " + std::to_string(gpu.index())) +
                                  " must be the sender's GPU or a peer of it, so compare the two "
                                  "processes' CUDA_VISIBLE_DEVICES");
  }
}

}  // namespace

std::unique_ptr<ImportedRange> ImportedRange::open(const SharedRange& range, const cuda::Gpu& gpu) {
  std::unique_ptr<ImportedRange> imported(new ImportedRange(gpu, range.size));
  SharedRange found{.server = range.server, .device = range.device};
  while (found.size < range.size) {
    const std::vector<ExportedMapping> exports = request_exports(range, range.address + found.size);
    require_fresh_handle(!exports.empty());
    for (const ExportedMapping& exported : exports) {
      require_fresh_handle(exported.mapping.size <= range.size - found.size);
      found.append(exported.mapping);
      imported->append(exported);
    }
  }
  require_fresh_handle(found == range);
  bool granted = false;
  with_device_advice(gpu,
                     [&] { granted = imported->pages_->try_grant(imported->base_, range.size); });
  require_room_to_import(granted);
  imported->accessible_ = true;
  return imported;
}

ImportedRange::ImportedRange(const cuda::Gpu& gpu, std::size_t size)
    : gpu_(gpu),
      size_(size),
      pages_(cuda::make_page_driver(gpu, cuda::page_size_of(gpu), {},
                                    std::make_shared<Meter>(unlimited))) {
  const std::optional<Address> base = pages_->try_reserve(size);
  require_room_to_import(base.has_value());
  base_ = *base;
}

ImportedRange::~ImportedRange() {
  if (accessible_) {
    wait_out(Place{Kind::cuda, gpu_.index()});
  }
  if (mapped_ != 0) {
    pages_->unmap(base_, mapped_);
  }
  pages_->unreserve(base_, size_);
}

void ImportedRange::append(const ExportedMapping& exported) {
  const cuda::Driver& driver = gpu_.driver();
  const cuda::Scope scope = gpu_.enter();
  cuda::Handle handle = 0;
  with_device_advice(gpu_, [&] {
    driver.call(driver.cuMemImportFromShareableHandle, &handle,
                reinterpret_cast<void*>(std::intptr_t{exported.file.descriptor()}),
                cuda::handle_type_descriptor);
  });
  const Undo release([&] { pages_->release(handle); });  // the mapping keeps the memory alive
  require_room_to_import(pages_->try_map(base_ + mapped_, exported.mapping.size, handle));
  mapped_ += exported.mapping.size;
}

}  // namespace tenure::adapters
