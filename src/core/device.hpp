// What `core` needs from a device that queues work. The CUDA back end provides it.
//
// Everything is thread-safe. A call that a graph capture would not survive throws
// `operation_failed` on a capturing stream, without making it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/copy_batch.hpp"
#include "tenure/stream.hpp"

namespace tenure {

class Event {
 public:
  virtual ~Event() = default;

  virtual bool passed() const = 0;
  virtual void synchronize() const = 0;
  virtual void hold(Place place, Stream stream) const = 0;
};

// Pins pageable or shared memory in chunks, as they are first needed, since pinning commits every
// page and holds up other calls to the driver. Its destructor unpins them.
class Pinning {
 public:
  virtual ~Pinning() = default;

  // False if the driver has refused any of these bytes. They can still be copied, more slowly.
  virtual bool try_pin(Address address, std::size_t size) = 0;
};

class Device {
 public:
  // Handle values are used again; these numbers never are. Nothing if the stream is capturing.
  virtual std::optional<std::uint64_t> identify(Stream stream) = 0;

  // Whether the handle means the same stream on every thread, and is the device's own.
  virtual bool is_default(Stream stream) const noexcept = 0;
  virtual bool is_per_thread(Stream stream) const noexcept = 0;

  virtual bool is_capturing(Stream stream) = 0;

  // Whether all of its work is done. Nothing if it is capturing.
  virtual std::optional<bool> is_idle(Stream stream) = 0;

  // A stream that does not wait for the default one.
  virtual Stream create_stream() = 0;
  virtual void destroy_stream(Stream stream) noexcept = 0;

  virtual Fence record(Stream stream) = 0;

  // The same, but a thread that waits for it sleeps, where the driver would spin.
  virtual Fence record_blocking(Stream stream) = 0;

  virtual void synchronize(Stream stream) = 0;
  virtual void synchronize() = 0;

  // Also waits for every other device that this process has used.
  virtual void synchronize_all() = 0;

  // Whether other devices were given access to this one's own memory.
  virtual bool has_peers() const noexcept = 0;

  // As `synchronize_all`, but it leaves out the other devices that have a capture open, which would
  // not survive the wait. False if there are any.
  virtual bool synchronize_with_peers() = 0;

  // The first returns once no peer is waiting for this device.
  virtual void begin_capture() = 0;
  virtual void end_capture() noexcept = 0;

  // Queue the work. The host or a device can address both regions, and they do not overlap.
  virtual void copy(const Region& to, const Region& from, Stream stream) = 0;
  virtual void fill(const Region& target, std::uint8_t value, Stream stream) = 0;

  // Likewise, in one call to the driver where it can do that. A failure may leave some queued.
  virtual void copy(const CopyBatch& batch, Stream stream) = 0;

  // For memory that starts on a page, in chunks of whole pages. The driver refuses a copy across
  // the border of two chunks, so those above split it.
  virtual std::unique_ptr<Pinning> pin_on_demand(const Region& memory, std::size_t chunk_size) = 0;

 protected:
  ~Device() = default;  // devices last as long as the process
};

// Null where no device can reach the place.
Device* device_of(Place place);

// The back end calls this as the library loads, so that `core` need not know it.
void provide_devices(Device& (*find)(int index)) noexcept;

// The host waits for every device that can reach the place. For a device's own memory it leaves out
// a peer that has a capture open, and then waits for these fences instead.
void wait_for_devices(Place place, const std::vector<Fence>& last_uses = {});

// For those who must not throw, before memory goes: waits by whatever means still work. A device
// that cannot be waited for at all has failed, or is gone, and runs nothing more.
void wait_out(const Fence& fence, Place place) noexcept;
void wait_out(Place place, const std::vector<Fence>& last_uses = {}) noexcept;  // as above

}  // namespace tenure
