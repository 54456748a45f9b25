// Stands in for this folder in a library that was built without FlatBuffers.
#include "tenure/error.hpp"
#include "tenure/store_server.hpp"

namespace tenure {
namespace {

[[noreturn]] void refuse_without_flatbuffers() {
  throw Error(ErrorCode::invalid_configuration,
              "this libtenure has no server and no client, since it was built without FlatBuffers; "
              "install libflatbuffers-dev and flatbuffers-compiler, and build it again");
}

}  // namespace

StoreServer::StoreServer(const std::vector<Tier>&, const StoreOptions&, const ServerOptions&) {
  refuse_without_flatbuffers();
}

StoreServer::~StoreServer() = default;

void StoreServer::close() {}

std::chrono::nanoseconds StoreServer::idle_time() const {
  return {};
}

Tier server_tier(const ClientOptions&) {
  refuse_without_flatbuffers();
}

}  // namespace tenure
