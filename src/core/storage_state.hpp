// What a storage and its views share: the memory's owner, and all that must end before it does.
// Thread-safe, and no code of the caller's runs under its lock.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/registered_regions.hpp"
#include "os/lock.hpp"
#include "tenure/exporter.hpp"
#include "tenure/storage.hpp"
#include "tenure/stream.hpp"

namespace tenure {

class StorageState {
 public:
  // `whole` is empty unless this is a part of another storage.
  StorageState(const Region& region, std::shared_ptr<StorageState> whole,
               std::shared_ptr<void> owner) noexcept
      : region_(region), whole_(std::move(whole)), owner_(std::move(owner)) {}
  StorageState(const StorageState&) = delete;
  StorageState& operator=(const StorageState&) = delete;
  ~StorageState();

  // Null if the view keeps nothing alive.
  static StorageState* of(const View& view) noexcept { return view.state_.get(); }

  const Region& region() const noexcept { return region_; }

  // The memory stays until the fence, which is on the device of `place`, has passed.
  void keep_until(const Fence& fence, Place place);

  Registration* find(std::string_view key) const;

  // False, with `made` left alone, if the key is there.
  bool try_add(const std::string& key, Export& made, bool is_agent);
  bool try_remove(std::string_view key);

  struct Exported {
    std::string agent;
    std::uint64_t generation = 0;
  };

  // By the agent of that name, or the first if the name is empty, here or in the whole. A part of
  // the whole gets a generation of its own if the agent can give one.
  std::optional<Exported> exported(std::string_view name);

  std::vector<std::string> notes() const;
  void add_note(std::string note);

 private:
  struct Entry {
    std::string key;
    bool is_agent = false;
    std::unique_ptr<RegisteredRegion> region;
    Export made;
  };

  struct Part {
    std::uint64_t whole_generation = 0;
    Export made;
  };

  struct Work {
    Fence fence;
    Place place;
  };

  Lock& lock() const noexcept;
  std::uint64_t generation_in(std::uint64_t whole_generation, const PartExporter& parts);

  Region region_;
  std::shared_ptr<StorageState> whole_;
  std::shared_ptr<void> owner_;
  std::vector<Entry> entries_;
  std::vector<Part> parts_;
  std::vector<Work> work_;
  std::vector<std::string> notes_;
};

}  // namespace tenure
