// One agent of NIXL's with its UCX back end, and one transfer of such an agent.
//
// NIXL's C interface only says that a call failed, and logs the cause to standard error.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "storage/remote/engine.hpp"
#include "storage/remote/nixl_api.hpp"
#include "storage/remote/passage.hpp"

namespace tenure::remote::nixl {

using Owned = std::unique_ptr<void, int (*)(Handle)>;

struct Span {
  std::span<const std::byte> bytes;
  std::uint64_t device_id = 0;
};

// Destroying it closes its connections, after which no transfer touches this process's memory.
class Agent {
 public:
  Agent(const Api& api, const Self& self);

  std::string metadata() const;
  std::string load(std::string_view metadata) const;  // returns the peer's name

  void add_memory(std::span<const Span> spans) const;
  void remove_memory(std::span<const Span> spans) const noexcept;

  void notify(const std::string& peer, const std::string& message) const;

  // Whether there were any.
  bool take_notifications(const std::function<void(Notification)>& take) const;

 private:
  friend class Request;

  Owned list_of(std::span<const Span> spans) const;

  const Api& api_;
  Owned handle_;
};

// It must be released before its agent is destroyed. One that had not ended by then must itself
// outlive the agent, since it holds staging memory.
class Request {
 public:
  explicit Request(std::shared_ptr<Job> job) : job_(std::move(job)) {}

  Job& job() const noexcept { return *job_; }

  // Throws before anything is sent. If it is `staged`, NIXL never sees the job's own memory.
  void prepare(const Agent& agent, bool staged);

  // For one that is staged: ends the job, and lets the transfer run on.
  void abandon(Fault fault);
  bool abandoned() const noexcept { return abandoned_; }
  std::size_t size() const noexcept;

  // Both give NIXL's status.
  int post(const Agent& agent) const;
  int status(const Agent& agent) const;

  void store() const;
  void release(const Agent& agent) noexcept;

  // Only once it has ended, or was never posted.
  void deregister(const Agent& agent) noexcept;

 private:
  std::shared_ptr<Job> job_;
  std::vector<Passage> passages_;
  std::vector<Span> registered_;
  Handle handle_ = nullptr;
  bool abandoned_ = false;
};

}  // namespace tenure::remote::nixl
