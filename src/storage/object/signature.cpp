#include "storage/object/signature.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/text.hpp"

namespace tenure::s3 {
namespace {

constexpr const char* unsigned_payload = "UNSIGNED-PAYLOAD";

std::string sha256(const tenure_curl_calls& calls, std::string_view text) {
  std::string digest(TENURE_CURL_SHA256_SIZE, '\0');
  calls.sha256(text.data(), text.size(), digest.data());
  return digest;
}

// RFC 2104. OpenSSL's own stops working once the process has begun to exit.
std::string hmac(const tenure_curl_calls& calls, std::string key, std::string_view text) {
  constexpr std::size_t block_size = 64;
  key = key.size() > block_size ? sha256(calls, key) : key;
  key.resize(block_size);
  const auto digest = [&](char pad, std::string_view rest) {
    std::string padded = key;
    for (char& byte : padded) {
      byte = static_cast<char>(byte ^ pad);
    }
    return sha256(calls, padded.append(rest));
  };
  return digest(0x5c, digest(0x36, text));
}

std::string hex_digits(std::string_view bytes) {
  std::string digits;
  for (const char byte : bytes) {
    digits += to_hex(0x100U | static_cast<unsigned char>(byte)).substr(3);
  }
  return digits;
}

std::string time_stamp(std::time_t time) {
  std::tm parts{};
  ::gmtime_r(&time, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y%m%dT%H%M%SZ", &parts)};
}

// As libcurl would send it: without the port, if that is the scheme's own.
std::string host_header(std::string_view origin) {
  const std::string_view port = origin.starts_with("https") ? ":443" : ":80";
  origin.remove_suffix(origin.ends_with(port) ? port.size() : 0);
  return "Host: " + std::string(origin.substr(origin.find("://") + 3));
}

}  // namespace

std::vector<std::string> sign(Unsigned request, const Credentials& credentials,
                              const tenure_curl_calls& calls) {
  const std::string_view url = request.url;
  const std::size_t path = url.find('/', url.find("://") + 3);
  const std::size_t query = std::min(url.find('?'), url.size());
  const std::string stamp = time_stamp(request.time);
  std::vector<std::string> headers = std::move(request.headers);
  headers.push_back(host_header(url.substr(0, path)));
  headers.push_back("x-amz-date: " + stamp);
  headers.push_back(std::string("x-amz-content-sha256: ") + unsigned_payload);
  if (!credentials.token.empty()) {
    headers.push_back("x-amz-security-token: " + credentials.token);
  }

  std::map<std::string, std::string_view> sorted;
  for (const std::string_view line : headers) {
    const std::size_t colon = line.find(':');
    sorted[to_lower(line.substr(0, colon))] = strip(line.substr(colon + 1));
  }
  std::string canonical(request.method);
  canonical.append("\n").append(url.substr(path, query - path)).append("\n");
  canonical.append(url.substr(std::min(query + 1, url.size()))).append("\n");
  std::string names;
  for (const auto& [name, value] : sorted) {
    canonical.append(name).append(":").append(value).append("\n");
    names.append(names.empty() ? "" : ";").append(name);
  }
  canonical += "\n" + names + "\n" + unsigned_payload;

  std::string key = "AWS4" + credentials.secret;
  std::string scope;
  for (const std::string_view part : std::initializer_list<std::string_view>{
           std::string_view(stamp).substr(0, 8), request.region, "s3", "aws4_request"}) {
    key = hmac(calls, key, part);
    scope.append(scope.empty() ? "" : "/").append(part);
  }
  const std::string text =
      "AWS4-HMAC-SHA256\n" + stamp + "\n" + scope + "\n" + hex_digits(sha256(calls, canonical));
  headers.push_back("Authorization: AWS4-HMAC-SHA256 Credential=" + credentials.key_id + "/" +
                    scope + ", SignedHeaders=" + names +
                    ", Signature=" + hex_digits(hmac(calls, key, text)));
  return headers;
}

}  // namespace tenure::s3
