// Numbers the texts, frames and stacks of a file, so that equal ones are stored once. Text 0 and
// stack 0 are the empty ones. Not thread-safe.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/trace_words.hpp"
#include "trace/trace.hpp"

namespace tenure::trace {

template <typename Item>
class Numbering {
 public:
  std::uint32_t number(Item item) {
    const auto [entry, added] =
        numbers_.try_emplace(std::move(item), static_cast<std::uint32_t>(items_.size()));
    if (added) {
      items_.push_back(&entry->first);
    }
    return entry->second;
  }

  const Item& operator[](std::uint32_t number) const { return *items_[number]; }

  std::vector<Item> take() && {
    std::vector<Item> items(numbers_.size());
    while (!numbers_.empty()) {
      auto entry = numbers_.extract(numbers_.begin());
      items[entry.mapped()] = std::move(entry.key());
    }
    return items;
  }

 private:
  std::map<Item, std::uint32_t> numbers_;
  std::vector<const Item*> items_;
};

struct OriginTable {
  OriginTable() {
    texts.number({});
    stacks.number({});
  }

  void move_to(Trace& trace) && {
    trace.texts = std::move(texts).take();
    const auto mapped = std::find(trace.texts.begin(), trace.texts.end(), mapped_file_tag);
    if (mapped != trace.texts.end()) {
      trace.mapped_tag = static_cast<std::uint32_t>(mapped - trace.texts.begin());
    }
    trace.frames = std::move(frames).take();
    trace.stacks = std::move(stacks).take();
  }

  Numbering<std::string> texts;
  Numbering<Frame> frames;
  Numbering<Stack> stacks;
};

}  // namespace tenure::trace
