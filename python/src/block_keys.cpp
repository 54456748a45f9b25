// Keys as Python has them, and `tenure.Namespace`.
#include <limits>

#include "bindings.hpp"
#include "blocks.hpp"

namespace tenure::python {
namespace {

void construct_namespace(Namespace* self, std::string_view model, nb::handle dtype,
                         std::string_view adapter, const IndexArgument& rank,
                         std::string_view engine) {
  const std::string type =
      nb::isinstance<nb::str>(dtype) ? nb::cast<std::string>(dtype) : to_data_type(dtype).name;
  const std::uint64_t number = to_whole_number(rank, "a rank");
  if (number > std::numeric_limits<std::uint32_t>::max()) {
    refuse_argument("a rank must be below 2**32, not " + std::to_string(number));
  }
  new (self) Namespace({model, type, adapter, static_cast<std::uint32_t>(number), engine});
}

}  // namespace

Key to_key(nb::handle key) {
  if (nb::isinstance<nb::bytes>(key) || PyByteArray_Check(key.ptr()) ||
      PyMemoryView_Check(key.ptr())) {
    const auto bytes =
        nb::borrow<nb::bytes>(result_of([&] { return PyBytes_FromObject(key.ptr()); }));
    return Key::from_bytes({static_cast<const std::byte*>(bytes.data()), bytes.size()});
  }
  if (nb::isinstance<nb::str>(key)) {
    Py_ssize_t size = 0;
    const char* const digits = PyUnicode_AsUTF8AndSize(key.ptr(), &size);
    if (digits == nullptr) {
      throw nb::python_error();
    }
    return Key::from_hex({digits, static_cast<std::size_t>(size)});
  }
  if (PyIndex_Check(key.ptr()) == 0) {
    throw nb::type_error(
        ("a key is an integer, bytes or a hexadecimal str, not a " + type_name_of(key)).c_str());
  }
  const nb::object number = result_of([&] { return PyNumber_Index(key.ptr()); });
  const std::uint64_t low = PyLong_AsUnsignedLongLongMask(number.ptr());
  int overflow = 0;
  PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (overflow == 0) {  // `hash` and int64 tensors give 64 bits with a sign
    return low;
  }
  std::uint64_t high = 0;
  if (!nb::try_cast(number >> nb::int_(64), high)) {
    refuse_argument("a key must be from -2**63 to 2**128 - 1");
  }
  return {low, high};
}

std::optional<Key> to_parent(nb::handle key) {
  return key.is_none() ? std::nullopt : std::optional(to_key(key));
}

std::vector<Key> to_keys(nb::handle keys) {
  const nb::tuple items = to_items(keys, "keys");
  std::vector<Key> converted;
  converted.reserve(items.size());
  for (const nb::handle key : items) {
    converted.push_back(to_key(key));
  }
  return converted;
}

nb::int_ to_integer(Key key) {
  return nb::int_((nb::int_(key.high) << nb::int_(64)) | nb::int_(key.low));
}

void bind_keys(nb::module_& module) {
  module.def(
      "block_key", [](const KeyArgument& key) { return to_integer(to_key(key)); }, "key"_a,
      "The 128 bits under which the key is stored, as events show it. They are the same key.");
  using Self = const Namespace&;
  nb::class_<Namespace>(module, "Namespace", "Whatever besides the key decides a block's bytes.")
      .def("__init__", construct_namespace, "model"_a = "", nb::kw_only(), "dtype"_a = "",
           "adapter"_a = "", "rank"_a = 0, "engine"_a = "")
      .def(
          "__eq__",
          [](Self self, nb::handle other) {
            return nb::isinstance<Namespace>(other) && self == nb::cast<Self>(other);
          },
          "other"_a.none())
      .def("__hash__", [](Self self) { return self.digest().low; })
      .def("__getstate__",
           [](Self self) { return std::pair(self.digest().low, self.digest().high); })
      .def("__setstate__",
           [](Namespace* self, const std::pair<std::uint64_t, std::uint64_t>& digest) {
             new (self) Namespace(Namespace::from_digest({digest.first, digest.second}));
           })
      .def("__repr__",
           [](Self self) { return "<tenure.Namespace " + to_string(self.digest()) + ">"; });
}

}  // namespace tenure::python
