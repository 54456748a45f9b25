// Any bytes are safe as an answer's XML, a credentials file, a URL and a stored block. Each input
// goes to all four, and the seeds choose which of them gets far.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "fuzz/target.hpp"
#include "storage/object/listing.hpp"
#include "storage/object/settings.hpp"
#include "storage/object/xml.hpp"
#include "tenure/error.hpp"
#include "tiers/s3_format.hpp"

namespace tenure::test {
namespace {

void fuzz_xml(std::string_view bytes) {
  require(s3::text_of(bytes, "Message").size() <= bytes.size(), "references only shrink a text");
  if (const auto page = s3::read_listing(bytes)) {
    for (const ObjectInfo& object : page->objects) {
      require(!object.key.empty(), "a listed object has a key");
    }
  }
  require(s3::text_of(s3::make_element("A", bytes), "A") == bytes, "an element reads back");
  if (!bytes.empty()) {
    const auto page = s3::read_listing(
        "<EncodingType>url</EncodingType><Contents><Size>1</Size>" +
        s3::make_element("Key", s3::percent_encode(bytes, s3::Slashes::keep)) + "</Contents>");
    require(page && page->objects.at(0).key == bytes, "a key reads back from a listing");
  }
}

void fuzz_credentials(std::string_view bytes) {
  static const int file = ::memfd_create("credentials", 0);
  require(::ftruncate(file, 0) == 0 &&
              ::pwrite(file, bytes.data(), bytes.size(), 0) == static_cast<ssize_t>(bytes.size()),
          "the input can be written");
  const std::string path = "/dev/fd/" + std::to_string(file);
  try {
    const s3::Credentials found = s3::Profile{"default", path, path}.credentials();
    const std::string all = found.key_id + found.secret + found.token;
    require(!found.key_id.empty() && !found.secret.empty(), "credentials are complete");
    require(std::all_of(all.begin(), all.end(), [](char c) { return c >= ' ' && c <= '~'; }),
            "credentials fit in a header");
  } catch (const Error& error) {
    require(std::strstr(error.what(), "hush") == nullptr, "no error quotes the file");
  }
}

// It is only parsed: no client is made.
void fuzz_url(std::string_view bytes) {
  try {
    const s3::Endpoint found = s3::parse_endpoint({.url = std::string(bytes)}, "http://localhost");
    require(found.bucket_url.find_first_of("@?# \r\n") == std::string::npos, "a URL is plain");
    require(!s3::has_dot_segment(found.prefix), "a prefix stays in its bucket");
  } catch (const Error&) {
  }
}

// The tier compares the header that it got with one that it makes.
void fuzz_block(std::span<const std::byte> bytes) {
  S3Header header;
  if (bytes.size() <= sizeof header) {
    return;
  }
  std::memcpy(&header, bytes.data(), sizeof header);
  const std::span<const std::byte> block = bytes.subspan(sizeof header);
  require(header != S3Header::of(header.id, block, header.layout) ||
              std::string_view(reinterpret_cast<const char*>(block.data()), block.size()) ==
                  "sixteen KV bytes",
          "no block but the seed's is sound");
}

void fuzz_s3(std::string_view bytes) {
  fuzz_xml(bytes);
  fuzz_credentials(bytes);
  fuzz_url(bytes);
  fuzz_block(std::as_bytes(std::span(bytes)));
}

const FuzzTarget s3_target("s3", fuzz_s3);

}  // namespace
}  // namespace tenure::test
