// The arguments that come in several Python forms. Each type takes any object and names the forms
// in signatures; its conversion says what is wrong with one. All need the interpreter's lock.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "gil.hpp"
#include "tenure/error.hpp"
#include "tenure/stream.hpp"

namespace tenure::python {

using namespace nb::literals;

inline bool is_anything(PyObject* /*object*/) noexcept {
  return true;
}

// NOLINTBEGIN(bugprone-macro-parentheses): it is the name of a class
#define TENURE_ARGUMENT(Type, hint)                        \
  class Type : public nb::object {                         \
    NB_OBJECT_DEFAULT(Type, nb::object, hint, is_anything) \
  }
// NOLINTEND(bugprone-macro-parentheses)

TENURE_ARGUMENT(IndexArgument, "typing.SupportsIndex");
TENURE_ARGUMENT(SizeArgument, "tenure._types.Size");
TENURE_ARGUMENT(StreamArgument, "tenure._types.Stream");
TENURE_ARGUMENT(ShapeArgument, "tenure._types.Shape");
TENURE_ARGUMENT(PathArgument, "tenure._types.Path");
TENURE_ARGUMENT(KeyArgument, "tenure._types.Key");
TENURE_ARGUMENT(KeysArgument, "tenure._types.Keys");
TENURE_ARGUMENT(IndicesArgument, "collections.abc.Iterable[typing.SupportsIndex]");
TENURE_ARGUMENT(TensorsArgument, "collections.abc.Iterable[object]");
TENURE_ARGUMENT(SourceArgument, "str | tenure._core.Source");
TENURE_ARGUMENT(AllocatorArgument, "str | tenure._core.Allocator");

#undef TENURE_ARGUMENT

// A framework may destroy a stream with the object that stands for it, so that is kept too.
struct OwnedStream {
  Stream stream;
  Kept owner;
};

std::size_t to_size(nb::handle size);
std::size_t to_limit(nb::handle size);  // None is no limit
std::optional<std::size_t> to_optional_size(nb::handle size);
std::chrono::milliseconds to_timeout(double seconds);
OwnedStream to_stream(nb::handle stream);
std::string to_path(nb::handle path);

// Throws `invalid_argument` unless it is from 0 to 2^64 - 1.
std::uint64_t to_whole_number(nb::handle number, const char* role);

// The items of an iterable, an array or a tensor. Text and bytes are refused, though they iterate.
nb::tuple to_items(nb::handle list, const char* kind);

std::string type_name_of(nb::handle object);

// The library's text may quote a path, which need not be UTF-8.
nb::str to_text(std::string_view text);

[[noreturn]] void refuse_argument(const std::string& reason);

}  // namespace tenure::python
