// One page of a bucket's listing, as ListObjectsV2 gives it. Any input is safe to pass.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenure/s3.hpp"

namespace tenure::s3 {

struct ListingPage {
  std::vector<ObjectInfo> objects;
  std::optional<std::string> next;  // the token of the next page, unless this is the last
};

// Nothing if an object lacks its key or its size.
std::optional<ListingPage> read_listing(std::string_view xml);

}  // namespace tenure::s3
