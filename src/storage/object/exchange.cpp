#include "storage/object/exchange.hpp"

#include <array>
#include <exception>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "storage/object/signature.hpp"
#include "storage/object/xml.hpp"
#include "tenure/interrupt.hpp"

namespace tenure::s3 {
namespace {

using Ending = Response::Ending;

constexpr std::size_t longest_text = 32 * MiB;  // a page of 1,000 escaped keys is under 7 MiB
constexpr std::size_t longest_headers = 256 * KiB;
constexpr std::uint64_t least_progress = 4 * KiB;  // in each timeout, so that a trickle ends too

// The query is sorted, and each name has its '=', as in the text that is signed.
std::string url_of(const Request& request, const Endpoint& endpoint) {
  std::string url = endpoint.bucket_url;
  if (!request.key.empty()) {
    url += "/" + percent_encode(endpoint.prefix + request.key, Slashes::keep);
  } else if (std::count(url.begin(), url.end(), '/') == 2) {
    url += '/';
  }
  char separator = '?';
  for (const auto& [name, value] : request.query) {
    url += std::exchange(separator, '&') + name + "=" + percent_encode(value, Slashes::encode);
  }
  return url;
}

std::vector<std::string> headers_of(const Request& request) {
  std::vector<std::string> headers = request.headers;
  if (request.into) {
    headers.push_back("Range: bytes=" + std::to_string(request.offset) + "-" +
                      std::to_string(request.offset + request.into->size() - 1));
  }
  return headers;
}

// The part of the object that a body holds.
struct Extent {
  std::uint64_t first = 0;
  std::optional<std::uint64_t> length;
  std::optional<std::uint64_t> object_size;
};

// Nothing if the headers do not say, or contradict each other.
std::optional<Extent> extent_of(const Response& response) {
  const std::optional<std::uint64_t> length = to_number(response.header("content-length"));
  const std::string_view range = response.header("content-range");
  if (range.empty()) {
    return response.status == 200 ? std::optional(Extent{0, length, length}) : std::nullopt;
  }
  const std::size_t dash = range.find('-');
  const std::size_t slash = range.find('/', dash);
  if (!range.starts_with("bytes ") || slash == range.npos) {
    return std::nullopt;
  }
  const auto first = to_number(range.substr(6, dash - 6));
  const auto last = to_number(range.substr(dash + 1, slash - dash - 1));
  if (!first || !last || *last < *first || (length && *length != *last - *first + 1)) {
    return std::nullopt;
  }
  return Extent{*first, *last - *first + 1, to_number(range.substr(slash + 1))};
}

class Exchange {
 public:
  explicit Exchange(const Attempt& attempt) : attempt_(attempt), request_(attempt.request) {}

