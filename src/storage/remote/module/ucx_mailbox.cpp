#include "storage/remote/module/ucx_mailbox.hpp"

#include <atomic>
#include <cstring>
#include <list>
#include <unordered_set>
#include <utility>

#include "base/undo.hpp"

namespace tenure::remote::ucx {
namespace {

enum Channel : unsigned { messages, offers };

// A message orders what came before it, also between two agents of one process. UCX's queues do
// that where ThreadSanitizer cannot see it. Nothing uses this value.
std::atomic<unsigned> message_order{0};

class Worker final : public Mailbox {
 public:
  explicit Worker(ucp_context_h context) {
    ucp_worker_params_t params{};
    params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = UCS_THREAD_MODE_SINGLE;
    check(ucp_worker_create(context, &params, &worker_), "make a worker");
    Undo undo([&] { ucp_worker_destroy(worker_); });
    listen(messages, on_arrival<messages>, UCP_AM_FLAG_WHOLE_MSG);
    listen(offers, on_arrival<offers>, UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA);
    check(ucp_worker_get_efd(worker_, &descriptor_), "wait for events");
    undo.dismiss();
  }

  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  ~Worker() override {
    closing_ = true;
    disconnect();
    settle();
    for (void* offered : unaccepted_) {
      ucp_am_data_release(worker_, offered);
    }
    ucp_worker_destroy(worker_);
  }

  std::string address() override {
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    check(ucp_worker_get_address(worker_, &address, &size), "tell its address");
    const Undo release([&] { ucp_worker_release_address(worker_, address); });
    return {reinterpret_cast<const char*>(address), size};
  }

  void connect(const std::string& address) override {
    disconnect();
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {on_failure, this};
    ucp_ep_h endpoint = nullptr;
    check(ucp_ep_create(worker_, &params, &endpoint), "connect");
    endpoint_ = endpoint;
  }

  void send(const Header& header, std::string_view text) override {
    Request& request = begin(header, false, text);
    ucp_request_param_t params = sending(request);
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = UCP_AM_SEND_FLAG_EAGER;
    track(request, ucp_am_send_nbx(endpoint_, messages, &request.header, sizeof(Header),
                                   request.text.data(), text.size(), &params));
  }

  void offer(const Header& header, std::span<const std::byte> bytes) override {
    Request& request = begin(header, true);
    const ucp_request_param_t params = sending(request);
    track(request, ucp_am_send_nbx(endpoint_, offers, &request.header, sizeof(Header), bytes.data(),
                                   bytes.size(), &params));
  }

  void accept(const Event& offer, std::span<std::byte> to) override {
    Request& request = begin(offer.header, true);
    ucp_request_param_t params = sending(request);
    params.cb.recv_am = [](void* handle, ucs_status_t status, std::size_t /*size*/, void* own) {
      on_end(handle, status, own);
    };
    unaccepted_.erase(offer.offered);
    track(request, ucp_am_recv_data_nbx(worker_, offer.offered, to.data(), to.size(), &params));
  }

  bool progress(std::vector<Event>& events) override {
    bool worked = false;
    std::size_t seen = 0;
    do {
      seen = events_.size();
      worked |= ucp_worker_progress(worker_) != 0;
    } while (events_.size() != seen);
    if (failure_ != UCS_OK) {
      events_.push_back({.what = Event::What::broken, .text = ucs_status_string(failure_)});
      failure_ = UCS_OK;
    }
    events.clear();
    events.swap(events_);
    return worked || !events.empty();
  }

  int arm() override {
    const bool idle = events_.empty() && failure_ == UCS_OK && ucp_worker_arm(worker_) == UCS_OK;
    return idle ? descriptor_ : -1;
  }

 private:
  // UCX reads the header and the text until the request ends.
  struct Request {
    Worker* worker;
    Header header;
    bool has_bytes;
    std::string text;
    std::uint64_t connection;
    std::list<Request>::iterator position{};
  };

  void listen(Channel channel, ucp_am_recv_callback_t callback, std::uint32_t flags) {
    ucp_am_handler_param_t params{};
    params.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                        UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    params.id = channel;
    params.flags = flags;
    params.cb = callback;
    params.arg = this;
    check(ucp_worker_set_am_recv_handler(worker_, &params), "receive messages");
  }

