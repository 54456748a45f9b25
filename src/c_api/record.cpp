#include "tenure/record.hpp"

#include "c_api/handle.hpp"
#include "tenure/record.h"

void tenure_record_sites(const char* (*site)(void* context), void* context) {
  tenure::c_api::guarded([&] { tenure::record_sites(site, context); });
}

size_t tenure_record_path(tenure_allocator* allocator, char* text, size_t capacity) {
  std::size_t length = 0;
  tenure::c_api::guarded([&] {
    const std::string path = tenure::record_path(tenure::c_api::inner(allocator));
    if (capacity != 0) {
      text[path.copy(tenure::c_api::required(text, "the text"), capacity - 1)] = '\0';
    }
    length = path.size();
  });
  return length;
}

int tenure_record_finish(tenure_allocator* allocator) {
  return tenure::c_api::guarded([&] { tenure::record_finish(tenure::c_api::inner(allocator)); });
}
