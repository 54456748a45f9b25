#include "tiers/s3_outage.hpp"

#include "os/thread.hpp"

namespace tenure {
namespace {

constexpr std::chrono::milliseconds wait_for_probe{250};

S3Options without_retries(S3Options options) {
  options.retries = 0;
  return options;
}

}  // namespace

S3Outage::S3Outage(S3Options options, Probe attempt)
    : client_(without_retries(std::move(options))), attempt_(attempt) {}

S3Outage::~S3Outage() {
  client_.service().cancel();
  if (prober_.joinable()) {
    prober_.join();
  }
}

void S3Outage::note(const Error& error) {
  if (error.code() == ErrorCode::transport) {
    const std::lock_guard guard(mutex_);
    cause_ = error.what();
  }
}

void S3Outage::require_none() {
  std::unique_lock lock(mutex_);
  if (!cause_) {
    return;
  }
  if (!probing_) {
    if (prober_.joinable()) {
      prober_.join();  // it has released the lock for the last time
    }
    prober_ = start_thread("tenure-s3", [this] { probe(); });
    probing_ = true;
    wait_until_ = std::chrono::steady_clock::now() + wait_for_probe;
  }
  const auto until = wait_until_;
  probed_.wait_until(lock, until, [this] { return !probing_ || !cause_; });
  if (cause_) {
    throw Error(ErrorCode::transport, "S3 is still unavailable: " + *cause_);
  }
}

void S3Outage::probe() noexcept {
  bool answered = false;
  try {
    attempt_(client_);
    answered = true;
  } catch (const Error& error) {
    answered = error.code() != ErrorCode::transport;  // calls will meet that refusal themselves
  } catch (const std::exception&) {
  }
  const std::lock_guard guard(mutex_);
  if (answered) {
    cause_.reset();
  }
  probing_ = false;
  probed_.notify_all();
}

}  // namespace tenure
