// The structures of DLPack 1.1, as far as Tenure uses them.
#pragma once

#include <cstdint>

namespace tenure::python::dlpack {

inline constexpr int major = 1;
inline constexpr int minor = 1;

inline constexpr int cpu = 1;
inline constexpr int cuda = 2;
inline constexpr int cuda_host = 3;
inline constexpr int cuda_managed = 13;

inline constexpr std::uint64_t read_only = 1;
inline constexpr std::uint64_t copied = 2;
inline constexpr std::uint64_t padded = 4;

inline constexpr std::int64_t no_stream = -1;

struct Tensor {
  void* data = nullptr;
  std::int32_t device_type = 0;
  std::int32_t device_id = 0;
  std::int32_t ndim = 0;
  std::uint8_t code = 0;
  std::uint8_t bits = 0;
  std::uint16_t lanes = 1;
  std::int64_t* shape = nullptr;
  std::int64_t* strides = nullptr;  // in elements
  std::uint64_t byte_offset = 0;
};

struct Legacy {
  static constexpr const char* name = "dltensor";
  static constexpr const char* used_name = "used_dltensor";

  Tensor tensor;
  void* context = nullptr;
  void (*deleter)(Legacy*) = nullptr;
};

struct Versioned {
  static constexpr const char* name = "dltensor_versioned";
  static constexpr const char* used_name = "used_dltensor_versioned";

  std::uint32_t major = dlpack::major;
  std::uint32_t minor = dlpack::minor;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  Tensor tensor;
};

static_assert(sizeof(Tensor) == 48 && sizeof(Legacy) == 64 && sizeof(Versioned) == 80);

}  // namespace tenure::python::dlpack
