#include "storage/object/client.hpp"

#include <algorithm>
#include <memory>
#include <set>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "base/undo.hpp"
#include "storage/object/listing.hpp"
#include "storage/object/parallel.hpp"
#include "storage/object/upload.hpp"
#include "storage/object/xml.hpp"

namespace tenure::s3 {
namespace {

constexpr std::size_t longest_key = 1024;
constexpr std::size_t most_staged_parts = 4;

// Host memory for a few parts, through which a transfer of `size` bytes passes.
class Window {
 public:
  Window(std::size_t size, std::size_t part_size, const S3Options& options)
      : size_(size),
        step_(std::min(size,
                       part_size * std::min<std::size_t>(options.connections, most_staged_parts))),
        bytes_(new std::byte[step_]) {}

  void for_each_step(const UnmappedObject::Step& step) const {
    for (std::size_t done = 0; done < size_; done += step_) {
      step(done, {bytes_.get(), std::min(step_, size_ - done)});
    }
  }

 private:
  std::size_t size_;
  std::size_t step_;
  std::unique_ptr<std::byte[]> bytes_;
};

bool is_utf8(std::string_view text) {
  while (!text.empty() && utf8_length(text) != 0) {
    text.remove_prefix(utf8_length(text));
  }
  return text.empty();
}

}  // namespace

std::string Client::checked_key(std::string_view key) const {
  if (key.empty() || service_.settings().endpoint.prefix.size() + key.size() > longest_key) {
    throw Error(ErrorCode::invalid_argument,
                "the key " + quote(key) + " is empty, or longer than 1,024 bytes with its prefix");
  }
  if (has_dot_segment(key) || key.front() == '/' || key.find('\0') != key.npos) {
    throw Error(ErrorCode::invalid_argument,
                "the key " + quote(key) +
                    " starts with a slash, or has a NUL or a part that is '.' or '..'");
  }
  if (!is_utf8(key)) {
    throw Error(ErrorCode::invalid_argument, "the key " + quote(key) + " is not UTF-8");
  }
  return std::string(key);
}

// SeaweedFS would make a folder, report success, and drop the bytes.
std::string Client::key_to_write(std::string_view key, std::size_t size) const {
  if (key.ends_with('/') && size != 0) {
    throw Error(ErrorCode::invalid_argument,
                "the key " + quote(key) + " ends in a slash, so it is a folder and holds no bytes");
  }
  return checked_key(key);
}

void Client::put(std::string_view key, const Pieces& bytes) {
  const std::string name = key_to_write(key, bytes.size());
  if (bytes.size() <= service_.options().part_size) {
    service_.send({.method = "PUT", .verb = "put", .key = name, .body = bytes});
    return;
  }
  Upload::run(service_, name, bytes.size(), [&](Upload& upload) { upload.send(bytes); });
}

void Client::put_in_steps(std::string_view key, std::size_t size,
                          const UnmappedObject::Step& give) {
  const auto pass = [&](std::size_t part_size, const auto& send) {
    const Window window(size, part_size, service_.options());
    window.for_each_step([&](std::size_t done, std::span<std::byte> bytes) {
      give(done, bytes);
      send(Pieces(bytes));
    });
  };
  if (size <= service_.options().part_size) {
    pass(size, [&](const Pieces& bytes) { put(key, bytes); });
    return;
  }
  Upload::run(service_, key_to_write(key, size), size, [&](Upload& upload) {
    pass(upload.part_size(), [&](const Pieces& bytes) { upload.send(bytes); });
  });
}

Version Client::get(std::string_view key, std::uint64_t offset, const Pieces& to) {
  const std::size_t part_size = service_.options().part_size;
  std::vector<Version> versions(divide_up(to.size(), part_size));
  in_parallel(versions.size(), service_.options().connections, [&](std::size_t index) {
    const Response response = service_.send({.key = checked_key(key),
                                             .into = to.part(index * part_size, part_size),
                                             .offset = offset + index * part_size});
    versions[index] = {response.object_size, std::string(response.header("etag"))};
  });
  for (const Version& version : versions) {
    require_same(key, versions.front(), version);
  }
  return versions.front();
}

Version Client::get_in_steps(std::string_view key, std::uint64_t offset, std::size_t size,
                             const UnmappedObject::Step& take) {
  Version first;
  const Window window(size, service_.options().part_size, service_.options());
  window.for_each_step([&](std::size_t done, std::span<std::byte> bytes) {
    const Version version = get(key, offset + done, Pieces(bytes));
    first = done == 0 ? version : first;
    require_same(key, first, version);
    take(done, bytes);
  });
  return first;
}

void Client::require_same(std::string_view key, const Version& first, const Version& later) const {
  if (later != first) {
    throw Error(ErrorCode::operation_failed,
                service_.url(key) + " was replaced while it was being read");
  }
}

std::optional<std::size_t> Client::size_of(std::string_view key) {
  const Request request{.method = "HEAD", .verb = "find", .key = checked_key(key)};
  const Response response = service_.try_send(request);
  if (response.status == 404) {
    return std::nullopt;
  }
  if (!response.succeeded()) {
    service_.fail(request, response);
  }
  if (const auto size = to_number(response.header("content-length"))) {
    return size;
  }
  throw Error(ErrorCode::transport, "the server gave no size for " + service_.url(key));
}

void Client::remove(std::string_view key) {
  const Request request{.method = "DELETE", .verb = "delete", .key = checked_key(key)};
  const Response response = service_.try_send(request);
  if (!response.succeeded() && text_of(response.text, "Code") != "NoSuchKey") {
    service_.fail(request, response);
  }
}

void Client::try_remove(std::string_view key) noexcept {
  succeeds(
      [&] { service_.try_send({.method = "DELETE", .key = checked_key(key), .cleans_up = true}); });
}

Request Client::listing(std::string_view prefix) const {
  Request request{.verb = "list", .query = {{"list-type", "2"}}, .document = "ListBucketResult"};
  request.query["encoding-type"] = "url";  // XML cannot hold every character that a key can
  if (std::string all = service_.settings().endpoint.prefix + std::string(prefix); !all.empty()) {
    request.query["prefix"] = std::move(all);
  }
  return request;
}

std::vector<ObjectInfo> Client::list(std::string_view prefix) {
  const std::string& root = service_.settings().endpoint.prefix;
  const std::string wanted = root + std::string(prefix);
  const auto flaw = [&](const char* words) {
    return Error(ErrorCode::transport, "the listing of " + service_.url() + " " + words);
  };
  std::vector<ObjectInfo> objects;
  std::set<std::string> tokens{""};
  for (Request request = listing(prefix);;) {
    const std::optional<ListingPage> page = read_listing(service_.send(request).text);
    if (!page) {
      throw flaw("has an object with no key or no size");
    }
    for (const auto& [key, size] : page->objects) {
      if (key.starts_with(wanted) && key != root) {  // consoles make an object of each folder
        objects.push_back({key.substr(root.size()), size});
      }
    }
    if (!page->next) {
      break;
    }
    const auto [token, is_new] = tokens.insert(*page->next);
    if (!is_new) {
      throw flaw("does not lead on to its next page");
    }
    request.query["continuation-token"] = *token;
  }
  std::sort(objects.begin(), objects.end(),
            [](const ObjectInfo& a, const ObjectInfo& b) { return a.key < b.key; });
  return objects;
}

std::optional<std::string> Client::next_key(std::string_view prefix, std::string_view after) {
  const std::string& root = service_.settings().endpoint.prefix;
  const std::string start = root + std::string(after);
  Request request = listing(prefix);
  request.query["start-after"] = start;
  request.query["max-keys"] = "1";
  const std::optional<ListingPage> page = read_listing(service_.send(request).text);
  if (page && page->objects.empty() && !page->next) {
    return std::nullopt;
  }
  if (!page || page->objects.empty() || page->objects.front().key <= start ||
      !page->objects.front().key.starts_with(root + std::string(prefix))) {
    throw Error(ErrorCode::transport,
                "the listing of " + service_.url() + " does not start where it was asked to");
  }
  return page->objects.front().key.substr(root.size());
}

void Client::check_access() {
  Request request = listing("");
  request.query["max-keys"] = "1";
  service_.send(request);
}

void Client::create_bucket() {
  const std::string& region = service_.settings().region;
  const std::string where = region == "us-east-1" ? ""
                                                  : "<CreateBucketConfiguration>" +
                                                        make_element("LocationConstraint", region) +
                                                        "</CreateBucketConfiguration>";
  const Request request{.method = "PUT", .verb = "create", .body = Pieces(where)};
  const Response response = service_.try_send(request);

  // Servers differ in what they say of a bucket that is the caller's already.
  if (!response.succeeded() && (response.status != 409 || !succeeds([&] { check_access(); }))) {
    service_.fail(request, response);
  }
}

}  // namespace tenure::s3
