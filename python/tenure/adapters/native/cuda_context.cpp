#include "cuda_context.hpp"

#include <dlfcn.h>

#include <string>

#include "tenure/error.hpp"

namespace tenure::adapters {
namespace {

template <typename... Arguments>
class DriverFunction {
 public:
  explicit DriverFunction(const char* name) : name_(name) {
    void* const driver = ::dlopen("libcuda.so.1", RTLD_NOW);
    address_ = reinterpret_cast<decltype(address_)>(driver ? ::dlsym(driver, name) : nullptr);
    if (address_ == nullptr) {
      throw Error(ErrorCode::driver, std::string("the CUDA driver has no ") + name);
    }
  }

  int result_of(Arguments... arguments) const noexcept { return address_(arguments...); }

  void operator()(Arguments... arguments) const {
    if (const int result = result_of(arguments...); result != 0) {
      throw Error(ErrorCode::driver, name_ + (" gave CUDA error " + std::to_string(result)));
    }
  }

 private:
  const char* name_;
  int (*address_)(Arguments...) = nullptr;
};

struct DriverFunctions {
  DriverFunction<int*, int> get_device{"cuDeviceGet"};
  DriverFunction<void**, int> retain{"cuDevicePrimaryCtxRetain"};
  DriverFunction<void*> push{"cuCtxPushCurrent_v2"};
  DriverFunction<void**> pop{"cuCtxPopCurrent_v2"};
  DriverFunction<void*, int*> get_capture_status{"cuStreamIsCapturing"};
  DriverFunction<void*, unsigned long long*> get_id{"cuStreamGetId"};
};

const DriverFunctions& driver() {
  static const DriverFunctions functions;
  return functions;
}

class CurrentContext {
 public:
  explicit CurrentContext(void* context) { driver().push(context); }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;

  ~CurrentContext() {
    void* context = nullptr;
    driver().pop.result_of(&context);
  }
};

}  // namespace

CudaContext::CudaContext(int device) {
  int handle = 0;
  driver().get_device(&handle, device);
  driver().retain(&context_, handle);
}

bool CudaContext::is_capturing(void* stream) const {
  int status = 0;
  if (!is_default_stream(stream)) {
    const CurrentContext current(context_);
    driver().get_capture_status(stream, &status);
  }
  return status != 0;
}

std::optional<std::uint64_t> CudaContext::identify(void* stream) const {
  if (is_capturing(stream)) {  // asking for its id would end the capture
    return std::nullopt;
  }
  unsigned long long id = 0;
  const CurrentContext current(context_);
  driver().get_id(stream, &id);
  return id;
}

}  // namespace tenure::adapters
