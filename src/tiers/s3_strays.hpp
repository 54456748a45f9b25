// The uploads of which an attempt got no clear answer. The server may still carry that attempt out,
// at any time, and so bring back a block that has been erased since. Thread-safe.
#pragma once

#include <algorithm>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "tiers/block_index.hpp"
#include "tiers/s3_format.hpp"

namespace tenure {

class S3Strays {
 public:
  struct Stray {
    std::string name;
    S3Header header;
    bool erased = false;
  };

  void add(const std::string& name, const S3Header& header) {
    const std::lock_guard guard(mutex_);
    std::vector<Stray>& strays = strays_[header.id];
    if (std::ranges::none_of(
            strays, [&](const Stray& one) { return one.name == name && one.header == header; })) {
      strays.push_back({name, header});
    }
  }

  void note_erasure(const BlockId& id) {
    visit(id, [](Stray& stray) { stray.erased = true; });
  }

  // Bytes that are put again are welcome, whichever upload brings them.
  void note_write(const S3Header& header) {
    visit(header.id, [&](Stray& stray) { stray.erased = stray.erased && stray.header != header; });
  }

  std::vector<Stray> erased(const BlockId& id) {
    std::vector<Stray> found;
    visit(id, [&](const Stray& stray) {
      if (stray.erased) {
        found.push_back(stray);
      }
    });
    return found;
  }

  std::vector<BlockIo> erased_blocks() {
    const std::lock_guard guard(mutex_);
    std::vector<BlockIo> blocks;
    for (const auto& [id, strays] : strays_) {
      if (std::ranges::any_of(strays, &Stray::erased)) {
        blocks.push_back({.id = id});
      }
    }
    return blocks;
  }

 private:
  template <typename Visitor>
  void visit(const BlockId& id, Visitor visitor) {
    const std::lock_guard guard(mutex_);
    if (const auto found = strays_.find(id); found != strays_.end()) {
      std::ranges::for_each(found->second, visitor);
    }
  }

  std::mutex mutex_;
  std::unordered_map<BlockId, std::vector<Stray>, BlockHash> strays_;
};

}  // namespace tenure
