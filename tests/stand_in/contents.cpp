#include "contents.hpp"

#include <algorithm>
#include <array>

namespace stand_in {
namespace {

// A device reaches host memory behind AddressSanitizer's back, and may rightly use a block that a
// pool has freed in stream order and poisoned. So this is neither instrumented nor, thanks to
// `volatile`, turned into a call that the sanitizer intercepts.
__attribute__((no_sanitize("address", "thread", "undefined"))) void copy_unseen(
    unsigned char* to, const unsigned char* from, uint64_t size) {
  struct [[gnu::packed, gnu::may_alias]] Word {
    volatile uint64_t value;
  };
  uint64_t done = 0;
  for (; done + sizeof(Word) <= size; done += sizeof(Word)) {
    reinterpret_cast<Word*>(to + done)->value = reinterpret_cast<const Word*>(from + done)->value;
  }
  for (; done < size; ++done) {
    *static_cast<volatile unsigned char*>(to + done) = from[done];
  }
}

constexpr uint64_t junk_period = 4093;  // a prime, so that neighbouring pages differ
using Pattern = std::array<unsigned char, 2 * junk_period>;

// Two periods, so that one can be read from any phase. No byte is zero.
constexpr Pattern junk = [] {
  Pattern pattern{};
  uint64_t state = 1;
  for (uint64_t i = 0; i < junk_period; ++i) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    pattern[i] = pattern[i + junk_period] = static_cast<unsigned char>(1 + (state >> 33) % 255);
  }
  return pattern;
}();

void repeat(unsigned char* to, const unsigned char* period, uint64_t size) {
  for (uint64_t done = 0; done < size; done += junk_period) {
    copy_unseen(to + done, period, std::min(junk_period, size - done));
  }
}

}  // namespace

Run read_host(uint64_t address, uint64_t size) {
  std::shared_ptr<unsigned char[]> bytes(new unsigned char[size]);
  copy_unseen(bytes.get(), reinterpret_cast<const unsigned char*>(address), size);
  return {.size = size, .bytes = std::move(bytes)};
}

void write_host(uint64_t address, const Run& run) {
  auto* const to = reinterpret_cast<unsigned char*>(address);
  if (run.bytes) {
    copy_unseen(to, run.bytes.get() + run.origin, run.size);
  } else if (run.fill) {
    std::array<unsigned char, junk_period> period;
    period.fill(*run.fill);
    repeat(to, period.data(), run.size);
  } else {
    repeat(to, &junk[run.origin % junk_period], run.size);
  }
}

Run part_of(Run run, uint64_t offset, uint64_t size) {
  run.origin += offset;
  run.size = size;
  return run;
}

std::vector<Run> Contents::read(uint64_t offset, uint64_t size) const {
  if (storage_) {
    return {read_host(reinterpret_cast<uint64_t>(storage_.get()) + offset, size)};
  }
  std::vector<Run> parts;
  for (auto it = std::prev(runs_.upper_bound(offset)); size > 0; ++it) {
    const uint64_t skipped = offset - it->first;
    const uint64_t taken = std::min(size, it->second.size - skipped);
    parts.push_back(part_of(it->second, skipped, taken));
    offset += taken;
    size -= taken;
  }
  return parts;
}

void Contents::write(uint64_t offset, const Run& run) {
  if (storage_) {
    write_host(reinterpret_cast<uint64_t>(storage_.get()) + offset, run);
    return;
  }
  split_at(offset);
  split_at(offset + run.size);
  runs_.erase(runs_.lower_bound(offset), runs_.lower_bound(offset + run.size));
  runs_.emplace(offset, run);
}

void Contents::move_to(std::shared_ptr<void> storage) {
  storage_ = std::move(storage);
  for (const auto& [offset, run] : runs_) {
    if (run.bytes || run.fill.value_or(0) != 0) {
      write(offset, run);
    }
  }
  runs_.clear();
}

void Contents::split_at(uint64_t offset) {
  auto& [start, run] = *std::prev(runs_.upper_bound(offset));
  const uint64_t head = offset - start;
  if (head > 0 && head < run.size) {
    runs_.emplace(offset, part_of(run, head, run.size - head));
    run.size = head;
  }
}

}  // namespace stand_in
