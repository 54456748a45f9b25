// Notes every slice of a persistent pool that is reserved or bound while a graph is recorded.
//
// Open it before the driver's capture begins, since it waits for the device. From then on, reusing
// and freeing make no driver call, and cleanup does nothing. A slice that is freed inside is reused
// only on the capture's own stream, and not at all if both the host and a device can address it.
//
// A pool has one open capture at most. One thread owns the object; any may use the pool meanwhile.
// Closing takes time in proportion to the slices touched.
#pragma once

#include <iosfwd>
#include <memory>
#include <vector>

#include "tenure/persistent/slice.hpp"

namespace tenure {

class TENURE_API Capture {
 public:
  // Throws `operation_failed` if another is open, or the stream is capturing already.
  explicit Capture(PersistentPool& pool, Stream stream = {});
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() { abort(); }

  bool open() const noexcept { return state_ != nullptr; }

  // One handle to each noted slice, to be kept as long as the graph. The stream must outlast them,
  // unless they are given another. Throws `operation_failed` if it is not open.
  [[nodiscard]] std::vector<SliceHandle> finish();

  // Holds nothing, and leaves the pool as if the same calls had been made with no capture. So the
  // slices made inside stay until a cleanup, and a run under an aborted capture primes the pool.
  void abort() noexcept;

 private:
  std::shared_ptr<persistent::State> state_;
};

TENURE_API std::ostream& operator<<(std::ostream& out, const Capture& capture);

}  // namespace tenure
