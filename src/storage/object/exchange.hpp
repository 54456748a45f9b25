// One attempt at one request: signs it, sends it, and takes in the answer.
//
// Only bytes of the object that belong in the caller's memory are written there, whatever the
// server makes of the range. Every attempt ends: it must keep moving, and its answer is bounded.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "storage/object/pieces.hpp"
#include "storage/object/sessions.hpp"
#include "storage/object/settings.hpp"

namespace tenure::s3 {

struct Request {
  const char* method = "GET";
  const char* verb = "get";  // for messages
  std::string key{};         // below the prefix; empty for the bucket itself
  std::map<std::string, std::string> query{};
  std::vector<std::string> headers{};
  std::optional<Pieces> body{};

  // Receives the object's bytes from `offset`. It is not empty.
  std::optional<Pieces> into{};
  std::uint64_t offset = 0;

  std::string_view document{};  // the element that a complete answer has, if it is XML
  int slowness = 1;             // multiplies the timeout
  bool cleans_up = false;       // it outlasts a cancellation, and is tried at most twice
  bool hurried = false;         // it is tried once, and briefly
};

struct Response {
  enum class Ending { complete, broken, stalled, hopeless };

  std::string_view header(const std::string& lower_case_name) const;
  bool succeeded() const noexcept { return ending == Ending::complete && status / 100 == 2; }

  Ending ending = Ending::complete;
  std::string failure;  // why it is not complete; from a `Service`, why it did not succeed
  int attempts = 1;
  int status = 0;  // 416 too if the server sent what there was of a range past the end
  std::map<std::string, std::string> headers;
  std::string text;                          // the body, unless that went to `into`
  std::optional<std::uint64_t> object_size;  // if the answer to a ranged read tells
};

struct Attempt {
  const Request& request;
  const Settings& settings;
  const Credentials& credentials;
  std::chrono::milliseconds timeout;
  const std::atomic<bool>& cancelled;
};

Response exchange(Sessions& sessions, const Attempt& attempt);

}  // namespace tenure::s3
