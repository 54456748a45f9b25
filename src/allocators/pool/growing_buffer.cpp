#include "tenure/growing_buffer.hpp"

#include <tuple>
#include <utility>

#include "allocators/pool/pool_state.hpp"

namespace tenure {

GrowingBuffer::GrowingBuffer(std::shared_ptr<Pool> pool, std::size_t max_size)
    : pool_(as_pool(std::move(pool))), max_size_(max_size) {
  std::tie(id_, address_) = pool_->state_->open_grower(max_size);
}

GrowingBuffer::~GrowingBuffer() {
  pool_->state_->close_grower(id_);
}

bool GrowingBuffer::try_resize(std::size_t size, Stream stream) {
  if (size > max_size_) {
    throw Error(ErrorCode::out_of_bounds, "a buffer of at most " + std::to_string(max_size_) +
                                              " bytes cannot grow to " + std::to_string(size));
  }
  const bool resized = pool_->state_->try_resize(id_, size, stream);
  size_ = resized ? size : size_;
  return resized;
}

void GrowingBuffer::resize(std::size_t size, Stream stream) {
  if (!try_resize(size, stream)) {
    throw pool_->out_of_memory(size - size_);
  }
}

}  // namespace tenure
