// Objects in an S3 store: written whole, and read by range.
//
// Everything here is thread-safe, works in a forked child, and returns when it is done. It contacts
// only the endpoint that the caller names. Credentials come from the AWS variables or files, and
// appear in no message. A refusal by the server is `not_found`, `not_accessible`, `out_of_bounds`
// or `operation_failed`; a failure that outlasts the retries is `transport`. docs/s3.md has more.
#pragma once

#include <chrono>
#include <cstddef>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenure/source.hpp"
#include "tenure/stream.hpp"

namespace tenure {

namespace s3 {
class Client;
}

// An empty text means that the AWS variables and files decide.
struct S3Options {
  std::string url;         // http[s]://host[:port]/bucket[/prefix], or s3://bucket[/prefix]
  std::string endpoint{};  // http[s]://host[:port], for an s3:// URL
  std::string region{};
  std::string profile{};
  std::string ca_file{};                      // the authorities to trust, in place of the system's
  bool anonymous = false;                     // sign nothing, for a public bucket
  bool virtual_host = false;                  // the bucket is the first part of the host's name
  std::chrono::milliseconds timeout{10'000};  // for which a request may make no progress
  int retries = 5;                            // of each request; one that timed out costs two
  std::size_t part_size = 16 * MiB;           // larger transfers go in parts
  int connections = 8;                        // the most that one call uses at once
};

struct ObjectInfo {
  std::string key;
  std::size_t size = 0;

  friend bool operator==(const ObjectInfo&, const ObjectInfo&) = default;
};

// The objects under a URL's prefix, with keys relative to it. Copies share their connections.
class TENURE_API Bucket {
 public:
  // Contacts nothing. Throws `invalid_configuration`.
  explicit Bucket(const S3Options& options);

  // With the endpoint and the prefix.
  std::string url() const;

  // Makes the bucket, unless it is there and is the caller's.
  void create() const;

  // Any kind of local memory, after the work on `stream`. Others see all of it or none.
  void put(std::string_view key, const View& from, Stream stream = {}) const;

  // Fills `to` from the object's bytes at `offset`. After a failure its contents are unspecified.
  void get(std::string_view key, const View& to, std::size_t offset = 0, Stream stream = {}) const;

  // Nothing if there is no such object.
  std::optional<std::size_t> size_of(std::string_view key) const;

  // A missing object is no error.
  void remove(std::string_view key) const;

  // All whose keys start with `prefix`, sorted by key.
  std::vector<ObjectInfo> list(std::string_view prefix = {}) const;

  // A storage for an object that persists. With a size it contacts nothing, and a copy to all of
  // it makes or replaces the object. Reading fails once the object has another size.
  Storage open(std::string_view key, std::optional<std::size_t> size = {}) const;

 private:
  std::shared_ptr<s3::Client> client_;
};

// Temporary objects, which read as zeros until they are written and are deleted with their storage.
// Throws unless it can list the bucket.
TENURE_API std::shared_ptr<Source> s3_source(const S3Options& options,
                                             std::size_t capacity = unlimited);

// Nothing if S3 can be used here. Otherwise why not, and what to do about it. Contacts nothing.
TENURE_API std::optional<std::string> s3_problem();

TENURE_API std::ostream& operator<<(std::ostream& out, const Bucket& bucket);
TENURE_API std::ostream& operator<<(std::ostream& out, const ObjectInfo& object);

}  // namespace tenure
