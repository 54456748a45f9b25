#include "adapters/ipc/local_socket.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "support/child.hpp"
#include "support/errors.hpp"

namespace tenure::test {
namespace {

using adapters::ask_local_server;
using adapters::local_server_path;
using adapters::LocalServer;

// Replies to each request with its own bytes.
class EchoServer : public LocalServer {
 public:
  ~EchoServer() { stop(); }

 private:
  std::jthread thread_{[this] {
    while (const auto request = next()) {
      request->reply({request->bytes});
    }
  }};
};

// As a server that was killed leaves it.
void leave_dead_socket(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  path.copy(address.sun_path, path.size());
  const File socket(::socket(AF_UNIX, SOCK_DGRAM, 0));
  ASSERT_EQ(::bind(socket.descriptor(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
}

TEST(LocalSocket, GivesOtherUsersNothing) {
  if (::geteuid() != 0) {
    GTEST_SKIP() << "only root can act as another user";
  }
  constexpr uid_t nobody = 65534;
  const EchoServer server;
  const std::string path = local_server_path(server.id());
  const auto refuses_nobody = [&](const char* words) {
    return holds_in_child([&] {
      return ::seteuid(nobody) == 0 && testing::Matches(fails_with(ErrorCode::transport, words))(
                                           [&] { return ask_local_server(server.id(), "hello"); });
    });
  };
  EXPECT_EQ(std::filesystem::status(path).permissions(), std::filesystem::perms{0600});
  EXPECT_TRUE(refuses_nobody("another user"));
  ASSERT_EQ(::chown(path.c_str(), nobody, nobody), 0);  // the server does not rely on the file
  EXPECT_TRUE(refuses_nobody(""));
  EXPECT_EQ(ask_local_server(server.id(), "hello").bytes, "hello");
}

TEST(LocalSocket, DoesNotWaitForEverForAStoppedServer) {
  const LocalServer server;
  EXPECT_THAT([&] { return ask_local_server(server.id(), "hello", std::chrono::milliseconds(10)); },
              fails_with(ErrorCode::transport, "does not reply"));
}

TEST(LocalSocket, IsRemovedByALaterServerOnlyIfItsOwnIsDead) {
  const LocalServer live;
  const std::string live_path = local_server_path(live.id());
  const std::string dead_path = local_server_path(~live.id());
  leave_dead_socket(dead_path);
  for (const std::string& path : {live_path, dead_path}) {
    std::filesystem::last_write_time(
        path, std::filesystem::file_time_type::clock::now() - std::chrono::hours(1));
  }
  const LocalServer later;
  EXPECT_TRUE(std::filesystem::exists(live_path));
  EXPECT_FALSE(std::filesystem::exists(dead_path));
}

}  // namespace
}  // namespace tenure::test
