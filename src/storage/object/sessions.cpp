#include "storage/object/sessions.hpp"

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include "base/undo.hpp"
#include "os/module.hpp"
#include "tenure/error.hpp"
#include "tenure/s3.hpp"

namespace tenure::s3 {
namespace {

// The TLS library takes itself apart at exit, which may be before a static object's destructor.
std::atomic<bool> tls_is_gone{false};

struct CurlModule {
  CurlModule() {
    std::string reason;
    const auto* found = static_cast<const tenure_curl_calls*>(
        try_load_module("libtenure_curl.so", TENURE_CURL_SYMBOL, reason));
    if (found == nullptr) {
      problem = "S3 needs libtenure_curl.so, which did not load (" + reason +
                "). On Debian or Ubuntu: apt-get install libcurl4-openssl-dev libssl-dev, "
                "and build again";
    } else if (const char* failure = found->start()) {
      problem = std::string("S3 cannot start: ") + failure;
    } else {
      calls = found;
      std::atexit([] { tls_is_gone = true; });  // runs before the handler that `start` added
    }
  }

  const tenure_curl_calls* calls = nullptr;
  std::string problem;
};

// A lock that fork waits for, unlike the one of a static variable.
Lock& module_lock = *new Lock;

const CurlModule& curl_module() {
  const std::lock_guard guard(module_lock);
  static const auto* const module = new CurlModule;
  return *module;
}

const tenure_curl_calls& required_calls() {
  const CurlModule& module = curl_module();
  if (module.calls == nullptr) {
    throw Error(ErrorCode::invalid_configuration, module.problem);
  }
  return *module.calls;
}

}  // namespace

Sessions::Sessions(bool secure) : calls_(required_calls()), secure_(secure) {}

Sessions::~Sessions() {
  for (const Idle& idle : idle_) {
    if (idle.fork_depth == fork_depth() && usable()) {
      calls_.close(idle.session);
    }
  }
}

bool Sessions::usable() const noexcept {
  return !secure_ || !tls_is_gone;
}

int Sessions::perform(const tenure_curl_request& request, std::string& message) {
  if (!usable()) {
    throw Error(ErrorCode::not_accessible,
                "S3: there is no TLS once the process has begun to exit");
  }
  std::array<char, TENURE_CURL_MESSAGE_SIZE> text{};
  tenure_curl_session* const session = take();
  const int result = calls_.perform(session, &request, text.data());
  give_back(session);
  message = text.data();
  return result;
}

tenure_curl_session* Sessions::take() {
  {
    const std::lock_guard guard(lock_);
    if (!idle_.empty() && idle_.back().fork_depth == fork_depth()) {
      tenure_curl_session* const session = idle_.back().session;
      idle_.pop_back();
      return session;
    }
  }
  if (tenure_curl_session* const session = calls_.open()) {
    return session;
  }
  throw Error(ErrorCode::transport, "S3: libcurl lacks the memory or descriptors for a connection");
}

void Sessions::give_back(tenure_curl_session* session) noexcept {
  const bool kept = succeeds([&] {
    const std::lock_guard guard(lock_);
    idle_.push_back({session, fork_depth()});
  });
  if (!kept) {
    calls_.close(session);
  }
}

}  // namespace tenure::s3

std::optional<std::string> tenure::s3_problem() {
  const s3::CurlModule& module = s3::curl_module();
  return module.calls == nullptr ? std::optional(module.problem) : std::nullopt;
}
