// Tags say what memory is for: "weights", "kv_cache". A thread has one current tag, and what it
// allocates carries that, in whichever allocator and through whichever interface.
//
// The pool counts bytes by tag and pauses by tag, and recordings keep them. Each distinct name is
// kept until the process ends. While no thread has a tag, they cost an allocation one load.
#pragma once

#include <string_view>

#include "tenure/export.h"

namespace tenure {

// Empty if there is none. The text lasts as long as the process, and a NUL follows it.
TENURE_API std::string_view current_tag() noexcept;

// Returns the tag that it replaces. An empty name means none.
TENURE_API std::string_view set_tag(std::string_view name);

// Sets this thread's tag, and puts the earlier one back.
class TENURE_API TagScope {
 public:
  explicit TagScope(std::string_view name) : earlier_(set_tag(name)) {}
  TagScope(const TagScope&) = delete;
  TagScope& operator=(const TagScope&) = delete;
  ~TagScope();

 private:
  std::string_view earlier_;
};

}  // namespace tenure
