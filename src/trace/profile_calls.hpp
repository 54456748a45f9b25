// The Python functions and operators that a profiler trace has as spans of time, and from which the
// stack of each allocation is rebuilt. All are added before any is asked for. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "trace/origin_table.hpp"

namespace tenure::trace {

class ProfileCalls {
 public:
  // `name` is like "model.py(12): forward".
  void add_function(std::uint32_t thread, double begin, double end, std::string_view name);

  // `callers` is a list of such names, the innermost first, which only old files have.
  void add_operator(std::uint32_t thread, double begin, double end, std::string_view name,
                    std::string_view callers);

  // For each thread, the times must not fall.
  std::uint32_t stack_at(std::uint32_t thread, double time);

  // Whether it has functions, whose lines are those of their definitions.
  bool has_functions() const noexcept { return has_functions_; }

  void move_to(Trace& trace) && { std::move(table_).move_to(trace); }

 private:
  struct Call {
    double begin = 0;
    double end = 0;
    std::uint32_t frame = 0;
    std::uint32_t callers = 0;  // an index into `callers_`
  };

  struct Open {
    Call call;
    std::uint32_t stack = 0;  // 0 until it is needed
  };

  struct Thread {
    std::deque<Call> waiting;
    bool sorted = false;
    std::vector<Open> open;  // the outermost first
  };

  std::uint32_t frame_named(std::string_view name);
  std::uint32_t stack_of(const std::vector<Open>& open);

  std::map<std::uint32_t, Thread> threads_;
  std::unordered_map<std::string, std::uint32_t> frames_by_name_;
  std::unordered_map<std::string, std::uint32_t> callers_by_text_;
  std::vector<Stack> callers_{Stack{}};
  OriginTable table_;
  bool has_functions_ = false;
};

}  // namespace tenure::trace
