// All of a pool's tenants, by the numbers that their handles hold. Needs the pool's lock.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "allocators/pool/graph.hpp"
#include "allocators/pool/grower.hpp"

namespace tenure::pool {

class Tenants {
 public:
  explicit Tenants(Space& space) noexcept : space_(space) {}

  std::uint64_t add(std::unique_ptr<Tenant> tenant);

  // Gives the number to another tenant. The first stays until it has nothing left.
  void replace(std::uint64_t id, std::unique_ptr<Tenant> tenant);

  Graph& graph(std::uint64_t id) const { return static_cast<Graph&>(*all_.at(id)); }
  Grower& grower(std::uint64_t id) const { return static_cast<Grower&>(*all_.at(id)); }

  void begin_capture(Graph& graph);
  void end_capture(Graph& graph, bool keep) noexcept;
  void add_stream(Graph& graph, Stream stream);
  Graph* find_capture(std::uint64_t id) const noexcept;
  const std::vector<Graph*>& captures() const noexcept { return capturing_; }
  bool any_capture() const noexcept { return !capturing_.empty(); }

  // The graph that the stream is being captured into, if any.
  Graph* capture_of(Stream stream);

  // Says that some tenant may have surplus.
  void note_surplus() noexcept { any_surplus_ = true; }
  bool any_surplus() const noexcept { return any_surplus_; }

  // Takes back the surplus that nothing uses any more, and `require`s the marks of the rest.
  // True if there was any to take.
  bool tidy(const Tenant* except = nullptr);

  template <typename Visitor>
  void visit(Visitor visit) const {
    for (const auto& entry : all_) {
      visit(*entry.second);
    }
  }

 private:
  // True if the tenant can go.
  bool tidy_one(Tenant& tenant);

  Space& space_;
  std::map<std::uint64_t, std::unique_ptr<Tenant>> all_;
  std::vector<Graph*> capturing_;
  std::uint64_t last_id_ = 0;
  bool any_surplus_ = false;
};

}  // namespace tenure::pool
