// Sends requests to one bucket until they are answered or the retries are spent, and turns refusals
// into errors that hold no secret. Thread-safe.
#pragma once

#include <atomic>
#include <string>

#include "os/lock.hpp"
#include "storage/object/exchange.hpp"
#include "tenure/error.hpp"

namespace tenure::s3 {

class Service {
 public:
  // Contacts nothing. Throws `invalid_configuration`.
  explicit Service(const S3Options& options);

  const S3Options& options() const noexcept { return options_; }
  const Settings& settings() const noexcept { return settings_; }

  // For people, so not encoded.
  std::string url(std::string_view key = {}) const;

  // The last answer, whatever it is.
  Response try_send(const Request& request);

  // Throws unless it succeeds.
  Response send(const Request& request);

  [[noreturn]] void fail(const Request& request, const Response& response) const;

  // Requests, now and later, fail within 50 ms.
  void cancel() noexcept { cancelled_ = true; }

  // Counts the attempts to write that the server may still carry out after they were given up.
  std::uint64_t unsettled_writes() const noexcept { return unsettled_writes_; }

 private:
  Credentials credentials() const;
  bool try_renew(const Credentials& refused);
  void back_off(int failures, const Response& response) const;

  S3Options options_;
  Settings settings_;
  Sessions sessions_;
  std::atomic<bool> cancelled_{false};
  std::atomic<std::uint64_t> unsettled_writes_{0};
  mutable Lock lock_;
  Credentials credentials_;
};

// 32 hexadecimal digits that no other call anywhere returns.
std::string unique_name();

}  // namespace tenure::s3
