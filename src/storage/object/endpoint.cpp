#include "storage/object/endpoint.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>

#include "base/text.hpp"
#include "storage/object/xml.hpp"
#include "tenure/error.hpp"

namespace tenure::s3 {
namespace {

constexpr std::string_view url_forms =
    "write http[s]://host[:port]/bucket[/prefix] or s3://bucket[/prefix]";

bool is_name_part(char c) {
  return (to_lower(c) >= 'a' && to_lower(c) <= 'z') || is_digit(c) || c == '.' || c == '-' ||
         c == '_';
}

bool is_name(std::string_view text) {
  return !text.empty() && std::all_of(text.begin(), text.end(), is_name_part) && text[0] != '.';
}

std::string_view take_until(std::string_view& text, std::string_view mark) {
  const std::string_view first = text.substr(0, text.find(mark));
  text.remove_prefix(std::min(text.size(), first.size() + mark.size()));
  return first;
}

struct Url {
  std::string scheme;
  std::string host;
  std::string port;  // with its colon
  std::string path;  // decoded, with no slash at either end
};

Url split_url(std::string_view text, const std::string& role) {
  if (text.find_first_of("@?#") != text.npos) {
    refuse_configuration(
        "the " + role +
        " has an '@', a '?' or a '#': credentials belong in the AWS variables or "
        "the credentials file, and in a prefix these are written %40, %3F and %23");
  }
  text = strip(text);
  const bool has_scheme = text.find("://") != text.npos;
  Url url{.scheme = to_lower(take_until(text, "://")), .host = {}, .port = {}, .path = {}};
  if (!has_scheme || (url.scheme != "http" && url.scheme != "https" && url.scheme != "s3")) {
    refuse_configuration("the " + role + " starts with none of http://, https:// and s3://");
  }
  const std::string_view authority = take_until(text, "/");
  const bool bracketed = authority.starts_with('[');
  url.host = authority.substr(0, bracketed ? authority.find(']') + 1 : authority.find(':'));
  url.port = authority.substr(url.host.size());
  in6_addr ignored{};
  if (bracketed ? url.host.empty() ||
                      ::inet_pton(AF_INET6, url.host.substr(1, url.host.size() - 2).c_str(),
                                  &ignored) != 1
                : !is_name(url.host)) {
    refuse_configuration("the " + role + " names no valid " +
                         (url.scheme == "s3" ? "bucket; " : "host; ") + std::string(url_forms));
  }
  if (!url.port.empty() && (url.scheme == "s3" || url.port[0] != ':' ||
                            to_number(url.port.substr(1)).value_or(0) - 1 >= 65535)) {
    refuse_configuration("the " + role + " has a bad port; " + std::string(url_forms));
  }
  while (text.ends_with('/')) {
    text.remove_suffix(1);
  }
  url.path = percent_decode(text);
  if (has_dot_segment(url.path)) {
    refuse_configuration("a part of the " + role + " is '.' or '..'");
  }
  return url;
}

// Amazon's hosts are [bucket.]s3[.dualstack][.region].amazonaws.com, or s3-region in older names.
struct AmazonHost {
  bool names_bucket = false;
  std::string region{};
};

AmazonHost read_amazon_host(const std::string& host) {
  const std::size_t end = host.rfind(".amazonaws.com");
  if (!host.ends_with(".amazonaws.com") && !host.ends_with(".amazonaws.com.cn")) {
    return {};
  }
  const std::string labels = "." + host.substr(0, end) + ".";
  const std::size_t service = std::max(labels.rfind(".s3.") + 1, labels.rfind(".s3-") + 1);
  if (service == 0 || labels.find(".vpce.") != labels.npos) {
    return {};
  }
  std::string last = labels.substr(labels.rfind('.', labels.size() - 2) + 1);
  last.pop_back();
  last.erase(0, last.starts_with("s3-") ? 3 : 0);
  const bool is_region = std::count(last.begin(), last.end(), '-') >= 2 && is_digit(last.back());
  return {service > 1, is_region ? last : ""};
}

// A proxy would connect for us, so a literal address is checked here too.
bool is_metadata_host(const std::string& host) {
  sockaddr_in four{};
  sockaddr_in6 six{};
  four.sin_family = AF_INET;
  six.sin6_family = AF_INET6;
  if (host.starts_with('[')) {
    ::inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &six.sin6_addr);
    return is_metadata_address(reinterpret_cast<const sockaddr&>(six));
  }
  return ::inet_aton(host.c_str(), &four.sin_addr) != 0 &&
         is_metadata_address(reinterpret_cast<const sockaddr&>(four));
}

bool is_loopback(const std::string& host) {
  in_addr four{};
  return host == "localhost" || host.ends_with(".localhost") || host == "[::1]" ||
         (::inet_pton(AF_INET, host.c_str(), &four) == 1 && host.starts_with("127."));
}

Url server_for(const Url& url, const S3Options& options, std::string_view fallback) {
  if (url.scheme != "s3") {
    if (!options.endpoint.empty()) {
      refuse_configuration("`endpoint` goes with an s3:// URL, and this one names its own");
    }
    return {url.scheme, url.host, url.port, ""};
  }
  if (options.endpoint.empty() && fallback.empty()) {
    refuse_configuration(
        "an s3:// URL needs an endpoint, such as https://s3.us-east-1.amazonaws.com: "
        "give `endpoint`, or set AWS_ENDPOINT_URL");
  }
  Url server = split_url(options.endpoint.empty() ? fallback : options.endpoint, "endpoint");
  if (server.scheme == "s3") {
    refuse_configuration("the endpoint must start with http:// or https://");
  }
  server.host.insert(0, options.virtual_host ? url.host + "." : "");
  return server;
}

}  // namespace

