// Behind `tenure.TransferAgent`.
#pragma once

#include <memory>

#include "gil.hpp"
#include "tenure/transfer_agent.hpp"

namespace tenure::python {

struct AgentObject {
  void close() const {
    unlocked([&] { agent->close(); });
  }

  bool closed() const noexcept { return agent->closed(); }

  std::shared_ptr<TransferAgent> agent;
};

}  // namespace tenure::python
