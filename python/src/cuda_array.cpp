// Version 3 of `__cuda_array_interface__`.
#include <dlfcn.h>

#include <algorithm>
#include <charconv>
#include <string>

#include "exchange.hpp"
#include "tenure/cuda.hpp"

namespace tenure::python {
namespace {

// The interface does not name the device, so the driver is asked.
Place place_of_pointer(Address address) {
  constexpr int memory_type = 2, is_managed = 8, device_ordinal = 9, on_host = 1;
  cuda_devices();  // loads and starts the driver, or says why it cannot
  static void* const driver = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto get =
      reinterpret_cast<int (*)(void*, int, Address)>(::dlsym(driver, "cuPointerGetAttribute"));
  const auto attribute = [&](int which) {
    int value = 0;
    if (get == nullptr || get(&value, which, address) != 0) {
      refuse_argument("cannot borrow the tensor: CUDA does not know its address");
    }
    return value;
  };
  const Kind kind = attribute(is_managed) != 0          ? Kind::unified
                    : attribute(memory_type) == on_host ? Kind::pinned
                                                        : Kind::cuda;
  return {kind, attribute(device_ordinal)};
}

std::size_t element_size_of(const std::string& typestr) {
  std::size_t size = 0;
  if (typestr.size() > 2 && typestr[1] != 'O') {
    std::from_chars(typestr.data() + 2, typestr.data() + typestr.size(), size);
  }
  if (size == 0) {
    refuse_argument("cannot borrow the tensor: its typestr is '" + typestr + "'");
  }
  return typestr[1] == 'U' ? 4 * size : size;
}

std::vector<std::int64_t> to_numbers(nb::handle sequence) {
  std::vector<std::int64_t> numbers;
  for (const nb::handle number : sequence) {
    numbers.push_back(nb::cast<std::int64_t>(number));
  }
  return numbers;
}

}  // namespace

// Consumers probe for it with hasattr, so memory that cannot offer it has no such attribute.
nb::dict export_cuda_array(ViewObject& view) {
  const DataType& type = *view.layout().type;
  if (!view.place().device_accessible()) {
    throw nb::attribute_error(("no CUDA device can address " + to_string(view.place())).c_str());
  }
  if (type.typestr == nullptr) {
    throw nb::attribute_error(
        ("the CUDA array interface has no " + std::string(type.name) + "; use DLPack").c_str());
  }
  const Access access = view.access();
  view.pin_for_device();
  nb::dict interface;
  interface["version"] = 3;
  interface["shape"] = to_tuple(view.layout().shape);
  interface["strides"] = nb::none();
  interface["typestr"] = type.typestr;
  interface["data"] =
      nb::make_tuple(view.size() != 0 ? access.bytes.address() : 0, access.memory->read_only);
  interface["stream"] = std::max(access.stream, legacy_stream).handle;
  return interface;
}

Foreign import_cuda_array(nb::handle tensor, std::optional<Place> place) {
  const nb::object interface = attribute_of(tensor, "__cuda_array_interface__");
  const nb::object optional = interface.attr("get");
  if (!optional("mask").is_none()) {
    refuse_argument("cannot borrow the tensor: it has a mask");
  }
  const auto typestr = nb::cast<std::string>(interface["typestr"]);
  const Address address = to_whole_number(interface["data"][0], "an address");
  Foreign foreign;
  foreign.tensor.data = reinterpret_cast<void*>(address);
  foreign.tensor.place = address != 0 ? unlocked([&] { return place_of_pointer(address); })
                                      : place.value_or(Place{Kind::cuda});
  foreign.tensor.element_size = element_size_of(typestr);
  foreign.tensor.shape = to_numbers(interface["shape"]);
  foreign.tensor.owner = keep(tensor);
  foreign.type = find_typestr(typestr);
  foreign.read_only = static_cast<bool>(nb::bool_(interface["data"][1]));
  if (const nb::object strides = optional("strides"); !strides.is_none()) {
    foreign.set_byte_strides(to_numbers(strides));
  }
  return foreign;
}

}  // namespace tenure::python
