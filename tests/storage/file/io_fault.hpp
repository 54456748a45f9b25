// Makes this thread's file and ring calls fail. The linker sends the system calls here.
#pragma once

#include <functional>
#include <string_view>

namespace tenure::test {

class IoFault {
 public:
  static constexpr int cut_short = -1;  // a read or write does only a part, and others succeed

  // Gets the name of each call, and returns an errno for it, or 0 to let it be. Beside the system
  // calls there are "tmpfile", "ring open", "ring submit", "ring wait" and "ring result".
  using Plan = std::function<int(std::string_view call)>;

  explicit IoFault(Plan plan);
  IoFault(std::string_view call, int error);
  IoFault(const IoFault&) = delete;
  IoFault& operator=(const IoFault&) = delete;
  ~IoFault();

 private:
  Plan plan_;
};

}  // namespace tenure::test
