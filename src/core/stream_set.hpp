// The streams that a caller has registered with an allocator. Not thread-safe.
#pragma once

#include <set>

#include "base/text.hpp"
#include "tenure/error.hpp"
#include "tenure/stream.hpp"

namespace tenure {

class StreamSet {
 public:
  void add(Stream stream) {
    if (!streams_.insert(stream).second) {
      throw Error(ErrorCode::already_registered,
                  "stream " + to_hex(stream.handle) + " is already registered");
    }
  }

  void remove(Stream stream) {
    if (streams_.erase(stream) == 0) {
      throw Error(ErrorCode::not_registered,
                  "stream " + to_hex(stream.handle) + " is not registered");
    }
  }

 private:
  std::set<Stream> streams_;
};

}  // namespace tenure
