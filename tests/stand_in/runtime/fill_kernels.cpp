#include "fill_kernels.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <string_view>

namespace stand_in::runtime {
namespace {

struct FillKernels {
  std::mutex mutex;
  std::map<const void*, size_t> element_sizes;
};

FillKernels& fill_kernels() {
  static auto& kernels = *new FillKernels;  // static destructors launch kernels
  return kernels;
}

}  // namespace

void note_kernel(const void* function, const char* name) {
  // These two take the count of elements, the functor and the address. Others take strides.
  const std::string_view mangled = name;
  if (!mangled.starts_with("_ZN2at6native29vectorized_elementwise_kernel") &&
      !mangled.starts_with("_ZN2at6native27unrolled_elementwise_kernel")) {
    return;
  }
  constexpr std::string_view functor = "11FillFunctorI";
  const size_t found = mangled.find(functor);
  if (found == std::string_view::npos) {
    return;
  }
  constexpr std::pair<std::string_view, size_t> types[] = {
      {"a", 1}, {"b", 1}, {"h", 1}, {"s", 2}, {"N3c104Half", 2}, {"N3c108BFloat16", 2},
      {"i", 4}, {"f", 4}, {"l", 8}, {"d", 8}};
  for (const auto& [type, size] : types) {
    if (mangled.substr(found + functor.size()).starts_with(type)) {
      const std::lock_guard lock(fill_kernels().mutex);
      fill_kernels().element_sizes[function] = size;
    }
  }
}

std::optional<Fill> fill_of(const void* function, void** arguments) {
  const std::lock_guard lock(fill_kernels().mutex);
  const auto found = fill_kernels().element_sizes.find(function);
  if (found == fill_kernels().element_sizes.end()) {
    return std::nullopt;
  }
  const size_t size = found->second;
  const auto* const value = static_cast<unsigned char*>(arguments[1]);
  if (!std::equal(value + 1, value + size, value)) {
    return std::nullopt;
  }
  return Fill{.address = *static_cast<void**>(arguments[2]),
              .byte = *value,
              .size = size * *static_cast<int*>(arguments[0])};
}

}  // namespace stand_in::runtime
