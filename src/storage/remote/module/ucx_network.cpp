// UCX's contexts, its settings and its log.
#include <ucs/debug/log_def.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "storage/remote/module/ucx_mailbox.hpp"
#include "tenure/error.hpp"

namespace tenure::remote::ucx {
namespace {

thread_local bool on_agent_thread = false;
thread_local std::array<char, 256> last_complaint{};

// UCX logs to the program's standard output. What it says about an agent goes into errors instead.
ucs_log_func_rc_t keep_complaint(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                                 ucs_log_level_t level,
                                 const ucs_log_component_config_t* /*component*/,
                                 const char* format, va_list arguments) {
  if (!on_agent_thread || level == UCS_LOG_LEVEL_FATAL || level > UCS_LOG_LEVEL_WARN) {
    return UCS_LOG_FUNC_RC_CONTINUE;
  }
  va_list copied;
  va_copy(copied, arguments);
  std::vsnprintf(last_complaint.data(), last_complaint.size(), format, copied);
  va_end(copied);
  return std::getenv("UCX_LOG_LEVEL") != nullptr ? UCS_LOG_FUNC_RC_CONTINUE : UCS_LOG_FUNC_RC_STOP;
}

class Settings {
 public:
  Settings() { check(ucp_config_read(nullptr, nullptr, &config_), "read its settings"); }
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;
  ~Settings() { ucp_config_release(config_); }

  const ucp_config_t* get() const noexcept { return config_; }

  // UCX 1.13 knows a transport's settings without its prefix, and later versions with it.
  void set(const std::string& prefix, const std::string& name, const std::string& value) {
    check(ucp_config_modify(config_, (prefix + name).c_str(), value.c_str()), "take a setting");
    if (!prefix.empty()) {
      ucp_config_modify(config_, name.c_str(), value.c_str());
    }
  }

  // Unless the environment has it.
  void suggest(const std::string& prefix, const std::string& name, const std::string& value) {
    if (std::getenv(("UCX_" + prefix + name).c_str()) == nullptr) {
      set(prefix, name, value);
    }
  }

 private:
  ucp_config_t* config_ = nullptr;
};

void choose(Settings& settings, const std::string& interfaces) {
  settings.set("", "WARN_INVALID_CONFIG", "n");
  settings.suggest("", "KEEPALIVE_INTERVAL", "500ms");
  if (interfaces.empty()) {
    settings.set("", "TLS", "sm");
    // Without these, an endpoint that reports a dead peer cannot use shared memory, and cannot
    // copy straight from process to process.
    settings.set("MM_", "ERROR_HANDLING", "y");
    settings.set("CMA_", "MEMORY_INVALIDATE", "y");
    settings.suggest("MM_", "RX_BUFS_GROW", "128");
    // A sender that did the copy could not be stopped from writing to memory that is no longer its.
    settings.set("", "RNDV_SCHEME", "get_zcopy");
    // These leave room for a goodbye in the queue of a peer that has stopped.
    settings.set("", "RNDV_THRESH", "8000");
    settings.set("MM_", "FIFO_RELEASE_FACTOR", "0.125");
    return;
  }
  settings.set("", "TLS", "^sm,self");
  settings.set("", "NET_DEVICES", interfaces);
  settings.set("TCP_", "CONN_NB", "y");  // or an unreachable peer would stop the thread
  settings.suggest("TCP_", "TX_SEG_SIZE", "256k");
  settings.suggest("TCP_", "RX_SEG_SIZE", "256k");
}

class Context final : public Network {
 public:
  explicit Context(const std::string& interfaces) {
    Settings settings;
    choose(settings, interfaces);
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP;
    last_complaint.front() = 0;
    check(ucp_init(&params, settings.get(), &context_), "start");
  }

  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() override { ucp_cleanup(context_); }

  std::unique_ptr<Mailbox> make_mailbox() override { return make_worker(context_); }

  std::shared_ptr<void> prepare(std::span<const std::byte> bytes) override {
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    params.address = const_cast<std::byte*>(bytes.data());
    params.length = bytes.size();
    ucp_mem_h memory = nullptr;
    check(ucp_mem_map(context_, &params, &memory), "register memory");
    return {memory, [context = context_](ucp_mem_h mapped) { ucp_mem_unmap(context, mapped); }};
  }

 private:
  ucp_context_h context_ = nullptr;
};

std::string library_version() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucp_get_version(&major, &minor, &release);
  return std::to_string(major) + "." + std::to_string(minor);
}

std::unique_ptr<Network> open_context(const std::string& interfaces) {
  static std::once_flag once;
  std::call_once(once, [] { ucs_log_push_handler(keep_complaint); });
  on_agent_thread = true;
  return std::make_unique<Context>(interfaces);
}

}  // namespace

void check(ucs_status_t status, const char* action) {
  const std::string complaint = last_complaint.data();
  if (status != UCS_OK) {
    last_complaint.front() = 0;
    throw Error(ErrorCode::transport, std::string("UCX cannot ") + action + ": " +
                                          ucs_status_string(status) +
                                          (complaint.empty() ? "" : " (" + complaint + ")"));
  }
}

}  // namespace tenure::remote::ucx

extern "C" [[gnu::visibility("default")]] const tenure::remote::ucx::Module tenure_ucx_1{
    tenure::remote::ucx::library_version, tenure::remote::ucx::open_context};
