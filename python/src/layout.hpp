// What the bytes of a view mean: an element type and a shape, always compact and row-major.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "gil.hpp"

namespace tenure::python {

struct DataType {
  const char* name;
  std::size_t size;
  std::uint8_t dlpack_code;
  const char* format;   // in the buffer protocol; null if it has none
  const char* typestr;  // in the CUDA array interface; likewise
};

// From a name, or a type of NumPy, CuPy or PyTorch. Throws `invalid_argument`.
const DataType& to_data_type(nb::handle type);

// Null for a type that Tenure has no name for.
const DataType* find_dlpack_type(std::uint8_t code, std::size_t bits);
const DataType* find_format(std::string_view format, std::size_t size);
const DataType* find_typestr(std::string_view typestr);

struct ArrayLayout {
  static constexpr std::size_t max_dimensions = 64;

  static ArrayLayout of_bytes(std::size_t size);

  // Throws `invalid_argument` if it overflows.
  std::size_t size() const;
  std::vector<std::int64_t> strides(std::size_t unit) const;

  const DataType* type = nullptr;
  std::vector<std::int64_t> shape;
};

ArrayLayout to_layout(nb::handle shape, nb::handle type);

nb::tuple to_tuple(const std::vector<std::int64_t>& numbers);

}  // namespace tenure::python
