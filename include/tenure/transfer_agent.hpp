// An engine that moves bytes to and from other processes. Tenure ships none; an implementation
// must be thread-safe.
#pragma once

#include <memory>
#include <string>

#include "tenure/descriptor.hpp"
#include "tenure/storage.hpp"

namespace tenure {

class TENURE_API TransferAgent {
 public:
  virtual ~TransferAgent() = default;

  // What peers know it by, and the key of its registrations.
  virtual std::string name() const = 0;

  // Called by `Storage::register_with`. Destroying the result takes the registration back, and may
  // happen after the agent is gone.
  virtual std::unique_ptr<Registration> register_memory(const Descriptor& memory) = 0;

  // They return when the bytes have moved. The sizes are equal, and `local` is registered here.
  virtual void read(const View& local, const Descriptor& remote) = 0;
  virtual void write(const Descriptor& remote, const View& local) = 0;
};

}  // namespace tenure
