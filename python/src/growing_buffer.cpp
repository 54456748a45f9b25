// `tenure.GrowingBuffer`. Views that end at the same byte share a term, which shrinking ends.
#include "tenure/growing_buffer.hpp"

#include <map>
#include <string>
#include <vector>

#include "pool.hpp"

namespace tenure::python {
namespace {

struct Growth {
  Growth(const PoolObject& pool, std::size_t max_size, OwnedStream own)
      : stream(std::move(own)),
        core(pool.core()),
        stamp(core->pauses.stamp()),
        buffer(pool.pool(), max_size) {}

  OwnedStream stream;
  std::shared_ptr<Core> core;
  Pauses::Stamp stamp;
  GrowingBuffer buffer;

  std::size_t size = 0;  // the buffer's own changes without the interpreter's lock
  bool resizing = false;
  std::map<std::size_t, std::weak_ptr<Term>> terms;
};

class GrowthMemory final : public Memory {
 public:
  GrowthMemory(std::shared_ptr<Growth> growth, const Region& region)
      : Memory(region, growth->stream), growth_(std::move(growth)) {
    tag_term = growth_->core->pauses.term_of(growth_->stamp.tag);
  }

  View bytes() const override {
    growth_->core->pauses.refuse_if_paused(growth_->stamp);
    return Memory::bytes();
  }

 private:
  std::shared_ptr<Growth> growth_;
};

struct GrowingObject : Closable<Growth> {
  GrowingObject(const PoolObject& pool, const SizeArgument& max_size, const StreamArgument& stream)
      : Closable(make_slow<Growth>(pool, to_size(max_size), to_stream(stream)),
                 "the growing buffer is closed") {}
};

// Closes the views beyond the new size, and opens them again unless the size then changes.
class Resizing {
 public:
  Resizing(Growth& growth, std::size_t size) : growth_(growth) {
    if (growth.resizing) {
      throw InUse("the growing buffer is being resized already");
    }
    for (auto entry = growth.terms.upper_bound(size); entry != growth.terms.end(); ++entry) {
      if (std::shared_ptr<Term> term = entry->second.lock()) {
        if (term->leases != 0) {
          throw InUse("an array, a tensor or another thread still uses the growing buffer up to " +
                      std::to_string(entry->first) + " bytes; drop it first");
        }
        cut_.push_back(std::move(term));
      }
    }
    set_over(true);
    growth.resizing = true;
    growth.size = std::min(growth.size, size);
  }

  Resizing(const Resizing&) = delete;
  Resizing& operator=(const Resizing&) = delete;

  ~Resizing() {
    set_over(growth_.buffer.size() == growth_.size);
    growth_.size = growth_.buffer.size();
    growth_.resizing = false;
    growth_.terms.erase(growth_.terms.upper_bound(growth_.size), growth_.terms.end());
  }

 private:
  void set_over(bool over) noexcept {
    for (const std::shared_ptr<Term>& term : cut_) {
      term->over = over;
    }
  }

  Growth& growth_;
  std::vector<std::shared_ptr<Term>> cut_;
};

template <auto Resize>
auto resize_growth(const GrowingObject& self, const SizeArgument& size) {
  const std::shared_ptr<Growth> growth = self.state();
  const std::size_t bytes = to_size(size);
  const Resizing resizing(*growth, bytes);
  return unlocked([&] { return (growth->buffer.*Resize)(bytes, growth->stream.stream); });
}

ViewObject view_growth(const GrowingObject& self, const SizeArgument& offset,
                       const SizeArgument& size) {
  const std::shared_ptr<Growth> growth = self.state();
  const std::size_t start = to_size(offset);
  const std::size_t length =
      size.is_none() ? growth->size - std::min(start, growth->size) : to_size(size);
  const Region all{growth->core->allocator->place(), growth->buffer.address(), growth->size};
  const auto memory = std::make_shared<GrowthMemory>(growth, all.subregion(start, length));
  std::erase_if(growth->terms, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Term>& term = growth->terms[start + length];
  memory->term = term.lock();
  if (!memory->term) {
    term = memory->term = std::make_shared<Term>();
  }
  return ViewObject(memory);
}

}  // namespace

void bind_growing_buffer(nb::module_& module) {
  using Self = const GrowingObject&;
  nb::class_<GrowingObject> type(module, "GrowingBuffer",
                                 "Grows and shrinks in place: its address never changes.");
  bind_closing(type, "Lets go. Live views stay valid.");
  type.def(nb::init<const PoolObject&, const SizeArgument&, const StreamArgument&>(), "pool"_a,
           "max_size"_a, nb::kw_only(), "stream"_a = 0, "It is empty at first.")
      .def("resize", resize_growth<&GrowingBuffer::resize>, "size"_a,
           "Closes the views that reach beyond it. Raises InUseError while one is exported.")
      .def("try_resize", resize_growth<&GrowingBuffer::try_resize>, "size"_a,
           "The same, but False if there is no room.")
      .def("view", view_growth, "offset"_a = 0, "size"_a = nb::none(), "Of the present bytes.")
      .def_prop_ro("address", [](Self self) { return self.state()->buffer.address(); })
      .def_prop_ro("size", [](Self self) { return self.state()->size; })
      .def_prop_ro("max_size", [](Self self) { return self.state()->buffer.max_size(); });
}

}  // namespace tenure::python
