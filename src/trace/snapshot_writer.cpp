#include "trace/snapshot_writer.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "trace/device_kind.hpp"
#include "trace/pickle_writer.hpp"

namespace tenure::trace {
namespace {

// Among the last keys of every export.
constexpr std::string_view closing_key = "sizes_are_rounded";

// Takes the items at `position` off the front of a list that is in the order of its positions.
template <typename Item>
std::span<const Item> take_at(std::span<const Item>& items, std::size_t position) {
  const auto end = std::find_if(items.begin(), items.end(),
                                [&](const Item& item) { return item.position > position; });
  const std::span<const Item> taken(items.begin(), end);
  items = items.subspan(taken.size());
  return taken;
}

class SnapshotWriter {
 public:
  SnapshotWriter(const Trace& trace, bool simulated)
      : trace_(trace),
        simulated_(simulated),
        device_(static_cast<std::uint64_t>(std::max(trace.device, 0))),
        frames_(trace.frames.size()),
        stacks_(trace.stacks.size()),
        streams_(trace.sizes.size()),
        let_go_(trace.sizes.size()) {}

  std::string write() && {
    out_.dict([&] {
      out_.value("segments");
      out_.list([&] {
        for (const Segment& segment : trace_.segments) {
          out_.dict_item([&] { write_segment(segment); });
        }
      });
      out_.value("device_traces");
      out_.list([&] {
        for (std::uint64_t other = 0; other < device_; ++other) {
          out_.list([] {});
        }
        out_.list([&] { write_history(); });
      });
      out_.value("external_annotations");
      out_.list([&] { write_markers(); });
      out_.value("allocator_settings");
      out_.dict([&] { write_settings(trace_.settings.value_or(Settings{})); });
      out_.value("tenure");
      out_.dict([&] { write_own_facts(); });
    });
    return std::move(out_).finish();
  }

 private:
  void write_flag(std::string_view key, bool truth) {
    out_.value(key);
    out_.boolean(truth);
  }

  void write_frames(std::uint32_t stack) {
    const auto write_frame = [&](const Frame& frame) {
      out_.field("filename", frame.file);
      out_.field("line", frame.line);
      out_.field("name", frame.function);
    };
    const auto write_all = [&] {
      for (const std::uint32_t frame : trace_.stacks[stack]) {
        out_.shared(frames_[frame], [&] { out_.dict([&] { write_frame(trace_.frames[frame]); }); });
      }
    };
    out_.value("frames");
    out_.shared(stacks_[stack], [&] { out_.list(write_all); });
  }

  void write_block(const Segment::Block& block) {
    using State = Segment::Block::State;
    out_.field("address", block.address);
    out_.field("size", block.size);
    out_.field("requested_size", block.requested);
    out_.field("state", block.state == State::free   ? "inactive"
                        : block.state == State::live ? "active_allocated"
                                                     : "active_pending_free");
    write_frames(block.stack);
  }

  void write_segment(const Segment& segment) {
    std::size_t allocated = 0;
    std::size_t active = 0;
    std::size_t requested = 0;
    for (const Segment::Block& block : segment.blocks) {
      allocated += block.state == Segment::Block::State::live ? block.size : 0;
      active += block.state != Segment::Block::State::free ? block.size : 0;
      requested += block.requested;
    }
    out_.field("device", device_);
    out_.field("address", segment.address);
    out_.field("total_size", segment.size);
    out_.field("allocated_size", allocated);
    out_.field("active_size", active);
    out_.field("requested_size", requested);
    out_.field("stream", segment.stream.handle);
    out_.field("segment_type", segment.small ? "small" : "large");
    out_.value("segment_pool_id");
    out_.pair(segment.pool[0], segment.pool[1]);
    write_flag("is_expandable", segment.expandable);
    write_frames(0);
    out_.value("blocks");
    out_.list([&] {
      for (const Segment::Block& block : segment.blocks) {
        out_.dict_item([&] { write_block(block); });
      }
    });
  }

  void write_time(std::size_t position) {
    if (!trace_.times.empty()) {
      const bool past_end = position >= trace_.times.size();
      const std::int64_t time = past_end ? trace_.times.back() + 1 : trace_.times[position];
      out_.field("time_us", static_cast<std::uint64_t>(time));
    }
  }

  // The keys that every entry has. Uses on other streams ride on the next one.
  void write_entry(std::string_view action, std::size_t size, Stream stream, Origin origin) {
    out_.field("action", action);
    out_.field("size", size);
    out_.field("stream", stream.handle);
    write_time(position_);
    write_frames(origin.stack);
    if (origin.tag != 0) {
      out_.field("user_metadata", trace_.texts[origin.tag]);
    }
    if (origin.site != 0) {
      out_.field("tenure_site", trace_.texts[origin.site]);
    }
    if (!uses_.empty()) {
      out_.value("tenure_uses");
      out_.list([&] {
        for (const Event& use : std::exchange(uses_, {})) {
          out_.dict_item([&] {
            out_.field("addr", trace_.addresses[use.block]);
            out_.field("stream", use.stream.handle);
          });
        }
      });
    }
  }

  void write_on_block(std::string_view action, BlockId block, Stream stream) {
    out_.dict_item([&] {
      write_entry(action, trace_.sizes[block], streams_[block], trace_.origin_of(block));
      out_.field("addr", trace_.addresses[block]);
      if (stream != streams_[block]) {
        out_.field("tenure_stream", stream.handle);
      }
    });
  }

