#include "cli/run_summary.hpp"

#include <algorithm>
#include <set>
#include <string_view>

#include "report/figures.hpp"

namespace tenure::cli {
namespace {

constexpr std::size_t most_listed = 16;

std::string why_unused(const RunArguments& arguments) {
  const char option = isolating_option(arguments.command);
  return std::string("no adapter was used") +
         (arguments.record ? ", and nothing recorded: " : ": ") +
         (option != 0
              ? std::string("python -") + option + " keeps them from loading"
              : "they serve NumPy, PyTorch, CuPy, RMM and Numba, in a Python from 3.9 on that "
                "keeps its PYTHONPATH and runs without -I, -E or -S");
}

std::string whose(const Use& use, bool among_others) {
  return !use.rank.empty() ? "rank " + use.rank + ": "
         : among_others    ? "process " + use.process + ": "
                           : "";
}

std::string describe(const Use& use) {
  if (!use.finished) {
    return (use.spec.empty() ? "Tenure" : use.spec) +
           " was in use, but the process gave no figures, as when it is killed";
  }
  return use.spec + " served " + use.frameworks + ": " +
         (use.allocations ? report::counted(*use.allocations, "allocation") + ", " : "") + "peak " +
         format_size(use.peak_live) + " live, " + format_size(use.peak_reserved) + " reserved";
}

std::string describe(const Offloading& done, bool on_host) {
  const std::string limit =
      done.limit != unlimited ? "with a limit of " + format_size(done.limit) + ", " : "";
  if (done.moved_out == 0 && done.overflowed == 0) {
    return limit + "nothing had to move";
  }
  return limit + "moved " + format_size(done.moved_out) + " out and " + format_size(done.moved_in) +
         " in, overflowed " + format_size(done.overflowed) + ", waited " +
         report::duration(done.waited) +
         (on_host ? ", wrote " + format_size(done.written_to_disk) + " to disk" : "");
}

// Empty unless the options were for a GPU, and no process used one.
std::string note_idle_offloading(const std::vector<Use>& uses, const RunArguments& arguments) {
  const bool offloaded = std::any_of(
      uses.begin(), uses.end(), [](const Use& use) { return use.spec.starts_with("offload("); });
  return arguments.offload && !offloaded
             ? "no GPU was used, so nothing was limited or moved; for the host, use --offload disk"
             : "";
}

// The main processes that did work, or else the children that did, or else the largest main one.
std::vector<const Use*> worth_a_line(const std::vector<Use>& uses) {
  std::vector<const Use*> mains;
  std::vector<const Use*> children;
  const Use* largest = &uses.front();
  for (const Use& use : uses) {
    const bool busy = !use.is_slight() || (!use.rank.empty() && use.peak_live != 0);
    if (busy && use.role == Use::Role::main) {
      mains.push_back(&use);
    } else if (busy && use.role == Use::Role::child && use.finished) {
      children.push_back(&use);
    }
    largest = use.role == Use::Role::main && use.peak_live > largest->peak_live ? &use : largest;
  }
  std::vector<const Use*> found = !mains.empty()      ? mains
                                  : !children.empty() ? children
                                                      : std::vector{largest};
  std::stable_sort(found.begin(), found.end(), [](const Use* a, const Use* b) {
    return a->rank.size() != b->rank.size() ? a->rank.size() < b->rank.size() : a->rank < b->rank;
  });
  found.resize(std::min(found.size(), most_listed));
  return found;
}

// Empty if there are none. Launchers do not count.
std::string count_others(const std::vector<Use>& uses, const std::vector<const Use*>& listed) {
  std::set<std::string> others;
  for (const Use& use : uses) {
    if (!use.is_slight()) {
      others.insert(use.process);
    }
  }
  for (const Use* use : listed) {
    others.erase(use->process);
  }
  return others.empty() ? ""
                        : "also served " + report::counted(others.size(), "other process", "es");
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

std::vector<std::string> summarise(const std::vector<Use>& uses, const RunArguments& arguments) {
  if (uses.empty()) {
    return {why_unused(arguments)};
  }
  const std::vector<const Use*> listed = worth_a_line(uses);
  const bool several = std::any_of(listed.begin(), listed.end(), [&](const Use* use) {
    return use->process != listed.front()->process;
  });
  std::vector<std::string> lines;
  for (const Use* use : listed) {
    const std::string who = whose(*use, several);
    lines.push_back(who + describe(*use));
    if (use->offloading) {
      lines.push_back(who + describe(*use->offloading, use->place == "host"));
    }
  }
  const auto refused =
      std::find_if(uses.begin(), uses.end(), [](const Use& use) { return !use.refusal.empty(); });
  if (refused != uses.end()) {
    lines.push_back(whose(*refused, several) + "NumPy's MemoryError: " + refused->refusal);
  }
  lines.push_back(note_idle_offloading(uses, arguments));
  lines.push_back(count_others(uses, listed));
  lines.push_back(list_traces(uses));
  std::erase(lines, "");
  return lines;
}

}  // namespace tenure::cli
