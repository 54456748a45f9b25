// An object that is sent in parts. It appears when it is completed, and its parts are dropped from
// the server if anything fails before that. For one thread, though it uses several.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "storage/object/service.hpp"

namespace tenure::s3 {

class Upload {
 public:
  // `send_all` calls `send` until it has given `size` bytes.
  static void run(Service& service, std::string key, std::size_t size,
                  const std::function<void(Upload&)>& send_all);

  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;

  std::size_t part_size() const noexcept { return part_size_; }

  // The bytes that come next: whole parts, or all the rest.
  void send(const Pieces& bytes);

 private:
  Upload(Service& service, std::string key, std::size_t size);
  ~Upload();

  void complete();
  Request request(const char* method) const;

  Service& service_;
  std::string key_;
  std::size_t part_size_;
  std::string mark_ = unique_name();
  std::string id_;  // empty once there is nothing to abort
  std::vector<std::string> tags_;
  bool interrupted_ = false;
};

}  // namespace tenure::s3