  void write_change(const SegmentChange& change) {
    const bool maps = !simulated_ && trace_.settings && trace_.settings->expandable_segments;
    const char* const taken = maps ? "segment_map" : "segment_alloc";
    const char* const released = maps ? "segment_unmap" : "segment_free";
    write_entry(change.released ? released : taken, change.size, change.stream, {});
    out_.field("addr", change.address);
  }

  // PyTorch's tools need `device_free`, so what is not known is 0.
  void write_refusal(const Refusal& refusal) {
    write_entry("oom", refusal.size, refusal.stream, refusal.origin);
    out_.field("device_free", refusal.device_free_bytes.value_or(0));
    if (!refusal.device_free_bytes) {
      write_flag("tenure_unknown_free", true);
    }
    if (refusal.reserved_bytes) {
      out_.field("tenure_reserved", *refusal.reserved_bytes);
    }
  }

  void write_event(const Event& event) {
    if (event.action == Event::Action::use) {
      uses_.push_back(event);
    } else if (event.action == Event::Action::free) {
      if (!let_go_[event.block]) {
        write_on_block("free_requested", event.block, event.stream);
      }
      write_on_block("free_completed", event.block, event.stream);
    } else {
      streams_[event.block] = event.stream;
      // A reader finds the recorded blocks of the start by itself, in the order of their addresses.
      if (simulated_ || event.block >= trace_.live_at_start) {
        write_on_block("alloc", event.block, event.stream);
      }
    }
  }

  void write_history() {
    std::span<const SegmentChange> changes = trace_.segment_changes;
    std::span<const Refusal> refusals = trace_.refusals;
    std::span<const DelayedFree> delays = trace_.delayed_frees;
    // Where no free completes, a reader takes a request for the free itself. The final state still
    // says which blocks are pending.
    const bool completes =
        std::any_of(trace_.events.begin(), trace_.events.end(),
                    [](const Event& event) { return event.action == Event::Action::free; });
    if (!simulated_ && trace_.live_at_start != 0) {
      take_at(changes, 0);
    }
    for (position_ = 0; position_ <= trace_.events.size(); ++position_) {
      for (const DelayedFree& delay : take_at(delays, position_)) {
        let_go_[delay.block] = true;
        if (completes) {
          write_on_block("free_requested", delay.block, streams_[delay.block]);
        }
      }
      for (const SegmentChange& change : take_at(changes, position_)) {
        out_.dict_item([&] { write_change(change); });
      }
      for (const Refusal& refusal : take_at(refusals, position_)) {
        out_.dict_item([&] { write_refusal(refusal); });
      }
      if (position_ < trace_.events.size()) {
        write_event(trace_.events[position_]);
      }
    }
    // PyTorch ends a history in the same way. It also keeps a device in the file that has no more.
    out_.dict_item([&] {
      write_entry("snapshot", 0, {}, {});
      out_.field("addr", 0U);
    });
  }

  void write_markers() {
    for (const Marker& marker : trace_.markers) {
      out_.dict_item([&] {
        out_.field("name", marker.name);
        out_.field("stage", marker.begins ? "START" : "END");
        out_.field("device", device_);
        write_time(marker.position - (marker.begins || marker.position == 0 ? 0 : 1));
      });
    }
  }

  void write_settings(const Settings& settings) {
    out_.field("PYTORCH_CUDA_ALLOC_CONF", settings.text);
    write_flag("expandable_segments", settings.expandable_segments);
    if (settings.max_split_size) {
      out_.field("max_split_size", *settings.max_split_size);
    }
    out_.value("garbage_collection_threshold");
    out_.real(settings.garbage_collection_threshold);
    if (!settings.divisions.empty()) {
      out_.value("roundup_power2_divisions");
      out_.dict([&] {
        for (const auto& [from, steps] : settings.divisions) {
          out_.field(std::to_string(from / MiB), steps);
        }
      });
    }
  }

  void write_own_facts() {
    out_.field("version", 1U);
    out_.field("device_kind", name_of(trace_.device_kind));
    out_.field("allocator", trace_.allocator);
    if (trace_.program_failed) {
      write_flag("program_failed", *trace_.program_failed);
    }
    if (trace_.unrecorded_bytes) {
      out_.field("unrecorded_bytes", *trace_.unrecorded_bytes);
    }
    if (trace_.unrecorded_children_bytes != 0) {
      out_.field("unrecorded_children_bytes", trace_.unrecorded_children_bytes);
    }
    write_flag("lacks_earlier_blocks", trace_.lacks_earlier_blocks);
    write_flag("finished", trace_.finished);
    write_flag(closing_key, trace_.sizes_are_rounded);
    if (simulated_) {
      out_.field("simulated_start", trace_.live_at_start);
    }
  }

  const Trace& trace_;
  bool simulated_;
  std::uint64_t device_;
  PickleWriter out_;
  std::vector<std::uint32_t> frames_;  // the pickle's references
  std::vector<std::uint32_t> stacks_;
  std::vector<Stream> streams_;  // by block, of its allocation
  std::vector<bool> let_go_;
  std::vector<Event> uses_;
  std::size_t position_ = 0;
};

}  // namespace

std::string pickled_snapshot(const Trace& trace, bool simulated) {
  return SnapshotWriter(trace, simulated).write();
}

bool ends_as_export(std::string_view last_bytes) {
  return last_bytes.ends_with('.') && last_bytes.find(closing_key) != last_bytes.npos;
}

}  // namespace tenure::trace
