// Reads and writes the memory of other processes, and lets them reach what is registered here.
//
// A thread of its own moves the bytes and serves its peers, so the owner of the memory does nothing
// for a transfer. Thread-safe. A forked child cannot use it. docs/remote.md says what a peer is
// trusted with.
#pragma once

#include <chrono>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenure/exporter.hpp"
#include "tenure/transfer.hpp"

namespace tenure {

enum class TransferEngine : std::uint8_t { ucx, nixl };

struct AgentOptions {
  TransferEngine engine = TransferEngine::ucx;

  // Where it listens and connects, such as "eth0" or "mlx5_0:1". With none it opens no port, and
  // reaches only this machine.
  std::vector<std::string> interfaces{};

  bool shared_memory = true;  // for peers on this machine
  std::chrono::milliseconds timeout{30'000};

  // libnixl_capi.so, or the folder that NIXL's wheel is installed in. By default it is looked for.
  std::string nixl_path{};
};

struct Notification {
  std::string agent;  // that sent it
  std::string message;

  friend bool operator==(const Notification&, const Notification&) = default;
};

class TENURE_API TransferAgent final : public Exporter {
 public:
  struct State;

  // Throws `invalid_configuration`, or `transport` if the engine is not installed or cannot start.
  explicit TransferAgent(const std::string& name, const AgentOptions& options = {});
  TransferAgent(const TransferAgent&) = delete;
  TransferAgent& operator=(const TransferAgent&) = delete;
  ~TransferAgent() override;

  // Disconnects every peer, and fails the transfers that have not ended. Storages may outlive it.
  void close() noexcept;
  bool closed() const noexcept;

  std::string name() const override;
  TransferEngine engine() const noexcept;
  Export export_memory(const Region& region, const Descriptor& memory) override;

  // For a peer's `add_peer`; the caller carries it there. NIXL's covers what is registered now.
  std::string metadata() const;

  // Returns the peer's name, and replaces an earlier peer of that name. Throws `invalid_argument`
  // for damaged metadata, and `transport` for a peer that cannot be reached.
  std::string add_peer(std::string_view metadata);

  // Its transfers fail. Throws `not_found`.
  void remove_peer(const std::string& peer);

  // All descriptors of a batch are of one agent. They throw for what is wrong on this side, and
  // leave the rest to `Transfer::wait`.
  [[nodiscard]] Transfer read(std::span<const TransferPair> batch,
                              const TransferOptions& options = {});
  [[nodiscard]] Transfer write(std::span<const TransferPair> batch,
                               const TransferOptions& options = {});
  [[nodiscard]] Transfer read(const View& to, const Descriptor& from,
                              const TransferOptions& options = {});
  [[nodiscard]] Transfer write(const Descriptor& to, const View& from,
                               const TransferOptions& options = {});

  // A storage of the remote kind, for `copy` and `fill`. They send no notification.
  Storage open(const Descriptor& remote);

  // The oldest that has not been taken, after waiting up to `patience` for one.
  std::optional<Notification> next_notification(std::chrono::milliseconds patience = {});

 private:
  std::shared_ptr<State> state_;
};

// Reads what `to_string` writes, in any letter case. Throws `invalid_argument`.
TENURE_API TransferEngine parse_engine(std::string_view text);

TENURE_API std::string_view to_string(TransferEngine engine) noexcept;
TENURE_API std::ostream& operator<<(std::ostream& out, TransferEngine engine);
TENURE_API std::ostream& operator<<(std::ostream& out, const Notification& notification);
TENURE_API std::ostream& operator<<(std::ostream& out, const TransferAgent& agent);

}  // namespace tenure
