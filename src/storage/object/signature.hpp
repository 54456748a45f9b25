// Signature Version 4, in a request's headers.
//
// libcurl can sign too, but its versions disagree on how: 8.14 to 8.18 sign a '+' in a query as a
// space. Here the signed text is the text that is sent, on every version.
#pragma once

#include <ctime>
#include <string>
#include <string_view>
#include <vector>

#include "storage/object/curl_module.h"
#include "storage/object/settings.hpp"

namespace tenure::s3 {

struct Unsigned {
  std::string_view method;
  std::string_view url;  // with every escape in place, and its query sorted with a '=' to each name
  std::vector<std::string> headers;  // as "Name: value"
  std::string_view region;
  std::time_t time = 0;
};

// All of its headers, with those that the signature needs. The body is not signed.
std::vector<std::string> sign(Unsigned request, const Credentials& credentials,
                              const tenure_curl_calls& calls);

}  // namespace tenure::s3
