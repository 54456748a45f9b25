// A transfer agent whose only peer is itself. It refuses any range that is not registered with it.
#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include "tenure/tenure.hpp"

namespace tenure::test {

class LoopbackAgent final : public Exporter {
 public:
  explicit LoopbackAgent(std::string name = "loopback") : name_(std::move(name)) {}

  std::string name() const override { return name_; }
  std::size_t registered() const { return ranges_->size(); }
  void refuse_next() { refusing_ = true; }

  Export export_memory(const Region& /*region*/, const Descriptor& memory) override {
    if (std::exchange(refusing_, false)) {
      throw Error(ErrorCode::transport, "refused");
    }
    return {std::make_unique<Entry>(ranges_, memory)};
  }

  void read(const View& local, const Descriptor& remote) { copy(local, reach(remote)); }
  void write(const Descriptor& remote, const View& local) { copy(reach(remote), local); }

 private:
  using Ranges = std::list<Descriptor>;

  struct Entry final : Registration {
    Entry(std::shared_ptr<Ranges> all, const Descriptor& memory)
        : ranges(std::move(all)), position(ranges->insert(ranges->end(), memory)) {}
    ~Entry() override { ranges->erase(position); }

    std::shared_ptr<Ranges> ranges;
    Ranges::iterator position;
  };

  Region reach(const Descriptor& remote) const {
    const auto covers = [&](const Descriptor& range) {
      return range.agent == remote.agent && range.memory_type == remote.memory_type &&
             range.address <= remote.address &&
             remote.address + remote.size <= range.address + range.size;
    };
    if (std::none_of(ranges_->begin(), ranges_->end(), covers)) {
      throw Error(ErrorCode::transport, "that range is not registered");
    }
    const Place device{Kind::cuda, static_cast<int>(remote.device_id)};
    return {remote.memory_type == MemoryType::vram ? device : Place{}, remote.address, remote.size};
  }

  std::string name_;
  std::shared_ptr<Ranges> ranges_ = std::make_shared<Ranges>();
  bool refusing_ = false;
};

}  // namespace tenure::test
