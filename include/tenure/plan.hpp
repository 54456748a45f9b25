// Fixed offsets in one arena for a workload that repeats: record a step, plan it, serve it.
// docs/plan.md has the method and the file format.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenure/allocator.hpp"
#include "tenure/source.hpp"

namespace tenure {

// A buffer that is in use from the time `lower` up to, and not including, `upper`.
struct Lifetime {
  std::int64_t lower = 0;
  std::int64_t upper = 0;
  std::size_t size = 0;
  std::size_t alignment = 1;            // any positive number
  std::optional<std::size_t> offset{};  // fixed in a problem; the answer in a plan

  friend bool operator==(const Lifetime&, const Lifetime&) = default;
};

enum class PlanStatus {
  optimal,     // proved: no plan is lower
  found,       // within the capacity, if one was given
  not_found,   // none within the capacity before the search was stopped; there may be one
  impossible,  // proved: no plan is within the capacity, or the fixed offsets collide
};

struct PlanProgress {
  std::size_t height_bytes = 0;  // of the best plan so far; 0 before the first
  std::size_t lower_bound_bytes = 0;
};

struct PlanOptions {
  std::optional<std::size_t> capacity{};   // stop at the first plan that fits, not at the lowest
  std::chrono::duration<double> time{10};  // the first plan is always finished
  unsigned threads = 0;                    // 0: one for each core that the process may use

  // Runs on the calling thread, about 20 times a second. Returning false stops the search.
  std::function<bool(const PlanProgress&)> progress{};
};

struct Plan {
  PlanStatus status = PlanStatus::impossible;

  // In the order given, with the offsets of the lowest plan that was found, even if that is above
  // the capacity. Empty if the fixed offsets collide.
  std::vector<Lifetime> buffers;
  std::size_t height_bytes = 0;
  std::size_t peak_live_bytes = 0;
  std::size_t lower_bound_bytes = 0;  // that, or the end of a fixed buffer if it is higher
  std::string reason;                 // why it is impossible

  bool fits() const noexcept { return status <= PlanStatus::found; }
};

// The result has passed `verify_plan`. A search that ends before its time gives the same plan each
// time, for the same number of threads. Throws `invalid_argument` for a buffer that makes no sense.
TENURE_API Plan make_plan(std::span<const Lifetime> buffers, const PlanOptions& options = {});

// Returns the height. Throws `invalid_argument`, naming the buffers, if one has no offset or is
// misaligned, or if two overlap.
TENURE_API std::size_t verify_plan(std::span<const Lifetime> buffers);

// A problem or a plan as MiniMalloc's CSV. Errors name the file and the line.
class TENURE_API PlanFile {
 public:
  explicit PlanFile(std::span<const Lifetime> buffers);

  static PlanFile read(const std::string& path);
  static PlanFile parse(std::string_view bytes, const std::string& name);

  const std::vector<Lifetime>& buffers() const noexcept { return buffers_; }

  // Makes a plan a problem again: its offsets are no longer fixed.
  void clear_offsets() noexcept;

  // Writes this file's columns and the offsets of `plan`, which must be a plan of its buffers, and
  // is verified first. A regular file is replaced whole or not at all.
  void write(const std::string& path, std::span<const Lifetime> plan) const;

 private:
  PlanFile() = default;

  std::vector<Lifetime> buffers_;
  std::string header_;             // as CSV, without the offset
  std::vector<std::string> rows_;  // likewise
};

// An allocator for a dry run: it notes when each block comes and goes. Thread-safe.
class TENURE_API PlanRecorder : public Allocator {
 public:
  // In the order of their allocation. Those that are still live last to the end.
  virtual std::vector<Lifetime> buffers() const = 0;
};

// Its blocks come from `inner`. Without one they are simulated: they have addresses and no bytes.
TENURE_API std::shared_ptr<PlanRecorder> plan_recorder(std::shared_ptr<Allocator> inner = {},
                                                       std::size_t alignment = 256);

// What `planned(SOURCE, plan=FILE)` opens. It takes the plan's height from the source at once, and
// serves requests from the buffers in the order of their `lower`, round and round. A request that
// is too large for its buffer, or whose bytes are still in use, goes to a pool on the same source.
TENURE_API std::shared_ptr<Allocator> planned_allocator(std::shared_ptr<Source> source,
                                                        std::span<const Lifetime> plan);

TENURE_API std::string_view to_string(PlanStatus status) noexcept;
TENURE_API std::ostream& operator<<(std::ostream& out, PlanStatus status);
TENURE_API std::ostream& operator<<(std::ostream& out, const Lifetime& buffer);
TENURE_API std::ostream& operator<<(std::ostream& out, const Plan& plan);

}  // namespace tenure
