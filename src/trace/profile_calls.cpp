#include "trace/profile_calls.hpp"

#include <algorithm>
#include <charconv>

#include "base/text.hpp"
#include "trace/limits.hpp"

namespace tenure::trace {
namespace {

// "model.py(12): forward" has a place. "aten::mm" and "nn.Module: Linear_0" are all function.
Frame frame_of_call(std::string_view name) {
  const std::size_t close = name.rfind("): ");
  const std::size_t open = close != name.npos ? name.rfind('(', close) : name.npos;
  std::uint32_t line = 0;
  if (open == name.npos ||
      std::from_chars(&name[open + 1], &name[close], line).ptr != &name[close]) {
    return {"", std::string(name), 0};
  }
  return {std::string(name.substr(0, open)), std::string(name.substr(close + 3)), line};
}

// Such a name has the address of an object in it, and says no more than the operator does.
bool is_built_in(std::string_view name) {
  return name.starts_with("<built-in ");
}

}  // namespace

std::uint32_t ProfileCalls::frame_named(std::string_view name) {
  const auto [known, added] = frames_by_name_.try_emplace(std::string(name));
  if (added) {
    known->second = table_.frames.number(frame_of_call(name));
  }
  return known->second;
}

void ProfileCalls::add_function(std::uint32_t thread, double begin, double end,
                                std::string_view name) {
  has_functions_ = true;
  if (!is_built_in(name)) {
    threads_[thread].waiting.push_back({begin, end, frame_named(name)});
  }
}

void ProfileCalls::add_operator(std::uint32_t thread, double begin, double end,
                                std::string_view name, std::string_view callers) {
  std::uint32_t index = 0;
  if (!callers.empty()) {
    const auto [known, added] = callers_by_text_.try_emplace(
        std::string(callers), static_cast<std::uint32_t>(callers_.size()));
    index = known->second;
    if (added) {
      Stack& stack = callers_.emplace_back();
      while (!callers.empty() && stack.size() < max_stack_depth) {
        const std::string_view caller = callers.substr(0, callers.find(';'));
        callers.remove_prefix(std::min(caller.size() + 1, callers.size()));
        if (!strip(caller).empty() && !is_built_in(caller)) {
          stack.push_back(frame_named(strip(caller).substr(0, max_name_size)));
        }
      }
    }
  }
  threads_[thread].waiting.push_back({begin, end, frame_named(name), index});
}

std::uint32_t ProfileCalls::stack_of(const std::vector<Open>& open) {
  Stack stack;
  std::uint32_t callers = 0;
  for (auto call = open.rbegin(); call != open.rend() && stack.size() < max_stack_depth; ++call) {
    stack.push_back(call->call.frame);
    callers = callers != 0 ? callers : call->call.callers;
  }
  stack.insert(stack.end(), callers_[callers].begin(), callers_[callers].end());
  stack.resize(std::min(stack.size(), max_stack_depth));
  return table_.stacks.number(std::move(stack));
}

std::uint32_t ProfileCalls::stack_at(std::uint32_t thread, double time) {
  auto& [waiting, sorted, open] = threads_[thread];
  if (!std::exchange(sorted, true)) {
    std::stable_sort(waiting.begin(), waiting.end(), [](const Call& a, const Call& b) {
      return a.begin != b.begin ? a.begin < b.begin : a.end > b.end;
    });
  }
  while (!open.empty() && open.back().call.end < time) {
    open.pop_back();
  }
  for (; !waiting.empty() && waiting.front().begin <= time; waiting.pop_front()) {
    const Call& call = waiting.front();
    if (call.end < time) {
      continue;
    }
    // Old files count in whole microseconds, so one call may end at the time that the next begins.
    while (!open.empty() && open.back().call.end <= call.begin && open.back().call.end < call.end) {
      open.pop_back();
    }
    open.push_back({call});
  }
  if (open.empty()) {
    return 0;
  }
  if (open.back().stack == 0) {
    open.back().stack = stack_of(open);
  }
  return open.back().stack;
}

}  // namespace tenure::trace
