#include "tenure/source.hpp"

#include <ostream>
#include <utility>

#include "tenure/error.hpp"

namespace tenure {

Source::Source(SourceTraits traits, std::size_t capacity)
    : traits_(traits), meter_(std::make_shared<Meter>(capacity)) {}

std::string Source::name() const {
  return to_string(place());
}

std::size_t Source::available() const {
  return meter_->capacity() - meter_->used();
}

Storage Source::allocate(std::size_t size) {
  if (std::optional<Storage> storage = try_allocate(size)) {
    return std::move(*storage);
  }
  throw OutOfMemory(size > largest_request() ? ErrorCode::too_large : ErrorCode::out_of_memory,
                    name() + " cannot supply " + format_size(size) + ": " +
                        format_size(meter_->used()) + " of its " + format_size(meter_->capacity()) +
                        " are in use");
}

std::unique_ptr<VirtualMemory> Source::try_reserve(std::size_t /*pages*/) {
  return nullptr;
}

std::ostream& operator<<(std::ostream& out, const Source& source) {
  return out << source.name();
}

}  // namespace tenure
