#include "tenure/graph_memory.hpp"

#include <exception>
#include <utility>

#include "allocators/pool/pool_state.hpp"

namespace tenure {

GraphMemory::GraphMemory(std::shared_ptr<Pool> pool)
    : pool_(as_pool(std::move(pool))), id_(pool_->state_->open_graph()) {}

GraphMemory::~GraphMemory() {
  pool_->state_->close_graph(id_);
}

void GraphMemory::release(Stream stream) {
  pool_->state_->release_graph(id_, stream);
}

std::size_t GraphMemory::size() const {
  return pool_->state_->graph_bytes(id_);
}

GraphCapture::GraphCapture(GraphMemory& memory)
    : pool_(memory.pool_), id_(memory.id_), exceptions_(std::uncaught_exceptions()) {
  pool_->state_->begin_capture(id_);
}

GraphCapture::GraphCapture(GraphMemory& memory, Stream stream) : GraphCapture(memory) {
  add_stream(stream);
}

GraphCapture::~GraphCapture() {
  std::uncaught_exceptions() > exceptions_ ? abort() : end();
}

void GraphCapture::add_stream(Stream stream) {
  if (!pool_) {
    throw Error(ErrorCode::invalid_argument, "the capture is over");
  }
  pool_->state_->add_stream(id_, stream);
}

void GraphCapture::end() noexcept {
  if (const std::shared_ptr<Pool> pool = std::exchange(pool_, nullptr)) {
    pool->state_->end_capture(id_, true);
  }
}

void GraphCapture::abort() noexcept {
  if (const std::shared_ptr<Pool> pool = std::exchange(pool_, nullptr)) {
    pool->state_->end_capture(id_, false);
  }
}

}  // namespace tenure
