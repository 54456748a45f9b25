#include "storage/object/faulty_s3.hpp"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

namespace tenure::test {
namespace {

std::string unescape(const std::string& text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); at += text[at] == '%' ? 3 : 1) {
    plain += text[at] == '%' ? static_cast<char>(std::stoi(text.substr(at + 1, 2), nullptr, 16))
                             : text[at];
  }
  return plain;
}

Asked parse_head(const std::string& head) {
  Asked asked;
  std::istringstream lines(head);
  std::string line;
  lines >> asked.method >> asked.target;
  for (std::getline(lines, line); std::getline(lines, line) && line != "\r";) {
    std::string name = line.substr(0, line.find(':'));
    std::transform(name.begin(), name.end(), name.begin(), ::tolower);
    asked.headers[name] = line.substr(name.size() + 2, line.size() - name.size() - 3);
  }
  std::istringstream target(asked.target);
  std::getline(target, line, '?');
  asked.key = unescape(line.erase(0, std::string("/bucket/").size()));
  while (std::getline(target, line, '&')) {
    asked.query[line.substr(0, line.find('='))] = unescape(line.substr(line.find('=') + 1));
  }
  return asked;
}

// False once the server is stopping.
bool await_input(int socket, const std::atomic<bool>& stopping) {
  pollfd wanted{socket, POLLIN, 0};
  while (!stopping && ::poll(&wanted, 1, 10) <= 0) {
  }
  return !stopping;
}

bool receive_more(int connection, std::string& input, const std::atomic<bool>& stopping) {
  std::array<char, 65536> chunk;
  const ssize_t count =
      await_input(connection, stopping) ? ::recv(connection, chunk.data(), chunk.size(), 0) : 0;
  input.append(chunk.data(), std::max<ssize_t>(count, 0));
  return count > 0;
}

bool send_all(int connection, std::string_view bytes) {
  for (ssize_t count = 0; !bytes.empty(); bytes.remove_prefix(count)) {
    if ((count = ::send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL)) <= 0) {
      return false;
    }
  }
  return true;
}

std::string tagged(const std::string& name, const std::string& text) {
  return "<" + name + ">" + text + "</" + name + ">";
}

}  // namespace

Reply refusal(int status, const std::string& code, const std::string& message) {
  return {status, tagged("Error", tagged("Code", code) + tagged("Message", message))};
}

FaultyS3::FaultyS3() : listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof address;
  auto* const any = reinterpret_cast<sockaddr*>(&address);
  if (::bind(listener_, any, size) != 0 || ::listen(listener_, 256) != 0 ||
      ::getsockname(listener_, any, &size) != 0) {
    throw std::runtime_error("cannot listen on loopback");
  }
  port_ = ntohs(address.sin_port);
  acceptor_ = std::thread([this] {
    std::vector<std::jthread> servers;
    while (await_input(listener_, stopping_)) {
      ++connections_;
      servers.emplace_back([this](int connection) { serve(connection); },
                           ::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC));
    }
  });
}

FaultyS3::~FaultyS3() {
  stopping_ = true;
  acceptor_.join();
  ::close(listener_);
}

void FaultyS3::serve(int connection) {
  std::string input;
  while (receive_more(connection, input, stopping_)) {
    const std::size_t end = input.find("\r\n\r\n");
    if (end == input.npos) {
      continue;
    }
    Asked asked = parse_head(input.substr(0, end + 4));
    const std::size_t length = std::stoul("0" + asked.headers["content-length"]);
    input.erase(0, end + 4);
    input.reserve(length);
    while (input.size() < length && receive_more(connection, input, stopping_)) {
    }
    if (input.size() < length) {
      break;
    }
    std::unique_lock lock(mutex_);
    log_.push_back(asked);
    asked.body = std::exchange(input, "");
    const Reply reply = faults_left_-- > 0 ? fault_(asked) : answer(asked);
    lock.unlock();
    if (!send_reply(connection, asked, reply)) {
      break;
    }
  }
  ::close(connection);
}

bool FaultyS3::send_reply(int connection, const Asked& asked, const Reply& reply) const {
  std::string text = "HTTP/1.1 " + std::to_string(reply.status) + " Status\r\n";
  for (const auto& [name, value] : reply.headers) {
    text.append(name).append(": ").append(value).append("\r\n");
  }
  text += reply.has_length ? "Content-Length: " + std::to_string(reply.body.size()) + "\r\n" : "";
  text += "\r\n";
  text.append(reply.body, 0, asked.method == "HEAD" ? 0 : reply.cut_at.value_or(text.npos));
  const bool silent =
      !reply.cut_at && (reply.then == Reply::Then::reset || reply.then == Reply::Then::stall);
  if (!silent && !send_all(connection, text)) {
    return false;
  }
  if (reply.then == Reply::Then::reset) {
    const linger abrupt{1, 0};
    ::setsockopt(connection, SOL_SOCKET, SO_LINGER, &abrupt, sizeof abrupt);
  } else if (reply.then == Reply::Then::stall) {
    await_input(connection, stopping_);
  }
  while (reply.then == Reply::Then::trickle && !stopping_ && send_all(connection, "x")) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return reply.then == Reply::Then::keep;
}

