// The keys that `s3(...)` takes both as a source and as a tier.
#pragma once

#include <string_view>
#include <vector>

#include "spec/fields.hpp"
#include "tenure/s3.hpp"

namespace tenure {

inline std::vector<std::string_view> s3_keys(std::vector<std::string_view> more = {}) {
  more.insert(more.begin(), {"url", "endpoint", "region", "profile", "ca_file", "anonymous",
                             "virtual_host", "timeout_ms", "retries", "part_size", "connections"});
  return more;
}

inline S3Options s3_options(const Fields& fields) {
  S3Options options{.url = fields.text("url"),
                    .endpoint = fields.text_or("endpoint", ""),
                    .region = fields.text_or("region", ""),
                    .profile = fields.text_or("profile", ""),
                    .ca_file = fields.text_or("ca_file", ""),
                    .anonymous = fields.flag("anonymous").value_or(false),
                    .virtual_host = fields.flag("virtual_host").value_or(false)};
  if (const std::optional<int> timeout = fields.number("timeout_ms")) {
    options.timeout = std::chrono::milliseconds(*timeout);
  }
  options.retries = fields.number("retries").value_or(options.retries);
  options.part_size = fields.size("part_size").value_or(options.part_size);
  options.connections = fields.number("connections").value_or(options.connections);
  return options;
}

}  // namespace tenure
