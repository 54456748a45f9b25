// A source with no bytes that notes what it is asked, and can be told to fail one call.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "support/strict_source.hpp"
#include "tenure/error.hpp"
#include "tenure/null.hpp"

namespace tenure::test {

class RecordingSource final : public Source {
 public:
  RecordingSource() : Source({.place = {Kind::null}}, TiB) {}

  void fail_after(std::size_t calls_that_succeed, Fault fault = Fault::refusal) {
    failing_call_ = requests.size() + calls_that_succeed + 1;
    fault_ = fault;
  }

  bool fired() const { return requests.size() >= failing_call_; }
  std::size_t bytes_out() const { return inner_->meter().used(); }

  void flush() override { ++flushes; }

  std::optional<Storage> try_allocate(std::size_t size) override {
    requests.push_back(size);
    if (requests.size() != failing_call_) {
      return inner_->try_allocate(size);
    }
    if (fault_ == Fault::exception) {
      throw Error(ErrorCode::driver, "injected fault");
    }
    return std::nullopt;
  }

  std::vector<std::size_t> requests;
  int flushes = 0;

 private:
  std::shared_ptr<Source> inner_ = null_source();
  std::size_t failing_call_ = 0;
  Fault fault_ = Fault::refusal;
};

}  // namespace tenure::test
