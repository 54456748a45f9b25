#include "os/file.hpp"

#include <unistd.h>

#include <system_error>

namespace tenure {

File::~File() {
  if (descriptor_ >= 0) {
    ::close(descriptor_);
  }
}

Error system_error(ErrorCode code, const std::string& action, int error_number) {
  return {code, action + ": " + std::generic_category().message(error_number)};
}

}  // namespace tenure
