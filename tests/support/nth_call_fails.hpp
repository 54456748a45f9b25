// A source that passes calls on to another, and fails one of them. Not thread-safe.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "support/strict_source.hpp"
#include "tenure/error.hpp"
#include "tenure/source.hpp"

namespace tenure::test {

class NthCallFails final : public Source {
 public:
  // The first call is number 1.
  NthCallFails(std::shared_ptr<Source> inner, std::size_t nth, Fault fault)
      : Source({.place = inner->place()}, inner->meter().capacity()),
        inner_(std::move(inner)),
        nth_(nth),
        fault_(fault) {}

  bool fired() const { return calls_ >= nth_; }

  std::optional<Storage> try_allocate(std::size_t size) override {
    if (++calls_ != nth_) {
      return inner_->try_allocate(size);
    }
    if (fault_ == Fault::exception) {
      throw Error(ErrorCode::driver, "the source was told to fail");
    }
    return std::nullopt;
  }

 private:
  std::shared_ptr<Source> inner_;
  std::size_t nth_;
  Fault fault_;
  std::size_t calls_ = 0;
};

}  // namespace tenure::test