Reply FaultyS3::answer(const Asked& asked) {
  const std::lock_guard guard(mutex_);
  if (asked.query.contains("uploads") || asked.query.contains("uploadId")) {
    return answer_upload(asked);
  }
  if (asked.key.empty()) {
    return answer_listing(asked);
  }
  if (asked.method == "PUT") {
    set_object(asked.key, asked.body);
    return {};
  }
  if (asked.method == "DELETE") {
    objects_.erase(asked.key);
    return {204};
  }
  return answer_read(asked);
}

Reply FaultyS3::answer_read(const Asked& asked) {
  if (!objects_.contains(asked.key)) {
    return refusal(404, "NoSuchKey");
  }
  const std::string& bytes = objects_[asked.key];
  Texts headers = metadata_[asked.key];
  if (!asked.headers.contains("range")) {
    return {200, bytes, headers};
  }
  const std::string& range = asked.headers.at("range");
  const std::size_t first = std::stoul(range.substr(range.find('=') + 1));
  const std::size_t last =
      std::min(std::stoul(range.substr(range.find('-') + 1)), bytes.size() - 1);
  if (first >= bytes.size()) {
    return refusal(416, "InvalidRange");
  }
  headers["Content-Range"] = "bytes " + std::to_string(first) + "-" + std::to_string(last) + "/" +
                             std::to_string(bytes.size());
  return {206, bytes.substr(first, last - first + 1), headers};
}

// Two keys to a page.
Reply FaultyS3::answer_listing(const Asked& asked) const {
  Texts query = asked.query;
  std::string xml;
  auto object = objects_.lower_bound(
      std::max({query["prefix"], query["continuation-token"], query["start-after"] + '\0'}));
  for (int count = 0; object != objects_.end() && object->first.starts_with(query["prefix"]);
       ++object) {
    if (count++ == 2) {
      xml += tagged("IsTruncated", "true") + tagged("NextContinuationToken", object->first);
      break;
    }
    xml += tagged("Contents", tagged("Key", object->first) +
                                  tagged("Size", std::to_string(object->second.size())));
  }
  return {200, tagged("ListBucketResult", xml)};
}

Reply FaultyS3::answer_upload(const Asked& asked) {
  if (asked.query.contains("uploads")) {
    const std::string id = "up/load+" + std::to_string(++versions_);
    uploads_[id];
    std::copy_if(asked.headers.begin(), asked.headers.end(),
                 std::inserter(metadata_[id], metadata_[id].end()),
                 [](const auto& header) { return header.first.starts_with("x-amz-meta-"); });
    return {200, tagged("InitiateMultipartUploadResult", tagged("UploadId", id))};
  }
  const auto upload = uploads_.find(asked.query.at("uploadId"));
  if (upload == uploads_.end()) {
    return refusal(404, "NoSuchUpload");
  }
  if (asked.method == "PUT") {
    upload->second[std::stoi(asked.query.at("partNumber"))] = asked.body;
    return {200, "", {{"ETag", "\"part\""}}};
  }
  if (asked.method == "POST") {
    std::string bytes;
    for (const auto& [number, part] : upload->second) {
      bytes += part;
    }
    set_object(asked.key, bytes);
    metadata_[asked.key].merge(metadata_[upload->first]);
  }
  uploads_.erase(upload);
  return {200, tagged("CompleteMultipartUploadResult", "")};
}

void FaultyS3::misbehave(Fault fault, int times) {
  const std::lock_guard guard(mutex_);
  fault_ = std::move(fault);
  faults_left_ = times;
  log_.clear();
}

void FaultyS3::misbehave(const Reply& reply, int times) {
  misbehave([reply](Asked&) { return reply; }, times);
}

Texts FaultyS3::objects() {
  const std::lock_guard guard(mutex_);
  return objects_;
}

void FaultyS3::set_object(const std::string& key, const std::string& bytes) {
  const std::lock_guard guard(mutex_);
  objects_[key] = bytes;
  metadata_[key] = {{"ETag", std::to_string(++versions_)}};
}

std::size_t FaultyS3::open_uploads() {
  const std::lock_guard guard(mutex_);
  return uploads_.size();
}

std::vector<Asked> FaultyS3::log() {
  const std::lock_guard guard(mutex_);
  return log_;
}

}  // namespace tenure::test
