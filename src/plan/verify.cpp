#include "plan/verify.hpp"

#include <algorithm>
#include <map>
#include <sstream>
#include <tuple>
#include <vector>

namespace tenure {
namespace {

std::string describe_buffer(std::span<const Lifetime> buffers, std::size_t index) {
  std::ostringstream text;
  text << "buffer " << index << " (" << buffers[index] << ")";
  return text.str();
}

[[noreturn]] void reject_plan(const std::string& reason) {
  throw Error(ErrorCode::invalid_argument, "not a valid plan: " + reason);
}

}  // namespace

std::optional<std::string> plan::find_overlap(std::span<const Lifetime> buffers) {
  std::vector<std::tuple<std::int64_t, bool, std::size_t>> events;  // at one time, ends come first
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].offset && buffers[i].size > 0 && buffers[i].lower < buffers[i].upper) {
      events.emplace_back(buffers[i].lower, true, i);
      events.emplace_back(buffers[i].upper, false, i);
    }
  }
  std::sort(events.begin(), events.end());
  std::map<std::size_t, std::size_t> live;  // from the last byte of each to its index
  for (const auto& [time, starts, i] : events) {
    const std::size_t last_byte = *buffers[i].offset + buffers[i].size - 1;
    if (!starts) {
      live.erase(last_byte);
      continue;
    }
    const auto next = live.lower_bound(*buffers[i].offset);
    if (next != live.end() && *buffers[next->second].offset <= last_byte) {
      return describe_buffer(buffers, next->second) + " and " + describe_buffer(buffers, i) +
             " overlap";
    }
    live.emplace(last_byte, i);
  }
  return std::nullopt;
}

std::size_t verify_plan(std::span<const Lifetime> buffers) {
  std::size_t height = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const Lifetime& buffer = buffers[i];
    const char* flaw = nullptr;
    if (!buffer.offset) {
      flaw = " has no offset";
    } else if (buffer.upper < buffer.lower) {
      flaw = " has a reversed lifetime";
    } else if (buffer.alignment == 0 || *buffer.offset % buffer.alignment != 0) {
      flaw = " is misaligned";
    } else if (*buffer.offset + buffer.size < buffer.size) {
      flaw = " ends beyond 64 bits";
    }
    if (flaw != nullptr) {
      reject_plan(describe_buffer(buffers, i) + flaw);
    }
    height = std::max(height, *buffer.offset + buffer.size);
  }
  if (const std::optional<std::string> overlap = plan::find_overlap(buffers)) {
    reject_plan(*overlap);
  }
  return height;
}

std::size_t plan::verify_against(std::span<const Lifetime> problem,
                                 std::span<const Lifetime> plan) {
  if (problem.size() != plan.size()) {
    reject_plan("it has " + std::to_string(plan.size()) + " buffers, and its problem has " +
                std::to_string(problem.size()));
  }
  for (std::size_t i = 0; i < plan.size(); ++i) {
    Lifetime expected = problem[i];
    expected.offset = expected.offset ? expected.offset : plan[i].offset;
    if (plan[i] != expected) {
      reject_plan(describe_buffer(plan, i) + " should be " + describe_buffer(problem, i));
    }
  }
  return verify_plan(plan);
}

}  // namespace tenure
