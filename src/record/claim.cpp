#include "record/claim.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>

#include "base/text.hpp"
#include "base/trace_words.hpp"
#include "os/lock.hpp"

namespace tenure {
namespace {

class ClaimedPaths {
 public:
  // Never destroyed, since static objects may open allocators.
  static ClaimedPaths& all() {
    static auto* const paths = new ClaimedPaths;
    return *paths;
  }

  void add(const std::string& path) {
    const std::lock_guard guard(lock_);
    claimants_[path] = ::getpid();
  }

  // By this process, now or earlier.
  bool has(const std::string& path) {
    const std::lock_guard guard(lock_);
    const auto entry = claimants_.find(path);
    return entry != claimants_.end() && entry->second == ::getpid();
  }

 private:
  Lock lock_;
  std::map<std::string, pid_t> claimants_;
};

// Made as the library loads, so that no fork catches it half made.
[[maybe_unused]] const ClaimedPaths& claimed_paths_at_load = ClaimedPaths::all();

std::string rank_of_process() {
  const char* variable = std::getenv("RANK");
  const std::string_view rank = variable != nullptr ? strip(variable) : "";
  if (rank.find('/') != rank.npos) {
    throw Error(ErrorCode::invalid_configuration,
                "cannot record: RANK is " + quote(rank) + ", which cannot be part of a file name");
  }
  return std::string(rank.empty() ? "0" : rank);
}

std::string expand_pattern(std::string_view pattern, const std::string& process) {
  std::string path;
  while (!pattern.empty()) {
    const std::string_view pair = pattern.substr(0, 2);
    path += pair == "%p" ? process : pair == "%r" ? rank_of_process() : std::string(1, pair[0]);
    pattern.remove_prefix(pair == "%p" || pair == "%r" || pair == "%%" ? 2 : 1);
  }
  return path;
}

std::string with_infix(const std::filesystem::path& path, const std::string& infix) {
  return (path.parent_path() / path.stem()).string() + "." + infix + path.extension().string();
}

std::string infix_of(Place place) {
  std::string name = to_string(place);
  std::erase(name, ':');
  return name;
}

[[noreturn]] void refuse_path(const std::string& path, int error_number) {
  throw system_error(ErrorCode::io, "cannot record to '" + printable(path) + "'", error_number);
}

enum class NamedBy { user, recorder };

// Nothing if the file is another recording's, or if a name of the recorder's is taken otherwise.
std::optional<Claim> try_claim(const std::string& path, bool shared, NamedBy named_by) {
  File file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666));
  struct stat status {};
  if (!file || ::fstat(file.descriptor(), &status) != 0) {
    refuse_path(path, errno);
  }
  const bool regular = S_ISREG(status.st_mode);
  if (shared && regular && status.st_size != 0 && ClaimedPaths::all().has(path)) {
    return std::nullopt;
  }
  // A file system that has no locks is recorded to without them.
  if (!S_ISCHR(status.st_mode) && ::flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 &&
      errno == EWOULDBLOCK) {
    if (!regular) {
      refuse_path(path, EBUSY);
    }
    return std::nullopt;
  }
  if (regular && status.st_size != 0 && !may_record_over(path)) {
    if (named_by == NamedBy::recorder) {
      return std::nullopt;
    }
    throw Error(ErrorCode::io, "cannot record to '" + printable(path) + "': " + not_a_recording);
  }
  if (regular && ::ftruncate(file.descriptor(), 0) != 0) {
    refuse_path(path, errno);
  }
  ClaimedPaths::all().add(path);
  return Claim{std::move(file), path, regular, status.st_dev, status.st_ino};
}

}  // namespace

Claim claim_file(const Destination& destination, Place place) {
  if (destination.pattern.empty() || destination.pattern.find('\0') != std::string::npos) {
    throw Error(ErrorCode::invalid_configuration,
                "cannot record to " + quote(destination.pattern) + ": it is not a path");
  }
  const std::string process = std::to_string(::getpid());
  const std::string given = expand_pattern(destination.pattern, process);
  std::error_code error;
  std::string path = std::filesystem::absolute(given, error).string();
  if (error) {
    refuse_path(given, error.value());
  }
  std::optional<Claim> claim = try_claim(path, destination.shared, NamedBy::user);
  if (claim) {
    claim->kept = destination.shared && claim->regular;
  } else if (!ClaimedPaths::all().has(path)) {
    path = with_infix(path, process);
    claim = try_claim(path, destination.shared, NamedBy::recorder);
  }
  for (std::size_t number = 1; !claim; ++number) {
    const std::string suffix = number > 1 ? "-" + std::to_string(number) : "";
    claim = try_claim(with_infix(path, infix_of(place) + suffix), destination.shared,
                      NamedBy::recorder);
  }
  return std::move(*claim);
}

bool is_intact(const Claim& claim) noexcept {
  struct stat status {};
  if (::fstat(claim.file.descriptor(), &status) != 0) {
    return errno != EBADF;  // any other failure, as of a network file system, leaves it open
  }
  return status.st_dev == claim.device && status.st_ino == claim.inode;
}

void give_up(Claim& claim) noexcept {
  if (claim.kept) {
    // Left open, it holds the lock against the children that this process starts.
    claim.file.release();
  } else {
    ::flock(claim.file.descriptor(), LOCK_UN);
  }
  claim.file = File();
}

bool names_the_process(std::string_view pattern) noexcept {
  std::size_t at = pattern.find('%');
  while (at != pattern.npos && pattern.substr(at, 2) != "%p") {
    at = pattern.find('%', at + 2);
  }
  return at != pattern.npos;
}

}  // namespace tenure
