#include "lenders.hpp"

#include <algorithm>
#include <utility>

#include "memory.hpp"

namespace tenure::python {
namespace {

template <typename T>
void append_new(std::vector<T>& list, const std::vector<T>& others) {
  for (const T& other : others) {
    if (std::find(list.begin(), list.end(), other) == list.end()) {
      list.push_back(other);
    }
  }
}

}  // namespace

bool same_stream(Stream a, Stream b) noexcept {
  return a == b || (a <= legacy_stream && b <= legacy_stream);
}

void order_streams(Place place, Stream leading, Stream waiting) {
  if (!same_stream(leading, waiting)) {
    Fence::record(place, leading).hold(place, waiting);
  }
}

void LentStreams::add(const OwnedStream& stream) {
  if (std::none_of(known.begin(), known.end(), [&](const OwnedStream& other) {
        return same_stream(other.stream, stream.stream);
      })) {
    known.push_back(stream);
  }
}

void LentStreams::keep_orderable(Place place, Stream stream) {
  std::erase_if(known, [&](const OwnedStream& lent) {
    return !same_stream(lent.stream, stream) &&
           (is_capturing(place, lent.stream) || is_capturing(place, stream));
  });
  unknown = unknown && !is_capturing(place, stream);
}

void LentStreams::lead(Place place, Stream stream) const {
  for (const OwnedStream& lent : known) {
    order_streams(place, lent.stream, stream);
  }
}

void LentStreams::follow(Place place, Stream stream) const {
  for (const OwnedStream& lent : known) {
    order_streams(place, stream, lent.stream);
  }
  if (unknown) {
    synchronize(place, stream);
  }
}

Lenders::Lenders(nb::handle tensor, int device)
    : finders_{keep(call_back(attribute_of(nb::module_::import_("tenure._lenders"), "finder"),
                              nb::make_tuple(tensor, device)))} {}

Lenders::Lenders(const std::shared_ptr<const Memory>& memory) : memories_{memory} {
  merge(memory->lenders);
}

void Lenders::merge(const Lenders& others) {
  append_new(finders_, others.finders_);
  append_new(memories_, others.memories_);
}

LentStreams Lenders::ask(std::optional<Stream> waiting) const {
  LentStreams streams;
  for (const std::shared_ptr<const Memory>& memory : memories_) {
    streams.add({memory->stream(), nullptr});
  }
  for (const Kept& finder : finders_) {
    const nb::object handle =
        waiting ? nb::object(nb::int_(std::max(*waiting, legacy_stream).handle)) : nb::none();
    const nb::object found = call_back(finder.get(), nb::make_tuple(handle));
    if (found.is_none()) {
      streams.unknown = waiting.has_value();
    } else {
      streams.add(to_stream(found));
    }
  }
  return streams;
}

OwnedStream Lenders::first_stream() const {
  const LentStreams streams = named();
  return streams.known.empty() ? OwnedStream{} : streams.known.front();
}

void Lenders::synchronize(Place place) const {
  LentStreams streams = ask(Stream{});
  if (streams.unknown) {
    streams.add({});
  }
  const Unlocked guard;
  for (const OwnedStream& lent : streams.known) {
    tenure::synchronize(place, lent.stream);
  }
}

Loan::Loan(Lenders lenders, Place place, Stream stream, bool chosen)
    : lenders_(std::move(lenders)), place_(place), stream_(stream), chosen_(chosen) {}

Loan::~Loan() {
  try {
    seen_.keep_orderable(place_, stream_);
    seen_.lead(place_, stream_);
  } catch (const std::exception&) {  // the process is exiting or forked, or the device is lost
  }
}

LentStreams Loan::ask() {
  LentStreams now = chosen_ ? lenders_.named() : lenders_.ask(stream_);
  for (const OwnedStream& stream : now.known) {
    seen_.add(stream);
  }
  now.keep_orderable(place_, stream_);
  return now;
}

void Loan::wait_for_lenders() {
  if (!lenders_.empty()) {
    ask();
    LentStreams all = seen_;
    const Unlocked guard;
    all.keep_orderable(place_, stream_);
    all.lead(place_, stream_);
  }
}

void Loan::hand_to_lenders() {
  if (!lenders_.empty()) {
    const LentStreams now = ask();
    unlocked([&] { now.follow(place_, stream_); });
  }
}

}  // namespace tenure::python
