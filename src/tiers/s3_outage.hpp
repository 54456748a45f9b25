// Spares every call the retries that one has spent already on a server that is down. Thread-safe.
//
// During an outage a call starts one request in the background, unless one is under way, and waits
// a moment for it. So the outage ends with the first call that finds the server back.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "storage/object/client.hpp"

namespace tenure {

class S3Outage {
 public:
  // Throws `transport` while the outage lasts.
  using Probe = void (*)(s3::Client&);

  S3Outage(S3Options options, Probe attempt);
  S3Outage(const S3Outage&) = delete;
  S3Outage& operator=(const S3Outage&) = delete;
  ~S3Outage();

  // Starts one, if that is what the error means.
  void note(const Error& error);

  // Throws `transport` during one.
  void require_none();

 private:
  void probe() noexcept;

  s3::Client client_;
  Probe attempt_;
  std::mutex mutex_;
  std::condition_variable probed_;
  std::optional<std::string> cause_;  // of the outage
  bool probing_ = false;
  std::chrono::steady_clock::time_point wait_until_;
  std::thread prober_;
};

}  // namespace tenure