Endpoint parse_endpoint(const S3Options& options, std::string_view fallback) {
  const Url url = split_url(options.url, "URL");
  const Url server = server_for(url, options, fallback);
  const std::string host = to_lower(server.host);
  if (is_metadata_host(host)) {
    refuse_configuration(host + " is an instance-metadata address, which is never contacted");
  }
  const AmazonHost amazon = read_amazon_host(host);
  std::string base = server.scheme + "://" + host + server.port;
  base += server.path.empty() ? "" : "/" + percent_encode(server.path, Slashes::keep);
  std::string_view prefix = url.path;
  if (!options.virtual_host && !amazon.names_bucket) {
    const std::string_view bucket = url.scheme == "s3" ? url.host : take_until(prefix, "/");
    if (!is_name(bucket)) {
      refuse_configuration("the URL names no valid bucket; " + std::string(url_forms));
    }
    base.append("/").append(bucket);
  }
  return {.bucket_url = std::move(base),
          .prefix = prefix.empty() ? "" : std::string(prefix) + "/",
          .region = amazon.region,
          .loopback = is_loopback(host),
          .secure = server.scheme == "https"};
}

std::string percent_encode(std::string_view text, Slashes slashes) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string encoded;
  for (const char c : text) {
    if (is_name_part(c) || c == '~' || (c == '/' && slashes == Slashes::keep)) {
      encoded += c;
    } else {
      const auto byte = static_cast<unsigned char>(c);
      encoded += {'%', digits[byte >> 4], digits[byte & 15]};
    }
  }
  return encoded;
}

std::string percent_decode(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool starts = text[at] == '%' && at + 2 < text.size();
    const auto byte = starts ? to_number(text.substr(at + 1, 2), 16) : std::nullopt;
    plain += byte ? static_cast<char>(*byte) : text[at];
    at += byte ? 2 : 0;
  }
  return plain;
}

bool has_dot_segment(std::string_view path) {
  std::string parts = "/" + std::string(path) + "/";
  std::replace(parts.begin(), parts.end(), '\\', '/');  // as SeaweedFS does
  return parts.find("/./") != parts.npos || parts.find("/../") != parts.npos;
}

bool is_metadata_address(const sockaddr& address) noexcept {
  using namespace std::string_view_literals;
  const auto* raw = reinterpret_cast<const char*>(&address);
  sa_family_t family = 0;
  std::memcpy(&family, raw + offsetof(sockaddr, sa_family), sizeof family);
  std::string_view bytes;
  if (family == AF_INET) {
    bytes = {raw + offsetof(sockaddr_in, sin_addr), 4};
  } else if (family == AF_INET6) {
    bytes = {raw + offsetof(sockaddr_in6, sin6_addr), 16};
    // An IPv4 address may be mapped (::ffff:0:0/96) or translated (64:ff9b::/96).
    if (!bytes.starts_with("\0\0\0\0\0\0\0\0\0\0\xff\xff"sv) &&
        !bytes.starts_with("\0\x64\xff\x9b\0\0\0\0\0\0\0\0"sv)) {
      return bytes.starts_with("\xfd\x00\x0e\xc2"sv) ||                // fd00:ec2::/32
             bytes == "\xfd\x20\0\xce\0\0\0\0\0\0\0\0\0\0\x02\x54"sv;  // fd20:ce::254
    }
    bytes.remove_prefix(12);
  }
  return bytes.starts_with("\xa9\xfe") ||
         bytes == "\x64\x64\x64\xc8";  // 169.254/16, 100.100.100.200
}

void refuse_configuration(const std::string& reason) {
  throw Error(ErrorCode::invalid_configuration, "S3: " + reason);
}

}  // namespace tenure::s3
