#include "tenure/record.hpp"

#include "c_api/handle.hpp"
#include "tenure/record.h"

using namespace tenure;
using namespace tenure::c_api;

void tenure_record_sites(const char* (*site)(void* context), void* context) {
  guarded([&] { record_sites(site, context); });
}

size_t tenure_record_path(tenure_allocator* allocator, char* text, size_t capacity) {
  return result_or(std::size_t{0},
                   [&] { return copy_out(record_path(inner(allocator)), text, capacity); });
}

int tenure_record_finish(tenure_allocator* allocator) {
  return guarded([&] { record_finish(inner(allocator)); });
}

int tenure_record_mapped_files(tenure_allocator* allocator) {
  return guarded([&] { record_mapped_files(inner(allocator)); });
}
