// The operations of S3 on host memory, for `Bucket` and for the block store. Thread-safe.
//
// A large transfer goes in parts on several connections. Its parts are all of one version of the
// object, or it fails; a failed upload leaves the object as it was.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/unmapped_storage.hpp"
#include "storage/object/service.hpp"

namespace tenure::s3 {

// As far as the server tells.
struct Version {
  std::optional<std::uint64_t> size;
  std::string tag;

  friend bool operator==(const Version&, const Version&) = default;
};

class Client {
 public:
  explicit Client(const S3Options& options) : service_(options) {}

  Service& service() noexcept { return service_; }

  void put(std::string_view key, const Pieces& bytes);

  // `to` is not empty.
  Version get(std::string_view key, std::uint64_t offset, const Pieces& to);

  // The same for bytes that are not all in host memory at once.
  void put_in_steps(std::string_view key, std::size_t size, const UnmappedObject::Step& give);
  Version get_in_steps(std::string_view key, std::uint64_t offset, std::size_t size,
                       const UnmappedObject::Step& take);

  std::optional<std::size_t> size_of(std::string_view key);
  void remove(std::string_view key);
  std::vector<ObjectInfo> list(std::string_view prefix);

  // The first key with the prefix that sorts after `after`.
  std::optional<std::string> next_key(std::string_view prefix, std::string_view after);

  void create_bucket();

  // Throws unless the endpoint answers, the bucket is there and the credentials may list it.
  void check_access();

  // For destructors: it gives up soon.
  void try_remove(std::string_view key) noexcept;

  // Throws `invalid_argument` for a key that S3 does not allow, or that could leave the prefix.
  std::string checked_key(std::string_view key) const;

 private:
  std::string key_to_write(std::string_view key, std::size_t size) const;
  Request listing(std::string_view prefix) const;
  void require_same(std::string_view key, const Version& first, const Version& later) const;

  Service service_;
};

}  // namespace tenure::s3
