// What a storage needs from whoever makes it reachable by other processes. `TransferAgent` is one;
// implement it to get descriptors for an engine of your own. An implementation is thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tenure/descriptor.hpp"
#include "tenure/storage.hpp"

namespace tenure {

class PartExporter;

struct Export {
  // Destroying it takes the memory back from peers, and may happen after the exporter is gone.
  std::unique_ptr<Registration> handle;

  std::uint64_t generation = 0;  // for its descriptors

  // Without one, the descriptors of an arena buffer last as long as those of its storage.
  std::shared_ptr<const PartExporter> parts{};
};

class TENURE_API PartExporter {
 public:
  virtual ~PartExporter() = default;

  // For a part that has a life of its own, when it first gives a descriptor.
  virtual Export export_part(const Region& part) const = 0;
};

class TENURE_API Exporter {
 public:
  virtual ~Exporter() = default;

  // What peers know it by, and the key of its registrations.
  virtual std::string name() const = 0;

  // Called by `Storage::register_with`. `memory` describes the region, and has no generation yet.
  virtual Export export_memory(const Region& region, const Descriptor& memory) = 0;
};

}  // namespace tenure
