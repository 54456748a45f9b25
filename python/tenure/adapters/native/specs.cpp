// Reads and rewrites specs for _specs.py, with the library's own grammar. Thread-safe.
//
// A function gives its text, or else returns 1 and gives the reason. Either lasts until the
// thread's next call.
#include <dlfcn.h>

#include <algorithm>
#include <exception>
#include <string>

#include "export.hpp"
#include "tenure/spec.hpp"
#include "tenure/tenure.h"

namespace tenure::adapters {
namespace {

template <typename Action>
int answer(const char** result, Action action) {
  thread_local std::string text;
  int status = 0;
  try {
    text = action();
  } catch (const std::exception& error) {
    text = error.what();
    status = 1;
  }
  *result = text.c_str();
  return status;
}

bool names_source(const Spec& spec) {
  return source_of(spec).column != 0;  // the default source was not parsed
}

Spec& innermost(Spec& spec) {
  return spec.arguments.empty() ? spec : innermost(spec.arguments.front());
}

void put_on(Spec& spec, const Spec& source) {
  if (!names_source(spec)) {
    innermost(spec).arguments.push_back(source);
    return;
  }
  Spec& own = innermost(spec);
  own.name = own.name == "cpu" ? "host" : own.name == "gpu" ? "cuda" : own.name;
  own.index = own.index ? own.index : source.index;
  for (const Spec::Option& option : source.options) {
    const auto same_key = [&](const Spec::Option& other) { return other.key == option.key; };
    if (own.name == source.name && std::none_of(own.options.begin(), own.options.end(), same_key)) {
      own.options.push_back(option);
    }
  }
}

}  // namespace

TENURE_ADAPTERS_API int tenure_adapters_source_of(const char* text, const char** result) {
  return answer(result, [&] {
    const Spec spec = Spec::parse(text);
    const Spec source = source_of(spec);
    return names_source(spec) ? to_string(Spec{.name = source.name, .index = source.index}) : "";
  });
}

TENURE_ADAPTERS_API int tenure_adapters_bind(const char* text, const char* source,
                                             const char* record, const char** result) {
  return answer(result, [&] {
    Spec spec = Spec::parse(text);
    put_on(spec, Spec::parse(source));
    if (*record != '\0') {
      spec.set("record", record);
    }
    return to_string(spec);
  });
}

TENURE_ADAPTERS_API const char* tenure_adapters_library() {
  Dl_info info{};
  return ::dladdr(reinterpret_cast<void*>(&tenure_open), &info) != 0 ? info.dli_fname : "";
}

}  // namespace tenure::adapters
