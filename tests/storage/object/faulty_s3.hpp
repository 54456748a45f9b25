// A small S3 server on loopback that misbehaves on request.
//
// It has one bucket in memory and checks no signature: a real server does that in test_seaweed.py.
// It shares no code with the client. Thread-safe.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace tenure::test {

using Texts = std::map<std::string, std::string>;

struct Asked {
  std::string method;
  std::string target;  // as it was sent
  std::string key;
  Texts query;
  Texts headers;
  std::string body;
};

struct Reply {
  enum class Then { keep, close, reset, stall, trickle };

  int status = 200;
  std::string body{};
  Texts headers{};
  bool has_length = true;
  std::optional<std::size_t> cut_at{};  // the bytes of the body to send before `then`
  Then then = Then::keep;               // with no `cut_at`, a reset or a stall sends nothing
};

Reply refusal(int status, const std::string& code, const std::string& message = "");

class FaultyS3 {
 public:
  // Answers in the server's place, and may call `answer`. One runs at a time.
  using Fault = std::function<Reply(Asked&)>;

  FaultyS3();
  FaultyS3(const FaultyS3&) = delete;
  FaultyS3& operator=(const FaultyS3&) = delete;
  ~FaultyS3();

  std::string endpoint() const { return "http://127.0.0.1:" + std::to_string(port_); }
  Reply answer(const Asked& asked);

  // For the next `times` requests. It also empties the log.
  void misbehave(Fault fault, int times = 1 << 30);
  void misbehave(const Reply& reply, int times = 1 << 30);
  void behave() { misbehave(Reply{}, 0); }

  Texts objects();
  void set_object(const std::string& key, const std::string& bytes);
  std::size_t open_uploads();
  std::vector<Asked> log();  // without the bodies
  int connections() const { return connections_; }

 private:
  void serve(int connection);
  bool send_reply(int connection, const Asked& asked, const Reply& reply) const;
  Reply answer_upload(const Asked& asked);
  Reply answer_listing(const Asked& asked) const;
  Reply answer_read(const Asked& asked);

  int listener_;
  int port_ = 0;
  std::atomic<bool> stopping_{false};
  std::atomic<int> connections_{0};
  std::recursive_mutex mutex_;
  Fault fault_;
  int faults_left_ = 0;
  int versions_ = 0;
  Texts objects_;
  std::map<std::string, Texts> metadata_;  // by key, or by the id of an upload
  std::map<std::string, std::map<int, std::string>> uploads_;
  std::vector<Asked> log_;
  std::thread acceptor_;
};

}  // namespace tenure::test
