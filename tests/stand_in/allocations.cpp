// Memory that comes with its address: device, managed, pinned and registered.
// cuda.h promises of none of the frees that it waits for queued work, so here none does.
#include <sys/mman.h>

#include <algorithm>

#include "call.hpp"

namespace stand_in {
namespace {

constexpr unsigned allocating = memory_call | needs_context;
constexpr unsigned freeing = allocating | undoing | may_wait;

// The host reads this memory directly, so its junk has to be stored.
constexpr uint64_t most_host_junk = 4 << 20;

Region& add_host_region(Kind kind, uint64_t address, uint64_t size) {
  return add_region(kind, address,
                    std::make_shared<Memory>(
                        Memory{.device = current_device(), .size = size, .host_address = address}));
}

uint64_t allocate_on_host(Kind kind, uint64_t size) {
  require(size > 0, "argument", "the size is 0");
  void* const pointer = ::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pointer == MAP_FAILED) {
    fail(CUDA_ERROR_OUT_OF_MEMORY);
  }
  const auto address = reinterpret_cast<uint64_t>(pointer);
  if (overlaps_region(address, size)) {
    ::munmap(pointer, size);
    refuse(CUDA_ERROR_OUT_OF_MEMORY, "registration", "memory was unmapped while still registered");
  }
  write_host(address, {.size = std::min(size, most_host_junk), .origin = next_serial()});
  add_host_region(kind, address, size);
  return address;
}

Region* region_starting_at(uint64_t address, std::initializer_list<Kind> kinds) {
  Region* const region = region_at(address);
  const bool matches = region != nullptr && region->start == address &&
                       std::find(kinds.begin(), kinds.end(), region->kind) != kinds.end();
  return matches ? region : nullptr;
}

void free_region(uint64_t address, std::initializer_list<Kind> kinds) {
  if (address == 0) {
    return;
  }
  Region* const region = region_starting_at(address, kinds);
  if (region == nullptr || region->opens > 0) {
    refuse(CUDA_ERROR_INVALID_VALUE, "free", "no live allocation of that kind starts there");
  }
  if (region->kind != Kind::device) {
    ::munmap(reinterpret_cast<void*>(address), region->memory->size);
  }
  remove_region(*region);
}

void apply_pinning_refusals(uint64_t size, unsigned flags) {
  for (const PinningRefusal& refusal : driver().settings.pinning_refusals) {
    if (size > refusal.above_bytes && (refusal.flags == 0 || (refusal.flags & flags) != 0)) {
      fail(refusal.result);
    }
  }
}

}  // namespace

CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
  return call(__func__, needs_context, [&] {
    const Device& device = device_at(current_device());
    pointee(free) = device.free_bytes();
    pointee(total) = device.settings.total_bytes;
  });
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t size) {
  return call(__func__, allocating, [&] {
    CUdeviceptr& result = pointee(address);
    require(size > 0, "argument", "the size is 0");
    auto memory = create_device_memory(current_device(), size);
    const uint64_t start = take_device_addresses(size, size < granularity ? 512 : granularity);
    result = add_region(Kind::device, start, std::move(memory)).start;
  });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned flags) {
  return call(__func__, allocating, [&] {
    CUdeviceptr& result = pointee(address);
    require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, "argument",
            "the flags must attach it globally or to the host");
    require_support(current_device(), CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY);
    result = allocate_on_host(Kind::managed, size);
  });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return call(__func__, freeing, [&] { free_region(address, {Kind::device, Kind::managed}); });
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  return call(__func__, allocating, [&] {
    void*& result = pointee(pointer);
    require((flags & ~host_alloc_flags) == 0, "argument", "there is no such flag");
    apply_pinning_refusals(size, flags);
    result = reinterpret_cast<void*>(allocate_on_host(Kind::pinned, size));
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return call(__func__, freeing,
              [&] { free_region(reinterpret_cast<uint64_t>(pointer), {Kind::pinned}); });
}

CUresult cuMemHostRegister_v2(void* pointer, size_t size, unsigned flags) {
  return call(__func__, allocating, [&] {
    const auto address = reinterpret_cast<uint64_t>(pointer);
    const bool read_only = (flags & host_register_read_only) != 0;
    require(address != 0 && size > 0 && !is_device_address(address | size), "argument",
            "that is not a range of host memory");
    require((flags & ~host_register_flags) == 0, "argument", "there is no such flag");
    require_support(current_device(), CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED);
    if (read_only) {
      require_support(current_device(), CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED);
    }
    if (overlaps_region(address, size)) {
      refuse(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "registration",
             "some of " + range_text(address, size) + " is already pinned");
    }
    apply_pinning_refusals(size, flags);
    add_host_region(Kind::registered, address, size).read_only = read_only;
  });
}

CUresult cuMemHostUnregister(void* pointer) {
  return call(__func__, freeing, [&] {
    Region* const region =
        region_starting_at(reinterpret_cast<uint64_t>(pointer), {Kind::registered});
    if (region == nullptr) {
      refuse(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "registration", "none starts there");
    }
    remove_region(*region);
  });
}

// cuda.h speaks only of allocations. Of mapped memory the driver gives one mapping, as UCX's
// cuda_copy_md.c notes.
CUresult cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  return call(__func__, needs_context, [&] {
    const Region* const region = region_at(address);
    if (region == nullptr) {
      fail(CUDA_ERROR_NOT_FOUND);
    }
    if (base != nullptr) {
      *base = region->start;
    }
    if (size != nullptr) {
      *size = region->memory->size;
    }
  });
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  return call(__func__, plain, [&] {
    int& result = pointee(static_cast<int*>(data));
    const Region* const region = region_at(address);
    if (region == nullptr) {
      fail(CUDA_ERROR_INVALID_VALUE);  // how a client learns that memory is pageable
    }
    const bool on_host = region->kind == Kind::pinned || region->kind == Kind::registered;
    switch (attribute) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        result = on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        break;
      case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *static_cast<CUdeviceptr*>(data) = address;
        break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        result = region->kind == Kind::managed ? 1 : 0;
        break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        result = region->memory->device;
        break;
      case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        result = region->kind == Kind::device ? 1 : 0;
        break;
      case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        result = region->memory->handle_types;
        break;
      case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *static_cast<unsigned long long*>(data) = region->id;
        break;
      case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        *static_cast<unsigned long long*>(data) = region->memory->id;
        break;
      default:
        refuse(CUDA_ERROR_NOT_SUPPORTED, "not-modelled", "that pointer attribute");
    }
  });
}

}  // namespace stand_in
