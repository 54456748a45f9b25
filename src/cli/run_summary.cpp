#include "cli/run_summary.hpp"

#include <algorithm>
#include <set>
#include <string_view>

namespace tenure::cli {
namespace {

constexpr std::size_t most_listed = 16;

std::string counted(std::uint64_t count, const std::string& one, const std::string& many) {
  std::string digits = std::to_string(count);
  for (std::size_t at = digits.size(); at > 3;) {
    digits.insert(at -= 3, ",");
  }
  return digits + " " + (count == 1 ? one : many);
}

// The option with which this command keeps Python from loading the adapters, or 0.
char isolating_option(std::span<char*> command) {
  const std::string_view program = command.front();
  if (!program.substr(program.rfind('/') + 1).starts_with("python")) {
    return 0;
  }
  for (std::size_t i = 1; i < command.size() && command[i][0] == '-'; ++i) {
    const std::string_view word = command[i];
    const std::size_t at = word.starts_with("--") ? word.npos : word.find_first_of("IEScmWX");
    if (at == word.npos) {
      continue;
    }
    if (word[at] != 'W' && word[at] != 'X') {
      return word[at] == 'c' || word[at] == 'm' ? '\0' : word[at];
    }
    i += at + 1 == word.size() ? 1 : 0;
  }
  return 0;
}

std::string why_unused(const RunArguments& arguments) {
  const char option = isolating_option(arguments.command);
  return std::string("no adapter was used") +
         (arguments.record ? ", and nothing recorded: " : ": ") +
         (option != 0 ? std::string("python -") + option + " keeps them from loading"
                      : "they serve NumPy, PyTorch, CuPy and RMM, in a Python from 3.9 on that "
                        "keeps its PYTHONPATH and runs without -I, -E or -S");
}

std::string describe(const Use& use, bool among_others) {
  const std::string who = !use.rank.empty() ? "rank " + use.rank + ": "
                          : among_others    ? "process " + use.process + ": "
                                            : "";
  if (!use.finished) {
    return who + use.spec + " was in use, but the process did not live to give its figures";
  }
  return who + use.spec + " served " + use.frameworks + ": " +
         (use.allocations ? counted(*use.allocations, "allocation", "allocations") + ", " : "") +
         "peak " + format_size(use.peak_live) + " live, " + format_size(use.peak_reserved) +
         " reserved";
}

// Launchers and idle devices are left out, unless there is nothing else.
std::vector<const Use*> worth_a_mention(const std::vector<Use>& uses) {
  std::vector<const Use*> found;
  for (const Use& use : uses) {
    const bool is_rank = !use.rank.empty() && use.role == Use::Role::main && use.peak_live != 0;
    if (!use.is_slight() || is_rank) {
      found.push_back(&use);
    }
  }
  if (found.empty()) {
    found.push_back(&*std::max_element(uses.begin(), uses.end(), [](const Use& a, const Use& b) {
      return a.peak_live < b.peak_live;
    }));
  }
  std::stable_sort(found.begin(), found.end(), [](const Use* a, const Use* b) {
    return a->rank.size() != b->rank.size() ? a->rank.size() < b->rank.size() : a->rank < b->rank;
  });
  return found;
}

std::string list_traces(const std::vector<Use>& uses) {
  std::set<std::string> traces;
  for (const Use& use : uses) {
    traces.insert(use.trace);
  }
  traces.erase("");
  std::string line;
  std::size_t listed = 0;
  for (auto trace = traces.begin(); trace != traces.end() && listed < most_listed; ++trace) {
    line += (listed++ == 0 ? "recorded " : ", ") + *trace;
  }
  return listed < traces.size() ? line + " and " + std::to_string(traces.size() - listed) + " more"
                                : line;
}

}  // namespace

std::vector<std::string> summarise(const std::vector<Use>& uses, const RunArguments& arguments) {
  if (uses.empty()) {
    return {why_unused(arguments)};
  }
  const std::vector<const Use*> mentioned = worth_a_mention(uses);
  const bool has_main = std::any_of(mentioned.begin(), mentioned.end(),
                                    [](const Use* use) { return use->role == Use::Role::main; });
  std::vector<const Use*> listed;
  std::set<std::string> others;
  std::size_t highest = 0;
  for (const Use* use : mentioned) {
    const bool leads = use->role == (has_main ? Use::Role::main : Use::Role::child);
    if (leads && listed.size() < most_listed) {
      listed.push_back(use);
    } else {
      others.insert(use->process);
      highest = std::max(highest, use->peak_live);
    }
  }

  std::vector<std::string> lines;
  for (const Use* use : listed) {
    lines.push_back(describe(*use, listed.front()->process != listed.back()->process));
  }
  if (!others.empty()) {
    lines.push_back(
        "also served " + counted(others.size(), "other process", "other processes") +
        (highest != 0 ? ", with peaks of up to " + format_size(highest) + " live" : ""));
  }
  if (const std::string traces = list_traces(uses); !traces.empty()) {
    lines.push_back(traces);
  }
  return lines;
}

}  // namespace tenure::cli
