// A batch of reads or writes that a `TransferAgent` has started.
#pragma once

#include <chrono>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>

#include "tenure/descriptor.hpp"
#include "tenure/storage.hpp"
#include "tenure/stream.hpp"

namespace tenure {

// The sizes are equal. The local side may be of any kind, and need not be registered.
struct TransferPair {
  View local;
  Descriptor remote;
};

struct TransferOptions {
  std::optional<std::chrono::milliseconds> timeout{};  // by default the agent's

  // The peer gets it once, after all bytes have moved. It replaces that of the descriptors.
  std::optional<std::string> notification{};

  Stream stream{};  // the host first waits for its work on the local memory
};

// It ends by its deadline, and after that Tenure no longer touches the local memory. It keeps the
// local views alive, so destroying it waits for that end. If a wait for any of its agent's
// transfers was interrupted since it began, that cancels it instead. Move-only; the const functions
// are thread-safe. One that was never started has succeeded.
class TENURE_API Transfer {
 public:
  struct State;

  Transfer() noexcept;
  explicit Transfer(std::unique_ptr<State> state) noexcept;
  Transfer(Transfer&& other) noexcept;
  Transfer& operator=(Transfer&& other) noexcept;
  ~Transfer();

  // Whether it has ended, well or badly, after waiting up to `patience` for that.
  bool done(std::chrono::milliseconds patience = {}) const;

  // Throws if it failed: `transport` for a peer that is lost or late, `not_registered` for a stale
  // descriptor, `out_of_bounds` and `read_only`. Any part of the bytes may then have moved.
  void wait() const;

 private:
  friend TENURE_API std::ostream& operator<<(std::ostream& out, const Transfer& transfer);

  std::unique_ptr<State> state_;
};

}  // namespace tenure
