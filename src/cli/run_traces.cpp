#include "cli/run_traces.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <map>
#include <system_error>
#include <tuple>

#include <fmt/format.h>

#include "base/trace_words.hpp"

namespace tenure::cli {
namespace {

std::string with_percent_doubled(const std::string& path) {
  std::string pattern;
  for (const char c : path) {
    pattern.append(c == '%' ? 2 : 1, c);
  }
  return pattern;
}

// Of a pattern that has no %p or %r. Any other names no file that can be known yet.
std::string with_percent_halved(std::string pattern) {
  for (std::size_t at = 0; (at = pattern.find("%%", at)) != pattern.npos; ++at) {
    pattern.erase(at, 1);
  }
  return pattern;
}

bool is_other_kind(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error) &&
         !(std::filesystem::is_regular_file(path, error) && may_record_over(path));
}

// Among equals the first to be opened wins, which is a parent before its children.
bool matters_more(const Use& a, const Use& b) {
  const auto weight = [](const Use& use) {
    return std::tuple(use.role != Use::Role::loader, !use.is_slight(), use.place != "host",
                      use.role == Use::Role::main, use.peak_live != 0 || !use.finished,
                      use.place != "host" ? use.peak_live : 0);
  };
  return weight(a) > weight(b);
}

}  // namespace

std::string checked_output(const std::string& pattern, std::span<char*> command) {
  namespace fs = std::filesystem;
  const auto refuse = [&](const std::string& reason) {
    throw std::invalid_argument("--record: cannot write '" + pattern + "': " + reason);
  };
  std::error_code error;
  const fs::path path(pattern);
  if (const fs::file_status status = fs::status(path, error);
      pattern == "-" || !path.has_filename() ||
      (fs::exists(status) && !fs::is_regular_file(status))) {
    refuse("it must name a regular file");
  }
  const fs::path real = fs::weakly_canonical(fs::absolute(path), error);
  if (error) {
    refuse(error.message());
  }
  if (::access((real.parent_path() / ".").c_str(), W_OK) != 0 ||
      (::access(real.c_str(), W_OK) != 0 && errno != ENOENT)) {
    refuse(std::generic_category().message(errno));
  }
  const fs::path target = real.parent_path() / with_percent_halved(real.filename());
  if (is_other_kind(target)) {
    refuse(not_a_recording);
  }
  for (const std::string_view word : command) {
    if (fs::equivalent(word, target, error) ||
        fs::equivalent(word.substr(word.find('=') + 1), target, error)) {
      refuse("it is an input of the command");
    }
  }
  return fs::path(with_percent_doubled(real.parent_path())) / real.filename();
}

void add_notes(const std::vector<Use>& uses, bool failed) {
  constexpr std::string_view ending = "\nend\n";
  constexpr auto length = static_cast<std::streamoff>(ending.size());
  for (const Use& use : uses) {
    std::fstream file(use.trace, std::ios::in | std::ios::out | std::ios::binary);
    std::string last(ending.size(), '\0');
    if (!use.finished || !file.seekg(-length, std::ios::end).read(last.data(), length) ||
        last != ending) {
      continue;
    }
    std::string notes = fmt::format("\n{}failed={:d}", trace_note, failed || use.raised);
    if (use.resident) {
      notes += fmt::format("\n{}resident={}", trace_note, *use.resident);
    }
    // The file grows first, by empty lines, so that a full disk leaves it whole.
    file.seekp(0, std::ios::end) << std::string(notes.size(), '\n') << std::flush;
    file.seekp(-length - static_cast<std::streamoff>(notes.size()), std::ios::end)
        << notes.append(ending);
  }
}

std::vector<std::string> name_traces(std::vector<Use>& uses) {
  std::map<std::string, const Use*> chosen;
  for (const Use& use : uses) {
    if (!use.trace.empty()) {
      const Use*& best = chosen[use.target];
      best = best == nullptr || matters_more(use, *best) ? &use : best;
    }
  }
  const bool has_ranks =
      std::any_of(uses.begin(), uses.end(), [](const Use& use) { return !use.rank.empty(); });

  std::vector<std::string> failures;
  for (Use& use : uses) {
    if (use.trace.empty()) {
      continue;
    }
    std::error_code error;
    const bool is_launcher = has_ranks && use.rank.empty() && use.is_slight();
    const bool takes_target = chosen[use.target] == &use && !is_launcher;
    if (takes_target && is_other_kind(use.target)) {
      failures.push_back("cannot rename " + use.trace + " to " + use.target + ": " +
                         not_a_recording);
    } else if (takes_target) {
      std::filesystem::rename(use.trace, use.target, error);
      if (error) {
        failures.push_back("cannot rename " + use.trace + ": " + error.message());
      } else {
        use.trace = use.target;
      }
    } else if (use.role == Use::Role::loader || use.is_slight()) {
      std::filesystem::remove(use.trace, error);
      use.trace.clear();
    }
  }
  return failures;
}

}  // namespace tenure::cli
