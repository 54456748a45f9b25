#include "adapters/ipc/export_server.hpp"

#include <array>
#include <cstdlib>
#include <cstring>

#include "os/lock.hpp"
#include "os/thread.hpp"
#include "storage/cuda/gpu.hpp"

namespace tenure::adapters {
namespace {

struct ExportRequest {
  std::int64_t device = 0;
  Address start = 0;
  Address end = 0;
};

struct ExportReply {
  std::array<DriverMapping, LocalMessage::max_files> mappings{};  // one for each file
  std::array<char, 512> failure{};
};
static_assert(sizeof(ExportReply) <= LocalMessage::max_bytes);

template <typename Message>
std::string encode_message(const Message& message) {
  return {reinterpret_cast<const char*>(&message), sizeof message};
}

template <typename Message>
Message decode_message(const std::string& bytes) {
  if (bytes.size() != sizeof(Message)) {
    throw Error(ErrorCode::transport, "a message has the wrong size");
  }
  Message message;
  std::memcpy(&message, bytes.data(), sizeof message);
  return message;
}

// If the handle was stale, a pool may be changing the mapping meanwhile. Ids are never reused, so
// the retained handle is the mapping's if they are the same before and after.
std::optional<ExportedMapping> export_mapping(const cuda::Gpu& gpu, Address address) {
  const cuda::Driver& driver = gpu.driver();
  const std::optional<DriverMapping> mapping = mapping_at(driver, address);
  cuda::Handle handle = 0;
  if (!mapping || !driver.call_unless(cuda::error_invalid_value, driver.cuMemRetainAllocationHandle,
                                      &handle, reinterpret_cast<void*>(address))) {
    return std::nullopt;
  }
  const Undo release([&] { gpu.undo(driver.cuMemRelease, handle); });
  if (mapping_at(driver, address) != mapping) {
    return std::nullopt;
  }
  int descriptor = -1;
  driver.call(driver.cuMemExportToShareableHandle, &descriptor, handle,
              cuda::handle_type_descriptor, 0ULL);
  return ExportedMapping{*mapping, UninheritedFile(descriptor)};
}

void serve_exports(const LocalRequest& asked) {
  ExportReply reply;
  std::vector<UninheritedFile> files;
  try {
    const auto request = decode_message<ExportRequest>(asked.bytes);
    const cuda::Gpu& gpu = cuda::Gpu::at(static_cast<int>(request.device));
    const cuda::Scope scope = gpu.enter();
    for (Address next = request.start;
         next < request.end && files.size() < reply.mappings.size();) {
      std::optional<ExportedMapping> exported = export_mapping(gpu, next);
      if (!exported) {
        break;
      }
      next = exported->mapping.address + exported->mapping.size;
      reply.mappings[files.size()] = exported->mapping;
      files.push_back(std::move(exported->file));
    }
  } catch (const std::exception& error) {
    files.clear();
    std::string_view(error.what()).copy(reply.failure.data(), reply.failure.size() - 1);
  }
  asked.reply({encode_message(reply), std::move(files)});
}

}  // namespace

ExportServer& ExportServer::get() {
  static ExportServer* const server = [] {
    auto* const started = new ExportServer;
    std::atexit([] { get().stop(); });
    return started;
  }();
  return *server;
}

ExportServer::ExportServer() : fork_depth_(fork_depth()) {
  thread_ = start_thread("tenure-ipc", [this] {
    // A request that cannot be served for lack of memory is dropped, which its client sees.
    while (!succeeds([this] {
      while (const std::optional<LocalRequest> request = socket_.next()) {
        serve_exports(*request);
      }
    })) {
    }
  });
}

void ExportServer::stop() noexcept {
  if (fork_depth() == fork_depth_) {  // the socket and the thread are not a forked child's
    socket_.stop();
    thread_.join();
  }
}

std::vector<ExportedMapping> request_exports(const SharedRange& range, Address start) {
  const ExportRequest request{range.device, start, range.address + range.size};
  LocalMessage message = ask_local_server(range.server, encode_message(request));
  auto reply = decode_message<ExportReply>(message.bytes);
  reply.failure.back() = '\0';
  if (reply.failure.front() != '\0') {
    throw Error(ErrorCode::operation_failed,
                std::string("in the process that sent it, ") + reply.failure.data());
  }
  std::vector<ExportedMapping> exports;
  exports.reserve(message.files.size());
  for (UninheritedFile& file : message.files) {
    exports.push_back({reply.mappings[exports.size()], std::move(file)});
  }
  return exports;
}

}  // namespace tenure::adapters
