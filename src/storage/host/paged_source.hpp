// What `host` and `shm` have in common: a storage is a reservation with every page committed.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "tenure/host.hpp"

namespace tenure {

// Throws `invalid_configuration` if the kernel refuses. Does nothing without a node.
void bind_to_node(Address address, std::size_t size, std::optional<int> node);

class PagedSource : public Source {
 public:
  std::size_t largest_request() const noexcept final;
  std::optional<Storage> try_allocate(std::size_t size) final;
  std::unique_ptr<VirtualMemory> try_reserve(std::size_t pages) final;

 protected:
  PagedSource(SourceTraits traits, const HostOptions& options);

  std::optional<int> numa_node() const noexcept { return numa_node_; }

 private:
  // `size` is a multiple of `page_size`, and the result is aligned to `alignment`.
  virtual std::unique_ptr<VirtualMemory> try_reserve_bytes(std::size_t size, std::size_t page_size,
                                                           std::size_t alignment) = 0;

  std::optional<int> numa_node_;
};

}  // namespace tenure
