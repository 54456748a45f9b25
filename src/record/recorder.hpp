// The wrapper behind `record`, with the choices that only a spec needs.
#pragma once

#include <memory>

#include "record/claim.hpp"
#include "tenure/allocator.hpp"

namespace tenure {

class Recording;

// An allocator that is the source of another is called under that one's lock, where the callback
// for sites must not run.
enum class Sites { ask, skip };

std::shared_ptr<Allocator> make_recorder(std::shared_ptr<Allocator> allocator,
                                         Destination destination, Sites sites);

// Tells a trace of blocks that do not come through its allocator, as those of a framework's private
// pools do not. Thread-safe.
class SideRecorder {
 public:
  explicit SideRecorder(const Allocator& allocator) noexcept;

  explicit operator bool() const noexcept { return recording_ != nullptr; }

  // These need a recording.
  void allocated(Address address, std::size_t size, Stream stream) const noexcept;
  void used(Address address, Stream stream) const noexcept;
  void freeing(Address address, Stream stream) const noexcept;

 private:
  Recording* recording_;
};

}  // namespace tenure
