// libcurl's sessions, kept between requests so that their connections are too. Thread-safe.
// A forked child makes its own, and never uses or closes its parent's.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "os/lock.hpp"
#include "storage/object/curl_module.h"

namespace tenure::s3 {

class Sessions {
 public:
  // Loads the module. Throws `invalid_configuration` if it cannot.
  explicit Sessions(bool secure);
  Sessions(const Sessions&) = delete;
  Sessions& operator=(const Sessions&) = delete;
  ~Sessions();

  const tenure_curl_calls& calls() const noexcept { return calls_; }

  // Returns the module's result.
  int perform(const tenure_curl_request& request, std::string& message);

 private:
  struct Idle {
    tenure_curl_session* session = nullptr;
    std::uint32_t fork_depth = 0;
  };

  bool usable() const noexcept;
  tenure_curl_session* take();
  void give_back(tenure_curl_session* session) noexcept;

  const tenure_curl_calls& calls_;
  bool secure_;
  Lock lock_;
  std::vector<Idle> idle_;  // the most recently used is last
};

}  // namespace tenure::s3
