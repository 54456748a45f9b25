#include "layout.hpp"

#include <array>
#include <bit>
#include <limits>
#include <string>

#include "arguments.hpp"

namespace tenure::python {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr auto data_types = std::to_array<DataType>({
    {"uint8", 1, 1, "B", "|u1"},
    {"uint16", 2, 1, "H", "<u2"},
    {"uint32", 4, 1, "I", "<u4"},
    {"uint64", 8, 1, "L", "<u8"},
    {"int8", 1, 0, "b", "|i1"},
    {"int16", 2, 0, "h", "<i2"},
    {"int32", 4, 0, "i", "<i4"},
    {"int64", 8, 0, "l", "<i8"},
    {"float16", 2, 2, "e", "<f2"},
    {"float32", 4, 2, "f", "<f4"},
    {"float64", 8, 2, "d", "<f8"},
    {"complex64", 8, 5, "Zf", "<c8"},
    {"complex128", 16, 5, "Zd", "<c16"},
    {"bool", 1, 6, "?", "|b1"},
    {"bfloat16", 2, 4, nullptr, nullptr},
    {"float8_e4m3fn", 1, 10, nullptr, nullptr},
    {"float8_e5m2", 1, 12, nullptr, nullptr},
});

template <typename Matches>
const DataType* find_type(Matches matches) {
  for (const DataType& type : data_types) {
    if (matches(type)) {
      return &type;
    }
  }
  return nullptr;
}

std::int64_t to_extent(nb::handle number) {
  const std::uint64_t extent = to_whole_number(number, "an extent");
  if (extent > std::numeric_limits<std::int64_t>::max()) {
    refuse_argument("the extent " + std::to_string(extent) + " is too large");
  }
  return static_cast<std::int64_t>(extent);
}

}  // namespace

const DataType& to_data_type(nb::handle type) {
  std::string name =
      nb::cast<std::string>(type.is_type() ? attribute_of(type, "__name__")
                                           : result_of([&] { return PyObject_Str(type.ptr()); }));
  if (name.starts_with("torch.")) {
    name.erase(0, name.find('.') + 1);
  }
  if (type.is_type()) {  // Python's own, as NumPy and PyTorch read them
    name += name == "int" || name == "float" ? "64" : name == "complex" ? "128" : "";
  }
  if (const DataType* found = find_type([&](const DataType& row) { return name == row.name; })) {
    return *found;
  }
  std::string names;
  for (const DataType& row : data_types) {
    names += (names.empty() ? "" : ", ") + std::string(row.name);
  }
  refuse_argument("unknown dtype '" + name + "'; there are " + names);
}

const DataType* find_dlpack_type(std::uint8_t code, std::size_t bits) {
  return find_type(
      [&](const DataType& row) { return row.dlpack_code == code && row.size * 8 == bits; });
}

const DataType* find_format(std::string_view format, std::size_t size) {
  if (format.starts_with('@') || format.starts_with('=') || format.starts_with('<')) {
    format.remove_prefix(1);
  }
  format = format == "q" ? "l" : format == "Q" ? "L" : format;
  return find_type([&](const DataType& row) {
    return row.format != nullptr && format == row.format && size == row.size;
  });
}

const DataType* find_typestr(std::string_view typestr) {
  return find_type(
      [&](const DataType& row) { return row.typestr != nullptr && typestr == row.typestr; });
}

ArrayLayout ArrayLayout::of_bytes(std::size_t size) {
  return {data_types.data(), {static_cast<std::int64_t>(size)}};
}

// Empty dimensions are left out of the check, so that no stride overflows either.
std::size_t ArrayLayout::size() const {
  auto bytes = static_cast<std::int64_t>(type->size);
  bool empty = false;
  for (const std::int64_t extent : shape) {
    empty = empty || extent == 0;
    if (extent != 0 && __builtin_mul_overflow(bytes, extent, &bytes)) {
      refuse_argument("the size of that shape overflows");
    }
  }
  return empty ? 0 : bytes;
}

std::vector<std::int64_t> ArrayLayout::strides(std::size_t unit) const {
  std::vector<std::int64_t> result(shape.size());
  for (std::size_t i = shape.size(); i-- > 0;) {
    result[i] = static_cast<std::int64_t>(unit);
    unit *= shape[i] != 0 ? shape[i] : 1;
  }
  return result;
}

ArrayLayout to_layout(nb::handle shape, nb::handle type) {
  ArrayLayout layout{&to_data_type(type), {}};
  if (PySequence_Check(shape.ptr()) == 0) {
    layout.shape.push_back(to_extent(shape));
    return layout;
  }
  for (const nb::handle extent : shape) {
    if (layout.shape.size() == ArrayLayout::max_dimensions) {
      refuse_argument("a shape has at most " + std::to_string(ArrayLayout::max_dimensions) +
                      " extents");
    }
    layout.shape.push_back(to_extent(extent));
  }
  return layout;
}

nb::tuple to_tuple(const std::vector<std::int64_t>& numbers) {
  nb::list list;
  for (const std::int64_t number : numbers) {
    list.append(number);
  }
  return nb::tuple(list);
}

}  // namespace tenure::python
