// The owners of borrowed device memory, which go on queueing work on it.
//
// PyTorch and CuPy work on whichever stream is current, so a lender is asked anew for each use.
// Asking needs the interpreter's lock. Any thread may do the rest.
#pragma once

#include <memory>
#include <vector>

#include "arguments.hpp"

namespace tenure::python {

class Memory;

// CUDA has two names for the legacy default stream, and DLPack uses the second.
inline constexpr Stream legacy_stream{1};

bool same_stream(Stream a, Stream b) noexcept;

// Later work on `waiting` comes after the work now on `leading`. The host does not wait.
void order_streams(Place place, Stream leading, Stream waiting);

// Where the lenders were working when they were asked.
struct LentStreams {
  void add(const OwnedStream& stream);

  // Leaves out those that cannot be ordered with the stream, since one of the two is capturing.
  void keep_orderable(Place place, Stream stream);

  // The stream waits for them.
  void lead(Place place, Stream stream) const;

  // They wait for the stream. In place of one that is unknown, the host does.
  void follow(Place place, Stream stream) const;

  std::vector<OwnedStream> known;
  bool unknown = false;
};

class Lenders {
 public:
  Lenders() = default;
  Lenders(nb::handle tensor, int device);
  explicit Lenders(const std::shared_ptr<const Memory>& memory);  // and its own lenders

  void merge(const Lenders& others);
  bool empty() const noexcept { return finders_.empty() && memories_.empty(); }

  // Only those that name their stream.
  LentStreams named() const { return ask(std::nullopt); }

  // Any other is asked to order `waiting` after its work, and counts as unknown.
  LentStreams ask(std::optional<Stream> waiting) const;

  OwnedStream first_stream() const;  // the default one if none is named

  // The host waits for the work that they have queued.
  void synchronize(Place place) const;

 private:
  std::vector<Kept> finders_;  // from `tenure._lenders`
  std::vector<std::shared_ptr<const Memory>> memories_;
};

// Keeps one stream in step with the lenders while it works on their memory over several calls, as
// that of a lease or a draft does. All but the destructor needs the interpreter's lock.
class Loan {
 public:
  // `chosen`: the caller gave the stream, and so answers for lenders that name none.
  Loan(Lenders lenders, Place place, Stream stream, bool chosen);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  // The stream waits for every lender's stream that was seen. It must still exist.
  ~Loan();

  const Lenders& lenders() const noexcept { return lenders_; }
  bool chosen() const noexcept { return chosen_; }

  void wait_for_lenders();
  void hand_to_lenders();

 private:
  LentStreams ask();

  Lenders lenders_;
  Place place_;
  Stream stream_;
  bool chosen_ = false;
  LentStreams seen_;
};

}  // namespace tenure::python
