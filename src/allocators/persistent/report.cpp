// What a persistent pool says about itself.
#include <ostream>
#include <sstream>

#include "allocators/persistent/state.hpp"
#include "base/invariant.hpp"
#include "core/named_stats.hpp"

namespace tenure {
namespace persistent {
namespace {

Stats common_stats(const PersistentReport& report, const Source& source) {
  return {.live_bytes = report.usage.live_bytes,
          .reserved_bytes = report.usage.reserved_bytes,
          .peak_live_bytes = report.peak_live_bytes,
          .peak_reserved_bytes = report.peak_reserved_bytes,
          .driver_calls = source.driver_calls()};
}

// Adds the slice to the totals of its class and of the pool.
void count_slice(const Slot& slot, SliceCount& count, PersistentReport& report) {
  const std::size_t padded = slot.size_class->padded;
  ++count.total;
  ++report.slices;
  if (slot.address == 0) {
    invariant(slot.storage.size() == 0, "an unmapped slice has no memory");
    ++report.unmapped_slices;
    report.usage.reserved_bytes += padded;
  } else {
    invariant(within(slot.address - slot.storage.address(), padded, slot.storage.size()),
              "a slice lies in its storage");
    report.usage.reserved_bytes += slot.storage.size();
  }
  if (slot.references != 0) {
    ++count.used;
    ++report.usage.live_slices;
    report.usage.live_bytes += slot.size;
    report.usage.padding_bytes += padded - slot.size;
  }
  slot.marks.check(slot.references != 0 ? slot.size : 0);
}

std::size_t count_free(const SizeClass& size_class, bool in_capture) {
  std::size_t count = 0;
  const SlotList& list = in_capture ? size_class.free_in_capture : size_class.free;
  for (const Slot* slot = list.front(); slot != nullptr; slot = slot->next) {
    invariant(++count <= size_class.total, "a free list ends");
    invariant(slot->references == 0 && slot->token == 0 && slot->size_class == &size_class &&
                  slot->touched == in_capture,
              "a free list holds the free slices of its size");
  }
  return count;
}

}  // namespace

std::string State::name() const {
  return "persistent(" + source_->name() + ")";
}

PersistentReport State::report() const {
  const std::lock_guard guard(lock_);
  return report_;
}

std::vector<SliceCount> State::sizes() const {
  std::vector<SliceCount> counts;
  const std::lock_guard guard(lock_);
  for (const auto& [padded, size_class] : sizes_.classes()) {
    counts.push_back({padded, size_class.used, size_class.total});
  }
  std::reverse(counts.begin(), counts.end());
  return counts;
}

Stats State::stats() const {
  return common_stats(report(), *source_);
}

std::vector<NamedStat> State::named_stats() const {
  const std::lock_guard guard(lock_);
  return name_common_stats(common_stats(report_, *source_),
                           {{"allocations", serial_},
                            {"failed_allocations", failed_allocations_},
                            {"invalid_frees", invalid_frees_},
                            {"padding_bytes", report_.usage.padding_bytes},
                            {"live_slices", report_.usage.live_slices},
                            {"slices", report_.slices},
                            {"peak_slices", report_.peak_slices},
                            {"unmapped_slices", report_.unmapped_slices},
                            {"largest_request", report_.largest_request},
                            {"cursor_waits", cursors_.waits()}});
}

OutOfMemory State::out_of_memory(std::size_t size) const {
  const ErrorCode code = size > max_size_ ? ErrorCode::too_large : ErrorCode::out_of_memory;
  std::ostringstream text;
  text << code << ": " << name() << " cannot allocate " << format_size(size) << ". ";
  if (code == ErrorCode::too_large) {
    text << "Its largest slice can be " << format_size(max_size_);
  } else {
    const PersistentUsage usage = report().usage;
    text << "The source had no more to give; " << format_size(usage.live_bytes)
         << " are in use, and "
         << format_size(usage.reserved_bytes - usage.live_bytes - usage.padding_bytes)
         << " are in free slices, which only a cleanup gives back";
  }
  return {code, text.str()};
}

void State::check() const {
  const std::lock_guard guard(lock_);
  PersistentReport found;
  std::map<const SizeClass*, SliceCount> counts;
  std::map<const SizeClass*, std::size_t> held_back;
  std::size_t noted = 0;
  for (const std::unique_ptr<Slot>& slot : slots_) {
    if (slot->size_class == nullptr) {
      invariant(slot->references == 0 && slot->address == 0, "a spare slot holds nothing");
      continue;
    }
    invariant(slot->address % alignment_ == 0, "slices are aligned");
    invariant(align_up(slot->size, alignment_) == slot->size_class->padded,
              "a slice is of its padded size");
    invariant(!slot->touched || capture_.is_open(), "a closed capture holds nothing");
    count_slice(*slot, counts[slot->size_class], found);
    held_back[slot->size_class] += slot->touched && slot->references == 0 ? 1 : 0;
    noted += slot->noted ? 1 : 0;
  }
  invariant(found.usage == report_.usage && found.slices == report_.slices &&
                found.unmapped_slices == report_.unmapped_slices && noted == capture_.noted(),
            "the totals are those of the slices");
  invariant(counts.size() == sizes_.classes().size(), "each size class has a slice");
  for (const auto& [padded, size_class] : sizes_.classes()) {
    const SliceCount& count = counts[&size_class];
    invariant(sizes_.find(padded) == &size_class, "each size class is in the index");
    invariant(count.used == size_class.used && count.total == size_class.total,
              "a size class counts its slices");
    invariant(count_free(size_class, false) + held_back[&size_class] == count.free() &&
                  count_free(size_class, true) <= held_back[&size_class],
              "a free slice is in a list, or held back by the capture");
  }
}

}  // namespace persistent

std::ostream& operator<<(std::ostream& out, const PersistentUsage& usage) {
  return out << usage.live_slices << " allocations, " << format_size(usage.live_bytes)
             << " in use, " << format_size(usage.padding_bytes) << " of padding, "
             << format_size(usage.reserved_bytes) << " reserved";
}

std::ostream& operator<<(std::ostream& out, const PersistentReport& report) {
  return out << report.usage << " (peak " << format_size(report.peak_reserved_bytes) << "); "
             << report.slices << " slices (peak " << report.peak_slices << "), "
             << report.unmapped_slices << " unmapped; largest request "
             << format_size(report.largest_request);
}

// In bytes, since rounding would make neighbouring sizes look the same.
std::ostream& operator<<(std::ostream& out, const SliceCount& count) {
  return out << count.size << " B: " << count.free() << " free, " << count.used << " used, "
             << count.total << " total";
}

std::ostream& operator<<(std::ostream& out, const PersistentPool& pool) {
  out << persistent::State::of(pool)->name() << ": " << pool.report();
  for (const SliceCount& count : pool.sizes()) {
    out << "\n  " << count;
  }
  return out;
}

}  // namespace tenure
