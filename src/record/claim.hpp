// Finds a file for a recording that no other recording has, in any process. Thread-safe.
//
// A file is claimed with flock(), which a killed process gives up by itself. If another process has
// the path, the process id goes before its extension; if this one has, the kind of memory does.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "os/file.hpp"
#include "tenure/place.hpp"

namespace tenure {

struct Destination {
  std::string pattern;  // a path, in which %p, %r and %% stand for other text

  // The path is for every allocator of the program, as TENURE_RECORD's is. So it is not free again
  // when one of them has ended its file, but only when this process has ended.
  bool shared = false;

  std::string spec{};  // for the trace's header; without one, the allocator's name stands there
};

struct Claim {
  File file;  // empty, and open for writing
  std::string path;
  bool regular = true;  // and not a pipe or a device
  dev_t device = 0;
  ino_t inode = 0;
  bool kept = false;  // locked until the process ends
};

// Replaces only an empty file or a trace. Throws `io`, or `invalid_configuration` for a pattern
// that gives no path.
Claim claim_file(const Destination& destination, Place place);

// False once the program has closed the descriptor, whose number may now be a file of its own.
bool is_intact(const Claim& claim) noexcept;

// Closing would not do while a forked child has the descriptor too.
void give_up(Claim& claim) noexcept;

bool names_the_process(std::string_view pattern) noexcept;

}  // namespace tenure