  Response run(Sessions& sessions) {
    const Settings& settings = attempt_.settings;
    const std::string url = url_of(request_, settings.endpoint);
    tenure_curl_request request{
        .method = request_.method,
        .url = url.c_str(),
        .headers = nullptr,
        .ca_file = settings.ca_file.empty() ? nullptr : settings.ca_file.c_str(),
        .no_proxy = settings.endpoint.loopback,
        .body_size = request_.body ? static_cast<std::int64_t>(request_.body->size()) : -1,
        .context = this,
        .may_connect = call<&Exchange::may_connect>,
        .give_body = call<&Exchange::give_body>,
        .take_header = call<&Exchange::take_header>,
        .take_body = call<&Exchange::take_body>,
        .go_on = call<&Exchange::go_on>};
    std::vector<std::string> headers = headers_of(request_);
    std::string message;
    int result = TENURE_CURL_STOPPED;
    if (add_checksum(sessions.calls(), request, headers)) {
      if (!attempt_.credentials.key_id.empty()) {
        headers =
            sign({request_.method, url, std::move(headers), settings.region, std::time(nullptr)},
                 attempt_.credentials, sessions.calls());
      }
      std::vector<const char*> lines(headers.size() + 1);
      std::transform(headers.begin(), headers.end(), lines.begin(),
                     [](const std::string& line) { return line.c_str(); });
      request.headers = lines.data();
      result = sessions.perform(request, message);
    }
    if (thrown_) {
      std::rethrow_exception(thrown_);
    }
    if (result != TENURE_CURL_DONE && message.starts_with("Unsupported proxy")) {
      // libcurl goes on to quote the variable, with its password.
      stop(Ending::hopeless,
           "libcurl cannot use the proxy in http_proxy, https_proxy or all_proxy");
    } else if (result == TENURE_CURL_BROKEN || result == TENURE_CURL_HOPELESS) {
      stop(result == TENURE_CURL_BROKEN ? Ending::broken : Ending::hopeless, message);
    }
    check_body();
    return std::move(response_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  // No exception may cross libcurl.
  template <auto Method, typename Result, typename... Arguments>
  static Result call(void* context, Arguments... arguments) noexcept {
    auto& self = *static_cast<Exchange*>(context);
    try {
      return (self.*Method)(arguments...);
    } catch (...) {
      self.thrown_ = std::current_exception();
      return {};
    }
  }

  // The server then refuses bytes that were damaged on their way. Object Lock takes no put without.
  bool add_checksum(const tenure_curl_calls& calls, const tenure_curl_request& request,
                    std::vector<std::string>& headers) {
    if (request_.body && std::string_view(request_.method) == "PUT") {
      std::array<char, TENURE_CURL_MD5_TEXT_SIZE> text{};
      if (!calls.md5(&request, text.data())) {
        return false;
      }
      headers.push_back(std::string("Content-MD5: ") + text.data());
      marked_bytes_ = 0;
    }
    return true;
  }

  bool stop(Ending ending, const std::string& failure) {
    if (response_.ending == Ending::complete) {
      response_.ending = ending;
      response_.failure = failure;
    }
    return false;
  }

  bool may_connect(const sockaddr* address) {
    return !is_metadata_address(*address) ||
           stop(Ending::hopeless, "its address is for instance metadata, and is never contacted");
  }

  std::size_t give_body(std::uint64_t offset, char* bytes, std::size_t size) {
    return request_.body->read(offset, bytes, size);
  }

  bool take_header(const char* bytes, std::size_t size) {
    const std::string_view line(bytes, size);
    if (line.starts_with("HTTP/")) {  // there is another after "100 Continue"
      response_.headers.clear();
      response_.status =
          static_cast<int>(to_number(line.substr(line.find(' ') + 1, 3)).value_or(0));
    } else if (const std::size_t colon = line.find(':'); colon != line.npos) {
      response_.headers[to_lower(line.substr(0, colon))] = strip(line.substr(colon + 1));
    }
    header_bytes_ += size;
    return header_bytes_ <= longest_headers || stop(Ending::broken, "its headers do not end");
  }

  // A gateway may put its own page, or an error, in the object's place. Those have no ETag.
  bool has_object() const {
    const std::string_view type = response_.header("content-type");
    const bool is_page = response_.status == 200 && response_.header("etag").empty() &&
                         (type.find("/xml") != type.npos || type.starts_with("text/html"));
    return request_.into && response_.status / 100 == 2 && !is_page;
  }

  // Whether the body has the range that was asked for.
  bool place_body() {
    if (!(extent_ = extent_of(response_)) || extent_->first > request_.offset) {
      return stop(Ending::broken, "the server did not send the range that was asked for");
    }
    response_.object_size = extent_->object_size;
    if (!within(request_.offset, request_.into->size(), extent_->object_size.value_or(unlimited))) {
      response_.status = 416;
      return false;
    }
    return true;
  }

  bool take_body(const char* bytes, std::size_t size) {
    if (!extent_ && !has_object()) {
      response_.text.append(bytes, size);
      return response_.text.size() <= longest_text ||
             stop(Ending::broken, "its answer does not end");
    }
    if (!extent_ && !place_body()) {
      return false;
    }
    const std::uint64_t start = request_.offset - extent_->first;  // of what is wanted, in the body
    const std::uint64_t end = start + request_.into->size();
    const std::size_t skipped = std::min(size, saturating_subtract(start, body_bytes_));
    received_ += request_.into->write(received_, {bytes + skipped, size - skipped});
    body_bytes_ += size;
    if (body_bytes_ > extent_->length.value_or(unlimited)) {
      return stop(Ending::broken, "the server sent more than the range that it announced");
    }
    return body_bytes_ <= end;  // a server that ignores the range may have gigabytes more
  }

  bool go_on(std::uint64_t bytes_moved) {
    check_interrupt();
    if (attempt_.cancelled && !request_.cleans_up) {
      return stop(Ending::hopeless, "it was cancelled");
    }
    const Clock::time_point now = Clock::now();
    if (bytes_moved >= marked_bytes_ + least_progress) {
      marked_bytes_ = bytes_moved;
      marked_at_ = now;
    }
    const std::chrono::milliseconds timeout = attempt_.timeout * request_.slowness;
    return now - marked_at_ <= timeout ||
           stop(Ending::stalled,
                "it timed out, with no progress for " + std::to_string(timeout.count()) + " ms");
  }

  // A body with no length ends without complaint wherever it is cut.
  void check_body() {
    if (!response_.succeeded()) {
      return;
    }
    if (has_object() && (extent_ || place_body()) && received_ != request_.into->size()) {
      stop(Ending::broken, "the answer ended after " + std::to_string(received_) + " of " +
                               std::to_string(request_.into->size()) + " bytes");
    } else if (!has_object() && (request_.into || has_element(response_.text, "Error"))) {
      stop(Ending::broken, "the server answered " + std::to_string(response_.status) +
                               " with an error or a page of its own");
    } else if (!request_.document.empty() && !has_element(response_.text, request_.document)) {
      stop(Ending::broken, "the answer is not a complete " + std::string(request_.document));
    }
  }

  const Attempt& attempt_;
  const Request& request_;
  Response response_;
  std::exception_ptr thrown_;
  std::optional<Extent> extent_;
  std::size_t header_bytes_ = 0;
  std::uint64_t body_bytes_ = 0;
  std::size_t received_ = 0;
  std::uint64_t marked_bytes_ = 0;
  Clock::time_point marked_at_ = Clock::now();
};

}  // namespace

std::string_view Response::header(const std::string& lower_case_name) const {
  const auto found = headers.find(lower_case_name);
  return found != headers.end() ? std::string_view(found->second) : std::string_view();
}

Response exchange(Sessions& sessions, const Attempt& attempt) {
  return Exchange(attempt).run(sessions);
}

}  // namespace tenure::s3
