// What an agent shares with the registrations and remote storages that may outlive it.
#pragma once

#include <memory>
#include <span>

#include "core/fork_guard.hpp"
#include "storage/remote/engine_thread.hpp"

namespace tenure {

struct __attribute__((visibility("hidden"))) TransferAgent::State
    : std::enable_shared_from_this<State> {
  // It is closed when the program exits, if not before, and never destroyed in a forked child.
  static std::shared_ptr<State> start(const std::string& name, const AgentOptions& options);

  State(const std::string& name, const AgentOptions& options);

  // Both throw in a forked child, which has no such thread and must touch none of its locks.
  void require_own() const;
  remote::EngineThread& thread();

  void close() noexcept;

  // Afterwards no peer reaches the memory of that generation.
  void revoke(std::uint64_t generation, bool is_part) noexcept;

  Transfer transfer(remote::Direction direction, std::span<const TransferPair> batch,
                    const TransferOptions& options);

  // Returns the peer's name when it has answered.
  std::string add_peer(std::string_view metadata);

  // Brings the job's deadline forward to now, if it has not ended.
  void cancel(const std::weak_ptr<remote::Job>& job) noexcept;

  const ForkGuard fork_guard{false};
  remote::Self self;
  std::atomic<std::uint64_t> interrupts{0};  // of waits for its transfers

 private:
  void post(std::shared_ptr<remote::Job> job);

  remote::EngineThread thread_;
};

// Throws `not_found` unless the engine knows the peer.
void require_peer(const remote::Engine& engine, const std::string& peer);

}  // namespace tenure
