// One CUDA device: what it can do, its primary context, and its streams and events.
// Thread-safe. It lasts as long as the process, and so does its hold on the context.
#pragma once

#include <atomic>
#include <cstddef>
#include <optional>
#include <string>

#include "base/undo.hpp"
#include "core/device.hpp"
#include "storage/cuda/driver.hpp"

namespace tenure::cuda {

// The null stream and cudaStreamLegacy, which always exist and never capture.
constexpr bool is_default_stream(Stream stream) noexcept {
  return stream.handle <= stream_legacy;
}

inline RawStream raw(Stream stream) noexcept {
  return reinterpret_cast<RawStream>(stream.handle);
}

class Gpu final : public Device {
 public:
  // Throws `not_found` for an index that the driver does not have.
  static Gpu& at(int index);

  // The same, for a new source: a context that the program has reset since is retained anew.
  static Gpu& open(int index);

  const Driver& driver() const noexcept { return *driver_; }
  int index() const noexcept { return index_; }

  // These make no context.
  bool has(int attribute) const;
  std::size_t total_memory() const;
  std::string name() const;
  std::optional<int> numa_node(const std::string& sysfs = "/sys") const;
  bool has_unified_memory() const;
  bool has_context() const;  // whoever made it
  bool can_access(const Gpu& other) const;

  Context context() const;
  Scope enter() const { return {*driver_, context()}; }
  std::size_t free_memory() const;

  // Gives something back, in this device's context. There is nobody to tell if that fails, except
  // that a context which could not be entered once is worth a second try.
  template <typename Signature, typename... Arguments>
  void undo(const Function<Signature>& function, Arguments... arguments) const noexcept {
    const auto attempt = [&] {
      const Scope scope = enter();
      driver_->result_of(function, arguments...);
    };
    if (driver_->usable() && !succeeds(attempt)) {
      succeeds(attempt);
    }
  }

  void note_peers() noexcept { has_peers_.store(true, std::memory_order_relaxed); }
  bool has_peers() const noexcept override { return has_peers_.load(std::memory_order_relaxed); }

  std::optional<std::uint64_t> identify(Stream stream) override;
  bool is_default(Stream stream) const noexcept override { return is_default_stream(stream); }
  bool is_per_thread(Stream stream) const noexcept override {
    return stream.handle == stream_per_thread;
  }
  bool is_capturing(Stream stream) override;
  std::optional<bool> is_idle(Stream stream) override;
  Stream create_stream() override;
  void destroy_stream(Stream stream) noexcept override;
  Fence record(Stream stream) override { return record(stream, 0); }
  Fence record_blocking(Stream stream) override { return record(stream, event_blocking_sync); }
  void synchronize(Stream stream) override;
  void synchronize() override;
  void synchronize_all() override;
  bool synchronize_with_peers() override;
  void begin_capture() override;
  void end_capture() noexcept override { --captures_; }
  void copy(const Region& to, const Region& from, Stream stream) override;
  void fill(const Region& target, std::uint8_t value, Stream stream) override;
  void copy(const CopyBatch& batch, Stream stream) override;
  std::unique_ptr<Pinning> pin_on_demand(const Region& memory, std::size_t chunk_size) override;

  void wait(Stream stream, RawEvent event);

 private:
  int handle() const;
  bool in_capture(Stream stream) const;
  void refuse_capture(Stream stream, const char* action) const;
  Context context_of(Stream stream) const;
  Fence record(Stream stream, unsigned event_flags);

  const Driver* driver_ = nullptr;
  int index_ = 0;
  mutable std::atomic<Context> context_{nullptr};
  std::atomic<bool> has_peers_{false};

  // Each side counts itself before it reads the other's count, so one of them always gives way.
  std::atomic<int> captures_{0};
  std::atomic<int> waiting_peers_{0};
};

}  // namespace tenure::cuda