  void disconnect() noexcept {
    ++connection_;
    if (endpoint_ != nullptr) {
      ucp_request_param_t params{};
      params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
      params.flags = UCP_EP_CLOSE_FLAG_FORCE;
      void* const closing = ucp_ep_close_nbx(std::exchange(endpoint_, nullptr), &params);
      if (UCS_PTR_IS_PTR(closing)) {
        ucp_request_free(closing);
      }
    }
    failure_ = UCS_OK;
  }

  // UCX aborts if a worker is destroyed with anything in its queue of copies between processes.
  // That can outlast the last request, and a round that reports no work may be followed by more.
  void settle() noexcept {
    constexpr int enough_quiet = 100;
    constexpr int most_rounds = 100'000;  // for a peer that never stops sending
    for (int round = 0, quiet = 0; quiet < enough_quiet && round < most_rounds; ++round) {
      quiet = ucp_worker_progress(worker_) != 0 ? 0 : quiet + 1;
    }
  }

  Request& begin(const Header& header, bool has_bytes, std::string_view text = {}) {
    check(endpoint_ != nullptr ? UCS_OK : UCS_ERR_NOT_CONNECTED, "send");
    message_order.fetch_add(1, std::memory_order_release);
    requests_.push_front({this, header, has_bytes, std::string(text), connection_});
    requests_.front().position = requests_.begin();
    return requests_.front();
  }

  static ucp_request_param_t sending(Request& request) noexcept {
    ucp_request_param_t params{};
    params.op_attr_mask =
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    params.cb.send = on_end;
    params.user_data = &request;
    params.memory_type = UCS_MEMORY_TYPE_HOST;
    return params;
  }

  void track(Request& request, ucs_status_ptr_t started) noexcept {
    if (!UCS_PTR_IS_PTR(started)) {
      end(request, UCS_PTR_STATUS(started));
    }
  }

  void end(Request& request, ucs_status_t status) noexcept {
    if (status == UCS_OK && request.has_bytes && !succeeds([&] {
          events_.push_back({Event::What::moved, request.header});
        })) {
      status = UCS_ERR_NO_MEMORY;
    }
    if (status != UCS_OK && request.connection == connection_) {
      failure_ = status;
    }
    requests_.erase(request.position);
  }

  static void on_end(void* handle, ucs_status_t status, void* own) noexcept {
    Request& request = *static_cast<Request*>(own);
    request.worker->end(request, status);
    ucp_request_free(handle);
  }

  static void on_failure(void* own, ucp_ep_h /*endpoint*/, ucs_status_t status) noexcept {
    static_cast<Worker*>(own)->failure_ = status;
  }

  template <Channel channel>
  static ucs_status_t on_arrival(void* own, const void* header, std::size_t header_size, void* data,
                                 std::size_t size, const ucp_am_recv_param_t* params) noexcept {
    Worker& self = *static_cast<Worker*>(own);
    message_order.load(std::memory_order_acquire);
    const bool is_here = (params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0;
    if (self.closing_ || header_size != sizeof(Header) || (channel == messages && !is_here)) {
      return is_here ? UCS_OK : UCS_ERR_CANCELED;
    }
    const bool noted = succeeds([&] {
      Event event{.what = channel == offers ? Event::What::offer : Event::What::message};
      std::memcpy(&event.header, header, sizeof(Header));
      if (channel == offers) {
        event.offered = data;
        event.size = size;
        self.unaccepted_.insert(data);
      } else {
        event.text.assign(static_cast<const char*>(data), size);
      }
      self.events_.push_back(std::move(event));
    });
    if (!noted) {
      self.unaccepted_.erase(data);
      self.failure_ = UCS_ERR_NO_MEMORY;
      return is_here ? UCS_OK : UCS_ERR_NO_MEMORY;
    }
    return channel == offers ? UCS_INPROGRESS : UCS_OK;
  }

  ucp_worker_h worker_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  int descriptor_ = -1;
  std::uint64_t connection_ = 0;  // counts endpoints, since one that was replaced may still fail
  ucs_status_t failure_ = UCS_OK;
  bool closing_ = false;
  std::list<Request> requests_;
  std::unordered_set<void*> unaccepted_;
  std::vector<Event> events_;
};

}  // namespace

std::unique_ptr<Mailbox> make_worker(ucp_context_h context) {
  return std::make_unique<Worker>(context);
}

}  // namespace tenure::remote::ucx
