// Finding a driver function by its base name. The stand-in has one version of each, and gives that
// one whichever version is asked for. It has none for per-thread default streams.
#include <dlfcn.h>

#include "call.hpp"

namespace stand_in {
namespace {

void* find_export(const std::string& name) {
  void* const self = ::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void* found = nullptr;
  for (const char* suffix : {"_v3", "_v2", ""}) {
    found = found != nullptr ? found : ::dlsym(self, (name + suffix).c_str());
  }
  ::dlclose(self);
  return found;
}

}  // namespace

CUresult cuGetProcAddress_v2(const char* name, void** function, int, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  // Outside the lock, since a library's constructor calls the driver under the loader's lock.
  const bool per_thread = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0;
  void* const found = name != nullptr && !per_thread ? find_export(name) : nullptr;
  return call(__func__, before_init, [&] {
    require(name != nullptr, "argument", "the name is null");
    pointee(function) = found;
    if (status != nullptr) {
      *status =
          found != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    }
  });
}

}  // namespace stand_in
