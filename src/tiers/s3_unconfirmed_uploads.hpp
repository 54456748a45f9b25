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

class UnconfirmedUploads {
 public:
  struct Upload {
    std::string name;
    S3Header header;
    bool erased = false;
  };

  void add(const std::string& name, const S3Header& header) {
    const std::lock_guard guard(mutex_);
    std::vector<Upload>& uploads = uploads_[header.id];
    if (std::ranges::none_of(
            uploads, [&](const Upload& one) { return one.name == name && one.header == header; })) {
      uploads.push_back({name, header});
    }
  }

  void note_erasure(const BlockId& id) {
    visit(id, [](Upload& upload) { upload.erased = true; });
  }

  void note_clearing(Key space) {
    const std::lock_guard guard(mutex_);
    for (auto& [id, uploads] : uploads_) {
      for (Upload& upload : uploads) {
        upload.erased = upload.erased || id.space == space;
      }
    }
  }

  // Bytes that are put again are welcome, whichever upload brings them.
  void note_write(const S3Header& header) {
    visit(header.id,
          [&](Upload& upload) { upload.erased = upload.erased && upload.header != header; });
  }

  std::vector<Upload> erased(const BlockId& id) {
    std::vector<Upload> found;
    visit(id, [&](const Upload& upload) {
      if (upload.erased) {
        found.push_back(upload);
      }
    });
    return found;
  }

  std::vector<BlockIo> erased_blocks() {
    const std::lock_guard guard(mutex_);
    std::vector<BlockIo> blocks;
    for (const auto& [id, uploads] : uploads_) {
      if (std::ranges::any_of(uploads, &Upload::erased)) {
        blocks.push_back({.id = id});
      }
    }
    return blocks;
  }

 private:
  template <typename Visitor>
  void visit(const BlockId& id, Visitor visitor) {
    const std::lock_guard guard(mutex_);
    if (const auto found = uploads_.find(id); found != uploads_.end()) {
      std::ranges::for_each(found->second, visitor);
    }
  }

  std::mutex mutex_;
  std::unordered_map<BlockId, std::vector<Upload>, BlockHash> uploads_;
};

}  // namespace tenure
