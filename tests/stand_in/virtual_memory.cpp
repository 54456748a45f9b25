// Reservations, handles and mappings. They are only entries in tables, until a handle is exported.
#include <unistd.h>

#include <algorithm>

#include "call.hpp"
#include "shared_file.hpp"

namespace stand_in {
namespace {

constexpr uint64_t most_reserved_bytes = uint64_t{1} << 47;

int device_of(const CUmemLocation& location) {
  if (location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    refuse(CUDA_ERROR_INVALID_VALUE, "not-modelled", "a location that is not a device");
  }
  require_support(location.id, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
  return location.id;
}

int device_of(const CUmemAllocationProp& properties) {
  require(properties.type == CU_MEM_ALLOCATION_TYPE_PINNED, "argument", "the type must be pinned");
  return device_of(properties.location);
}

bool is_reserved(uint64_t start, uint64_t size) {
  const auto& reservations = driver().reservations;
  auto found = reservations.upper_bound(start);
  if (found == reservations.begin()) {
    return false;
  }
  --found;
  return size <= found->second && start - found->first <= found->second - size;
}

std::vector<Region*> whole_mappings(uint64_t start, uint64_t size) {
  require(size > 0, "argument", "the size is 0");
  std::vector<Region*> mappings;
  for (uint64_t done = 0; done < size; done += mappings.back()->memory->size) {
    Region* const region = region_at(start + done);
    if (region == nullptr || region->kind != Kind::mapping || region->start != start + done ||
        region->memory->size > size - done) {
      refuse(CUDA_ERROR_INVALID_VALUE, "whole-mappings",
             range_text(start, size) + " are not exactly some mappings");
    }
    mappings.push_back(region);
  }
  return mappings;
}

void check_grant(const CUmemAccessDesc& grant, const std::vector<Region*>& mappings) {
  const int device = device_of(grant.location);
  require(grant.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE ||
              grant.flags == CU_MEM_ACCESS_FLAGS_PROT_READ ||
              grant.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
          "argument", "there are no such access flags");
  for (const Region* mapping : mappings) {
    if (device_at(device).settings.unreachable_peers.contains(mapping->memory->device)) {
      refuse(CUDA_ERROR_INVALID_DEVICE, "access", "the device cannot reach that peer");
    }
  }
}

// The new reference to the memory is the caller's to count.
CUmemGenericAllocationHandle hand_out(const std::shared_ptr<Memory>& memory) {
  ++memory->handle_references;
  driver().handles[memory->id] = memory;
  return memory->id;
}

void require_descriptor_type(CUmemAllocationHandleType type) {
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
    refuse(CUDA_ERROR_NOT_SUPPORTED, "not-modelled", "a shareable handle that is no descriptor");
  }
}

void require_few_peers(const Region& mapping, const CUmemAccessDesc* grants, size_t count) {
  std::map<int, int> flags = mapping.grants;
  for (size_t i = 0; i < count; ++i) {
    flags[grants[i].location.id] = grants[i].flags;
  }
  flags.erase(mapping.memory->device);
  std::erase_if(flags,
                [](const auto& entry) { return entry.second == CU_MEM_ACCESS_FLAGS_PROT_NONE; });
  if (flags.size() > most_peers) {
    fail(CUDA_ERROR_TOO_MANY_PEERS);
  }
}

}  // namespace

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags option) {
  return call(__func__, plain, [&] {
    device_of(pointee(properties));
    require(option == CU_MEM_ALLOC_GRANULARITY_MINIMUM ||
                option == CU_MEM_ALLOC_GRANULARITY_RECOMMENDED,
            "argument", "there is no such option");
    pointee(bytes) = granularity;
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  return call(__func__, memory_call, [&] {
    CUdeviceptr& result = pointee(address);
    require(flags == 0 && size > 0, "argument", "the flags must be 0, and the size must not");
    require((alignment & (alignment - 1)) == 0, "argument", "the alignment is not a power of two");
    require((size | hint) % ::sysconf(_SC_PAGESIZE) == 0, "granularity",
            "the size and the address must be multiples of the host's page");
    if (size > most_reserved_bytes - driver().reserved_bytes) {
      fail(CUDA_ERROR_OUT_OF_MEMORY);
    }
    result = take_device_addresses(size, std::max<uint64_t>(alignment, granularity));
    driver().reservations[result] = size;
    driver().reserved_bytes += size;
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  return call(__func__, memory_call | undoing, [&] {
    auto& reservations = driver().reservations;
    const auto found = reservations.find(address);
    require(found != reservations.end() && found->second == size, "reservation",
            "the address and size are not those of a reservation");
    require(!overlaps_region(address, size), "reservation", "it still has mappings");
    reservations.erase(found);
    driver().reserved_bytes -= size;
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  return call(__func__, memory_call, [&] {
    CUmemGenericAllocationHandle& result = pointee(handle);
    const int device = device_of(pointee(properties));
    require(flags == 0 && size > 0, "argument", "the flags must be 0, and the size must not");
    require(size % granularity == 0, "granularity", "the size is not a multiple of 2 MiB");
    if ((properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC) != 0 &&
        device_at(device).settings.attributes[CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED] ==
            0) {
      fail(CUDA_ERROR_NOT_SUPPORTED);  // PyTorch tries this first
    }
    auto memory = create_device_memory(device, size);
    memory->handle_types = properties->requestedHandleTypes;
    result = hand_out(memory);
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return call(__func__, memory_call | undoing, [&] {
    Memory& memory = *look_up(driver().handles, handle, CUDA_ERROR_INVALID_VALUE);
    drop_reference(memory);
    if (--memory.handle_references == 0) {
      driver().handles.erase(handle);
    }
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return call(__func__, plain, [&] {
    CUmemGenericAllocationHandle& result = pointee(handle);
    const Region* const region = region_at(reinterpret_cast<uint64_t>(address));
    if (region == nullptr || region->kind != Kind::mapping) {
      fail(CUDA_ERROR_INVALID_VALUE);  // how a client learns that memory is not mapped
    }
    ++region->memory->references;
    result = hand_out(region->memory);
  });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                CUmemGenericAllocationHandle handle) {
  return call(__func__, plain, [&] {
    const Memory& memory = *look_up(driver().handles, handle, CUDA_ERROR_INVALID_VALUE);
    pointee(properties) = {CU_MEM_ALLOCATION_TYPE_PINNED,
                           memory.handle_types,
                           {CU_MEM_LOCATION_TYPE_DEVICE, memory.device},
                           nullptr,
                           {}};
  });
}

CUresult cuMemExportToShareableHandle(void* shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return call(__func__, unsafe, [&] {
    int& result = pointee(static_cast<int*>(shareable));
    Memory& memory = *look_up(driver().handles, handle, CUDA_ERROR_INVALID_VALUE);
    require(flags == 0, "argument", "the flags must be 0");
    require((memory.handle_types & type) != 0, "export", "it was not created with that type");
    require_descriptor_type(type);
    const int descriptor = ::dup(share(memory).descriptor());
    if (descriptor < 0) {
      fail(CUDA_ERROR_OPERATING_SYSTEM);
    }
    result = descriptor;
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shareable,
                                        CUmemAllocationHandleType type) {
  return call(__func__, memory_call, [&] {
    CUmemGenericAllocationHandle& result = pointee(handle);
    require_descriptor_type(type);
    const auto memory = open_shared(static_cast<int>(reinterpret_cast<intptr_t>(shareable)));
    require(memory && (memory->handle_types & type) != 0, "handle",
            "the descriptor is not that of an exported handle");
    result = hand_out(memory);
  });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return call(__func__, mapping_change, [&] {
    const auto& memory = look_up(driver().handles, handle, CUDA_ERROR_INVALID_VALUE);
    require(flags == 0, "argument", "the flags must be 0");
    require((address | size) % granularity == 0, "granularity",
            "the address and the size must be multiples of 2 MiB");
    if (offset != 0 || size != memory->size) {
      refuse(CUDA_ERROR_NOT_SUPPORTED, "whole-handle", "a handle is mapped whole, from offset 0");
    }
    require(is_reserved(address, size), "reservation", "the range is not inside one reservation");
    require(!overlaps_region(address, size), "mapped-twice", "some of the range is already mapped");
    ++memory->references;
    add_region(Kind::mapping, address, memory);
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  return call(__func__, mapping_change | undoing, [&] {
    for (Region* mapping : whole_mappings(address, size)) {
      remove_region(*mapping);
    }
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* grants,
                        size_t count) {
  return call(__func__, mapping_change, [&] {
    require(grants != nullptr && count > 0, "argument", "there are no descriptors");
    const std::vector<Region*> mappings = whole_mappings(address, size);
    for (const Region* mapping : mappings) {
      require_few_peers(*mapping, grants, count);
    }
    for (size_t i = 0; i < count; ++i) {
      check_grant(grants[i], mappings);
    }
    for (Region* mapping : mappings) {
      for (size_t i = 0; i < count; ++i) {
        int& flags = mapping->grants[grants[i].location.id];
        if (grants[i].flags < flags && !mapping->users.done()) {
          report("in-use", "access is taken away from a mapping that queued work uses");
        }
        flags = grants[i].flags;
      }
    }
  });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location,
                        CUdeviceptr address) {
  return call(__func__, plain, [&] {
    const int device = device_of(pointee(location));
    const Region* const region = region_at(address);
    require(region != nullptr && region->kind == Kind::mapping, "bounds", "it is not mapped");
    const auto grant = region->grants.find(device);
    pointee(flags) = grant != region->grants.end() ? grant->second : CU_MEM_ACCESS_FLAGS_PROT_NONE;
  });
}

}  // namespace stand_in
