#include "storage/object/listing.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "storage/object/endpoint.hpp"
#include "storage/object/xml.hpp"

namespace tenure::s3 {

std::optional<ListingPage> read_listing(std::string_view xml) {
  ListingPage page;
  if (strip(text_of(xml, "IsTruncated")) == "true") {
    page.next = text_of(xml, "NextContinuationToken");
  }
  // Some servers ignore the request to encode the keys. Amazon writes a space as a plus.
  const bool encoded = strip(text_of(xml, "EncodingType")) == "url";
  while (const std::optional<std::string_view> entry = take_element(xml, "Contents")) {
    std::string key = text_of(*entry, "Key");
    const std::optional<std::uint64_t> size = to_number(strip(text_of(*entry, "Size")));
    if (key.empty() || !size) {
      return std::nullopt;
    }
    if (encoded) {
      std::replace(key.begin(), key.end(), '+', ' ');
      key = percent_decode(key);
    }
    page.objects.push_back({std::move(key), *size});
  }
  return page;
}

}  // namespace tenure::s3
