// Where a bucket is. A URL that could hold a secret is refused without being quoted.
#pragma once

#include <sys/socket.h>

#include <string>
#include <string_view>

#include "tenure/s3.hpp"

namespace tenure::s3 {

struct Endpoint {
  std::string bucket_url;  // encoded, with no slash at the end
  std::string prefix;      // not encoded; empty, or with a slash at the end
  std::string region;      // if the host's name tells
  bool loopback = false;
  bool secure = false;
};

// `fallback` is the endpoint for an s3:// URL if the options have none. Throws
// `invalid_configuration`.
Endpoint parse_endpoint(const S3Options& options, std::string_view fallback = {});

// Exactly as a signature wants it, so that a libcurl that signs the URL as it is given and one
// that encodes it again agree.
enum class Slashes { keep, encode };
std::string percent_encode(std::string_view text, Slashes slashes);

// A '%' that starts no escape stands for itself.
std::string percent_decode(std::string_view text);

// Whether a part of it is "." or "..", which libcurl, a proxy or a server would resolve.
bool has_dot_segment(std::string_view path);

// The ranges in which clouds offer a machine's own credentials.
bool is_metadata_address(const sockaddr& address) noexcept;

[[noreturn]] void refuse_configuration(const std::string& reason);

}  // namespace tenure::s3
