// Two holes of 40 MiB serve one block of 80 MiB, and the pool does not grow.
#include <cstring>
#include <iostream>

#include <tenure/tenure.hpp>

int main() {
  using tenure::Buffer;
  using tenure::MiB;

  tenure::Pool pool(tenure::shm_source());
  Buffer a(pool, 40 * MiB);
  const Buffer b(pool, 40 * MiB);
  Buffer c(pool, 40 * MiB);
  const Buffer d(pool, 40 * MiB);
  a = {};
  c = {};

  const Buffer large(pool, 80 * MiB);
  std::memset(large.pointer(), 1, large.size());
  std::cout << pool << '\n';
  return pool.stats().reserved_bytes == 160 * MiB ? 0 : 1;
}
