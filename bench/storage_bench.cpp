// One round of copies through `tenure::copy`, printed as lines of "name<tab>bytes per second".
// storage.py runs it in turn with fio.
//
//   tenure_storage_bench host                    copies in memory, and memcpy beside them
//   tenure_storage_bench read|write FILE SIZE    one pass over an existing file, SIZE at a time
#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "tenure/file.hpp"
#include "tenure/tenure.hpp"

namespace {

using namespace tenure;

template <typename Action>
double bytes_per_second(std::size_t bytes, Action action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return static_cast<double>(bytes) / time.count();
}

// Random, as fio's are, since some disks are quicker with bytes that compress.
Storage random_bytes(std::size_t size) {
  Storage storage = host_source({.huge_pages = true})->allocate(size);
  std::generate_n(static_cast<std::uint64_t*>(storage.host_pointer()), size / 8, std::mt19937_64());
  return storage;
}

void measure_host(std::size_t size) {
  const Storage from = random_bytes(size);
  const Storage to = random_bytes(size);
  void* target = to.host_pointer();
  const void* source = from.host_pointer();
  void* (*volatile plain_copy)(void*, const void*, std::size_t) = std::memcpy;  // never elided
  const std::size_t count = std::max<std::size_t>(1, 32 * MiB / size);
  const auto speed_of = [&](auto copy_once) {
    return bytes_per_second(count * size, [&] {
      for (std::size_t i = 0; i < count; ++i) {
        copy_once();
      }
    });
  };
  double ours = 0;
  double theirs = 0;
  for (int turn = 0; turn < 8; ++turn) {
    ours = std::max(ours, speed_of([&] { copy(to, from); }));
    theirs = std::max(theirs, speed_of([&] { plain_copy(target, source, size); }));
  }
  std::cout << "tenure:" << size << '\t' << ours << "\nmemcpy:" << size << '\t' << theirs << '\n';
}

void measure_disk(bool write, const std::string& path, std::size_t size) {
  const Storage disk = open_disk(path);
  for (const std::string& note : disk.notes()) {
    std::cerr << "note: " << note << '\n';
  }
  // In huge pages, as storage.py arranges for fio.
  const View memory = random_bytes(std::max(size, 2 * MiB)).view(0, size);
  const double speed = bytes_per_second(disk.size(), [&] {
    for (std::size_t offset = 0; offset < disk.size(); offset += size) {
      const View part = disk.view(offset, size);
      write ? copy(part, memory) : copy(memory, part);
    }
  });
  std::cout << "tenure\t" << speed << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 1 && words[0] == "host") {
    for (const std::size_t size : {64 * KiB, MiB, 64 * MiB}) {
      measure_host(size);
    }
  } else if (words.size() == 3 && (words[0] == "read" || words[0] == "write")) {
    measure_disk(words[0] == "write", words[1], std::max(parse_size(words[2]), KiB));
  } else {
    std::cerr << "usage: tenure_storage_bench host | read FILE SIZE | write FILE SIZE\n";
    return 2;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
