// What one process can show of sharing. PyTorch's own allocator checks the rest, in two.
#include <unistd.h>

#include "client.hpp"

namespace stand_in {
namespace {

constexpr int as_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

void* as_pointer(intptr_t value) {
  return reinterpret_cast<void*>(value);
}

using Sharing = Client;

TEST_F(Sharing, ADescriptorKeepsTheBytesOfAReleasedHandle) {
  CUmemAllocationProp properties = on_device(0);
  properties.requestedHandleTypes = as_descriptor;
  CUmemGenericAllocationHandle handle = 0;
  ok(cuMemCreate(&handle, page, &properties, 0));
  const CUdeviceptr address = reserve(page);
  ok(cuMemMap(address, page, 0, handle, 0));
  ok(grant(address, page));
  ok(cuMemsetD8Async(address, 7, 1, a));
  ok(cuStreamSynchronize(a));
  ok(cuMemsetD8Async(address + 1, 8, 1, a));
  int descriptor = -1;
  ok(cuMemExportToShareableHandle(&descriptor, handle, as_descriptor, 0));
  ok(cuStreamSynchronize(a));
  ok(cuMemUnmap(address, page));
  ok(cuMemRelease(handle));

  ok(cuMemImportFromShareableHandle(&handle, as_pointer(descriptor), as_descriptor));
  ::close(descriptor);
  ok(grant(map(address, handle), page));
  EXPECT_EQ(byte_at(address, a), 7);
  EXPECT_EQ(byte_at(address + 1, a), 8);
  breaks("export", cuMemExportToShareableHandle(&descriptor, handle, as_descriptor, 0));
  ok(cuMemRelease(handle));
  breaks("handle", cuMemImportFromShareableHandle(&handle, as_pointer(descriptor), as_descriptor));
}

TEST_F(Sharing, EachRetainNeedsARelease) {
  const CUmemGenericAllocationHandle handle = create();
  const CUdeviceptr address = map(reserve(3 * page) + page, handle);
  CUmemGenericAllocationHandle retained = 0;
  ok(cuMemRetainAllocationHandle(&retained, as_pointer(address + 5)));
  EXPECT_EQ(retained, handle);
  ok(cuMemRelease(retained));
  EXPECT_EQ(stand_in_live(STAND_IN_HANDLES), 1U);
  returns(cuMemRetainAllocationHandle(&retained, as_pointer(allocate())), CUDA_ERROR_INVALID_VALUE);

  CUdeviceptr base = 0;
  size_t size = 0;
  ok(cuMemGetAddressRange_v2(&base, &size, address + 5));
  EXPECT_EQ(std::pair(base, size), std::pair(address, page));
  returns(cuMemGetAddressRange_v2(&base, &size, address - 1), CUDA_ERROR_NOT_FOUND);
}

TEST_F(Sharing, OnlyWhatWasMadeForItCanBeExported) {
  int descriptor = -1;
  breaks("export", cuMemExportToShareableHandle(&descriptor, create(), as_descriptor, 0));
  CUipcMemHandle memory{};
  breaks("export", cuIpcGetMemHandle(&memory, map(reserve(page), create())));
  breaks("export", cuIpcGetMemHandle(&memory, allocate() + 1));
  CUipcEventHandle event{};
  breaks("export", cuIpcGetEventHandle(&event, event_on(a)), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Sharing, AHandleIsForOtherProcesses) {
  CUipcMemHandle handle{};
  CUdeviceptr opened = 0;
  returns(cuIpcOpenMemHandle_v2(&opened, handle, 1), CUDA_ERROR_INVALID_VALUE);
  const CUdeviceptr address = allocate();
  ok(cuIpcGetMemHandle(&handle, address));
  breaks("export", cuIpcOpenMemHandle_v2(&opened, handle, 1), CUDA_ERROR_INVALID_CONTEXT);
  breaks("free", cuIpcCloseMemHandle(address));
}

}  // namespace
}  // namespace stand_in
