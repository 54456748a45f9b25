#include "storage/object/service.hpp"

#include <algorithm>
#include <mutex>
#include <random>

#include "base/text.hpp"
#include "os/wait.hpp"
#include "storage/object/xml.hpp"

namespace tenure::s3 {
namespace {

using std::chrono::milliseconds;

std::string code_of(const Response& response) {
  return text_of(response.text, "Code");
}

// A server may refuse an upload and hang up before it has read all of it.
bool is_refusal(const Response& response) {
  return response.status >= 300 && response.ending != Response::Ending::hopeless;
}

bool may_pass(const Response& response) {
  if (!is_refusal(response)) {
    return response.ending == Response::Ending::broken ||
           response.ending == Response::Ending::stalled;
  }
  const int status = response.status;
  const std::string code = code_of(response);
  return (status >= 500 && status != 501 && status != 505) || status == 408 || status == 429 ||
         code == "RequestTimeout" || code == "IncompleteBody" || code == "OperationAborted" ||
         code == "BadDigest" || code == "SlowDown" || code.starts_with("Throttl") ||
         code == "RequestLimitExceeded";
}

// Of an attempt that failed. A gateway that answers 5xx may have passed it on.
bool may_take_effect(const Response& response) {
  return !is_refusal(response) || (response.status >= 500 && code_of(response) != "SlowDown");
}

// Amazon's status for an expired token is 400, and the answer to a HEAD has no body to say more.
bool refuses_credentials(const Request& request, const Response& response) {
  const std::string code = code_of(response);
  return response.status == 401 || response.status == 403 || code == "ExpiredToken" ||
         code == "InvalidToken" || code == "TokenRefreshRequired" ||
         (response.status == 400 && std::string_view(request.method) == "HEAD");
}

ErrorCode error_code_of(const Request& request, const Response& response) {
  if (!is_refusal(response) || may_pass(response) || response.status / 100 != 4) {
    return ErrorCode::transport;
  }
  if (refuses_credentials(request, response)) {
    return ErrorCode::not_accessible;
  }
  return response.status == 404   ? ErrorCode::not_found
         : response.status == 416 ? ErrorCode::out_of_bounds
                                  : ErrorCode::operation_failed;
}

std::string cause_of(const Request& request, const Response& response) {
  if (response.status == 416 && request.into) {
    return std::to_string(request.into->size()) + " bytes at offset " +
           std::to_string(request.offset) + " lie outside the object" +
           (response.object_size ? " of " + std::to_string(*response.object_size) : "");
  }
  const std::string code = code_of(response);
  if (!is_refusal(response) && code.empty()) {
    return response.failure;
  }
  std::string cause = "the server answered " + std::to_string(response.status);
  if (!code.empty()) {
    cause += " " + code + " (" + text_of(response.text, "Message") + ")";
  }
  return cause;
}

std::string advice_on(const Request& request, const Response& response, const Settings& settings) {
  const std::string_view region = response.header("x-amz-bucket-region");
  if (!region.empty() && region != settings.region) {
    return "; the bucket is in the region " + std::string(region);
  }
  if (response.status / 100 == 3) {
    return "; a redirect is never followed, so name the bucket's own endpoint";
  }
  return refuses_credentials(request, response) ? "; check the credentials and what they allow"
                                                : "";
}

// A server may quote what it was sent, and the secret key if it is careless.
std::string without_secrets(std::string text, const Credentials& credentials) {
  for (const std::string& plain : {credentials.token, credentials.secret}) {
    for (const std::string& secret : {plain, percent_encode(plain, Slashes::encode)}) {
      constexpr std::string_view mask = "[secret]";
      for (std::size_t at = 0; !secret.empty() && (at = text.find(secret, at)) != text.npos;) {
        text.replace(at, secret.size(), mask);
        at += mask.size();
      }
    }
  }
  return text;
}

}  // namespace

Service::Service(const S3Options& options)
    : options_(options),
      settings_(resolve_settings(options)),
      sessions_(settings_.endpoint.secure),
      credentials_(settings_.credentials) {}

std::string Service::url(std::string_view key) const {
  std::string url = settings_.endpoint.bucket_url + "/" + settings_.endpoint.prefix;
  url += key;
  if (key.empty()) {
    url.pop_back();
  }
  return printable(url);
}

Response Service::try_send(const Request& request) {
  int retries = std::min(options_.retries, request.cleans_up ? 1 : options_.retries);
  milliseconds timeout = options_.timeout;
  if (request.hurried) {
    retries = 0;
    timeout = std::min(timeout, milliseconds(300));
  }
  std::optional<InterruptScope> uninterrupted;
  if (request.cleans_up) {
    uninterrupted.emplace();
  }
  bool renewed = false;
  for (int attempts = 1;; ++attempts) {
    const Credentials used = credentials();
    Response response = exchange(sessions_, {request, settings_, used, timeout, cancelled_});
    if (response.succeeded()) {
      return response;
    }
    if (request.body && may_take_effect(response)) {
      ++unsettled_writes_;
    }
    if (refuses_credentials(request, response) && !std::exchange(renewed, true) &&
        try_renew(used)) {
      continue;
    }
    retries -= response.ending == Response::Ending::stalled ? 2 : 1;
    if (retries < 0 || !may_pass(response) || cancelled_) {
      response.failure = without_secrets(
          cause_of(request, response) + advice_on(request, response, settings_), used);
      response.attempts = attempts;
      return response;
    }
    back_off(attempts, response);
  }
}

Response Service::send(const Request& request) {
  Response response = try_send(request);
  if (!response.succeeded()) {
    fail(request, response);
  }
  return response;
}

void Service::fail(const Request& request, const Response& response) const {
  constexpr std::size_t longest_cause = 400;
  const std::string tries =
      response.attempts > 1 ? " in " + std::to_string(response.attempts) + " attempts" : "";
  throw Error(error_code_of(request, response),
              "cannot " + std::string(request.verb) + " " + url(request.key) + tries + ": " +
                  printable(response.failure.substr(0, longest_cause)));
}

Credentials Service::credentials() const {
  const std::lock_guard guard(lock_);
  return credentials_;
}

// Whatever hands out session tokens rewrites the file before the old one expires.
bool Service::try_renew(const Credentials& refused) {
  if (!settings_.renewed_from) {
    return false;
  }
  try {
    Credentials fresh = settings_.renewed_from->credentials();
    const std::lock_guard guard(lock_);
    credentials_ = std::move(fresh);
    return credentials_ != refused;
  } catch (const Error&) {
    return false;
  }
}

// The wait is partly random, so that clients that failed together do not return together.
void Service::back_off(int failures, const Response& response) const {
  const unsigned most = 50U << std::min(failures - 1, 6);
  const std::chrono::seconds asked(
      std::min<std::uint64_t>(to_number(response.header("retry-after")).value_or(0), 86400));
  const milliseconds wait = std::max(milliseconds(most - std::random_device()() % (most / 2)),
                                     std::min<milliseconds>(asked, options_.timeout));
  const auto end = std::chrono::steady_clock::now() + wait;
  for (auto now = end - wait; now < end && !cancelled_; now = std::chrono::steady_clock::now()) {
    interruptibly::sleep_for(std::min<interruptibly::Clock::duration>(end - now, milliseconds(50)));
  }
}

std::string unique_name() {
  std::random_device random;
  std::string name;
  while (name.size() < 32) {
    name += to_hex(std::uint64_t{1} << 32 | random()).substr(3);
  }
  return name;
}

}  // namespace tenure::s3
