// Keys as Python has them, and `tenure.Namespace`.
#include <array>
#include <cstring>
#include <limits>

#include "bindings.hpp"
#include "blocks.hpp"

namespace tenure::python {
namespace {

Key key_from_bytes(const nb::bytes& bytes) {
  std::array<std::uint64_t, 2> words{};
  if (bytes.size() > sizeof words) {
    refuse_argument("a key has at most 16 bytes, not " + std::to_string(bytes.size()) +
                    "; take the first 16 of a longer digest");
  }
  std::memcpy(words.data(), bytes.c_str(), bytes.size());
  return {words[0], words[1]};
}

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
  if (nb::isinstance<nb::bytes>(key)) {
    return key_from_bytes(nb::borrow<nb::bytes>(key));
  }
  if (PyIndex_Check(key.ptr()) == 0) {
    throw nb::type_error(("a key is an integer or bytes, not a " + type_name_of(key)).c_str());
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
  if (nb::isinstance<nb::bytes>(keys) || PyLong_Check(keys.ptr())) {
    throw nb::type_error("this takes a list of keys, not one key");
  }
  // A tensor would give its items one by one, each as a tensor.
  const nb::object items =
      has_attribute(keys, "tolist") ? call_back(attribute_of(keys, "tolist")) : nb::borrow(keys);
  std::vector<Key> converted;
  for (const nb::handle key : result_of([&] { return PySequence_Tuple(items.ptr()); })) {
    converted.push_back(to_key(key));
  }
  return converted;
}

void bind_namespace(nb::module_& module) {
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
      .def("__repr__",
           [](Self self) { return "<tenure.Namespace " + to_string(self.digest()) + ">"; });
}

}  // namespace tenure::python
