#include "arguments.hpp"

#include <algorithm>

#include "tenure/size.hpp"

namespace tenure::python {

void refuse_argument(const std::string& reason) {
  throw Error(ErrorCode::invalid_argument, reason);
}

std::string type_name_of(nb::handle object) {
  return Py_TYPE(object.ptr())->tp_name;
}

nb::str to_text(std::string_view text) {
  PyObject* const decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace");
  if (decoded == nullptr) {
    throw nb::python_error();
  }
  return nb::steal<nb::str>(decoded);
}

std::uint64_t to_whole_number(nb::handle number, const char* role) {
  if (PyIndex_Check(number.ptr()) == 0) {
    throw nb::type_error((std::string(role) + " cannot be a " + type_name_of(number)).c_str());
  }
  const nb::object index = result_of([&] { return PyNumber_Index(number.ptr()); });
  const std::uint64_t value = PyLong_AsUnsignedLongLong(index.ptr());
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    refuse_argument(std::string(role) + " must be from 0 to 2**64 - 1, not " +
                    nb::str(index).c_str());
  }
  return value;
}

nb::tuple to_items(nb::handle list, const char* kind) {
  PyObject* const given = list.ptr();
  if (PyUnicode_Check(given) || PyBytes_Check(given) || PyByteArray_Check(given) ||
      PyLong_Check(given)) {
    throw nb::type_error(
        (std::string("this takes a list of ") + kind + ", not one " + type_name_of(list)).c_str());
  }
  // A tensor would give its items one by one, each as a tensor.
  const bool is_array =
      !PyList_Check(given) && !PyTuple_Check(given) && has_attribute(list, "tolist");
  const nb::object items = is_array ? call_back(attribute_of(list, "tolist")) : nb::borrow(list);
  return nb::borrow<nb::tuple>(result_of([&] { return PySequence_Tuple(items.ptr()); }));
}

std::size_t to_size(nb::handle size) {
  return nb::isinstance<nb::str>(size) ? parse_size(nb::cast<std::string>(size))
                                       : to_whole_number(size, "a size");
}

std::size_t to_limit(nb::handle size) {
  return size.is_none() ? unlimited : to_size(size);
}

std::optional<std::size_t> to_optional_size(nb::handle size) {
  return size.is_none() ? std::nullopt : std::optional(to_size(size));
}

std::chrono::milliseconds to_timeout(double seconds) {
  if (!(seconds >= 0)) {
    refuse_argument("a timeout is a number of seconds, and not negative");
  }
  constexpr double longest = 1e9;  // infinity would overflow a clock
  return std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(std::min(seconds, longest)));
}

OwnedStream to_stream(nb::handle stream) {
  if (PyIndex_Check(stream.ptr()) != 0) {
    return {{to_whole_number(stream, "a stream")}, nullptr};
  }
  nb::object handle;
  if (has_attribute(stream, "__cuda_stream__")) {
    handle = call_back(attribute_of(stream, "__cuda_stream__"))[1];
  } else if (has_attribute(stream, "cuda_stream")) {  // PyTorch
    handle = attribute_of(stream, "cuda_stream");
  } else if (has_attribute(stream, "ptr")) {  // CuPy
    handle = attribute_of(stream, "ptr");
  } else {
    handle = nb::borrow(stream);
  }
  return {{to_whole_number(handle, "a stream")}, keep(stream)};
}

std::string to_path(nb::handle path) {
  PyObject* encoded = nullptr;
  if (outlasting_exit(
          [&] { return PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&encoded)); }) == 0) {
    throw nb::python_error();
  }
  auto bytes = nb::steal<nb::bytes>(encoded);
  if (bytes.c_str()[0] == '~') {
    const nb::object expand = nb::module_::import_("os.path").attr("expanduser");
    bytes = nb::cast<nb::bytes>(call_back(expand, nb::make_tuple(bytes)));
  }
  return bytes.c_str();
}

}  // namespace tenure::python
