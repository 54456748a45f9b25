#include "plan/part.hpp"

#include <numeric>
#include <tuple>
#include <utility>

namespace tenure::plan {
namespace {

// Up to here, the search also settles which buffer's padding may stick out at the top.
constexpr std::size_t most_buffers_to_the_byte = 64;

bool takes_room(const Lifetime& buffer) noexcept {
  return buffer.size != 0 && buffer.lower != buffer.upper;
}

// Every offset is a multiple of it.
std::size_t common_alignment(std::span<const Lifetime> buffers) {
  std::size_t common = 0;
  for (const Lifetime& buffer : buffers) {
    common = takes_room(buffer) ? std::gcd(common, buffer.alignment) : common;
  }
  return std::max<std::size_t>(common, 1);
}

// It divides every padded size and fixed offset, and divides or is divided by every alignment.
std::size_t find_grain(std::span<const Lifetime> buffers, std::size_t common) {
  std::size_t grain = 0;
  for (const Lifetime& buffer : buffers) {
    if (takes_room(buffer)) {
      grain = std::gcd(grain, divide_up(buffer.size, common) * common);
      grain = std::gcd(grain, buffer.offset.value_or(0));
    }
  }
  for (std::size_t before = 0; before != grain;) {
    before = grain;
    for (const Lifetime& buffer : buffers) {
      if (takes_room(buffer) && grain % buffer.alignment != 0) {
        grain = std::gcd(grain, buffer.alignment);
      }
    }
  }
  return std::max<std::size_t>(grain, 1);
}

// Fills in `first` and `end` from the times that `times_of` gives, and returns the sections.
template <typename TimesOf>
Index cut_into_sections(std::vector<Item>& items, TimesOf times_of) {
  std::vector<std::pair<std::int64_t, Index>> starts;
  std::vector<std::pair<std::int64_t, Index>> ends;
  for (Index i = 0; i < items.size(); ++i) {
    const auto [lower, upper] = times_of(items[i]);
    starts.emplace_back(lower, i);
    ends.emplace_back(upper, i);
  }
  std::sort(starts.begin(), starts.end());
  std::sort(ends.begin(), ends.end());
  Index sections = 0;
  auto start = starts.begin();
  for (const auto& [time, ending] : ends) {
    const auto before = start;
    for (; start != starts.end() && start->first < time; ++start) {
      items[start->second].first = sections;
    }
    sections += start != before ? 1 : 0;
    items[ending].end = sections;
  }
  // An order that does not depend on that of the rows.
  std::sort(items.begin(), items.end(), [](const Item& a, const Item& b) {
    return std::tie(a.first, b.end, b.size, a.lower, a.upper, a.buffer) <
           std::tie(b.first, a.end, a.size, b.lower, b.upper, b.buffer);
  });
  return sections;
}

template <typename SizeOf>
std::vector<Units> sum_by_section(const std::vector<Item>& items, Index sections, SizeOf size_of) {
  std::vector<Units> sums(sections + 1);
  for (const Item& item : items) {
    sums[item.first] += size_of(item);
    sums[item.end] -= size_of(item);
  }
  std::partial_sum(sums.begin(), sums.end(), sums.begin());
  sums.pop_back();
  return sums;
}

void split_into_parts(std::span<const Item> all, std::size_t grain, Division& division) {
  // Lifetimes can nest as deeply as there are buffers, and each level is a pass over them.
  std::int64_t work_left = 50'000'000;
  std::vector<std::pair<std::span<const Item>, Units>> pending{{all, 0}};
  while (!pending.empty()) {
    const auto [items, base] = pending.back();
    pending.pop_back();
    work_left -= std::ssize(items);
    for (auto next = items.begin(); next != items.end();) {
      auto begin = next;
      Index end = begin->end;
      bool movable = work_left > 0;
      for (; next != items.end() && next->first < end; ++next) {
        end = std::max(end, next->end);
        movable = movable && next->unconstrained();
      }
      const Index first = begin->first;
      Units floor = base;
      for (; movable && begin != next && begin->first == first && begin->end == end &&
             begin->bytes == begin->size * grain;
           ++begin) {
        division.offsets[begin->buffer] = floor * grain;
        floor += begin->size;
      }
      if (floor != base) {
        pending.emplace_back(std::span(begin, next), floor);
      } else {
        division.parts.push_back(make_part({begin, next}, base, grain));
      }
    }
  }
}

Units highest(const std::vector<Units>& values) {
  return values.empty() ? 0 : *std::max_element(values.begin(), values.end());
}

}  // namespace

Part make_part(std::span<const Item> items, Units base, std::size_t grain) {
  Part part;
  part.items.assign(items.begin(), items.end());
  part.base = base;
  part.grain = grain;
  part.sections = cut_into_sections(part.items, [](const Item& item) {
    return std::pair{item.first, item.end};
  });
  part.loads = sum_by_section(part.items, part.sections, [](const Item& it) { return it.size; });
  for (const Item& item : part.items) {
    part.area += item.end - item.first;
  }
  return part;
}

Division divide(std::span<const Lifetime> buffers, std::optional<std::size_t> capacity) {
  const std::size_t common = common_alignment(buffers);
  const std::size_t grain = find_grain(buffers, common);
  const bool to_the_byte =
      capacity ? *capacity % common != 0 : buffers.size() <= most_buffers_to_the_byte;

  Division division;
  std::vector<Item> items;
  std::size_t most_padding = 0;
  for (Index i = 0; i < buffers.size(); ++i) {
    const Lifetime& buffer = buffers[i];
    division.offsets.push_back(buffer.offset.value_or(0));
    division.lower_bound_bytes =
        std::max(division.lower_bound_bytes, buffer.offset.value_or(0) + buffer.size);
    if (!takes_room(buffer)) {
      continue;
    }
    const Units size = divide_up(buffer.size, grain);
    const std::size_t bytes = to_the_byte ? buffer.size : size * grain;
    division.hidden_padding = std::max(division.hidden_padding, bytes - buffer.size);
    most_padding = std::max(most_padding, size * grain - bytes);
    items.push_back({.size = size,
                     .alignment = std::max<Units>(buffer.alignment / grain, 1),
                     .fixed = buffer.offset ? *buffer.offset / grain : nowhere,
                     .bytes = bytes,
                     .lower = buffer.lower,
                     .upper = buffer.upper,
                     .buffer = i});
  }
  const Index sections = cut_into_sections(items, [](const Item& item) {
    return std::pair{item.lower, item.upper};
  });
  division.peak_live_bytes = highest(
      sum_by_section(items, sections, [&](const Item& it) { return buffers[it.buffer].size; }));
  const Units peak =
      highest(sum_by_section(items, sections, [](const Item& it) { return it.size; }));
  division.lower_bound_bytes = std::max(division.lower_bound_bytes, division.peak_live_bytes);
  division.least_height_bytes = std::max(division.lower_bound_bytes, peak * grain - most_padding);
  split_into_parts(items, grain, division);
  return division;
}

}  // namespace tenure::plan
