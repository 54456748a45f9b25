// The time of one allocation and one free, for each workload on each subject. The memory is never
// touched. `malloc` is whichever one this process was given; compare.py runs it with each peer.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>

#include "tenure/tenure.h"
#include "tenure/tenure.hpp"

namespace {

using namespace tenure;

class Malloc {
 public:
  using Handle = void*;

  explicit Malloc(const std::string& /*spec*/) {}
  static Handle allocate(std::size_t size, Stream /*stream*/) { return std::malloc(size); }
  static void free(Handle handle, Stream /*stream*/) { std::free(handle); }
};

class ThroughCpp {
 public:
  using Handle = Block;

  explicit ThroughCpp(const std::string& spec) : allocator_(open_allocator(spec)) {}
  Handle allocate(std::size_t size, Stream stream) { return allocator_->allocate(size, stream); }
  void free(Handle handle, Stream stream) { allocator_->free(handle, stream); }

 private:
  std::shared_ptr<Allocator> allocator_;
};

// On one stream of a device, whatever the workload asks for.
template <std::uint64_t handle>
class OnStream {
 public:
  using Handle = Block;

  explicit OnStream(const std::string& spec) : pool_(spec) {}
  Handle allocate(std::size_t size, Stream /*stream*/) { return pool_.allocate(size, {handle}); }
  void free(Handle block, Stream /*stream*/) { pool_.free(block, {handle}); }

 private:
  ThroughCpp pool_;
};

// The pool treats the first as it does a registered stream, and the second as any other.
constexpr std::uint64_t default_stream = 0;
constexpr std::uint64_t per_thread_stream = 2;

class ThroughC {
 public:
  using Handle = void*;

  explicit ThroughC(const std::string& spec)
      : allocator_(tenure_open(spec.c_str()), tenure_close) {}

  Handle allocate(std::size_t size, Stream stream) {
    return tenure_allocate(allocator_.get(), size, reinterpret_cast<void*>(stream.handle));
  }

  void free(Handle handle, Stream stream) {
    tenure_free(allocator_.get(), handle, reinterpret_cast<void*>(stream.handle));
  }

 private:
  std::shared_ptr<tenure_allocator> allocator_;
};

class TypedArena {
 public:
  using Handle = ArenaBuffer;

  explicit TypedArena(const std::string& /*spec*/) {}
  Handle allocate(std::size_t size, Stream stream) { return arena_.allocate(size, stream); }
  static void free(Handle& handle, Stream /*stream*/) { handle.reset(); }

 private:
  Arena arena_{host_source(), 6 * GiB, {.page_size = 256}};
};

class TypedPersistent {
 public:
  using Handle = SliceHandle;

  explicit TypedPersistent(const std::string& /*spec*/) {}
  Handle allocate(std::size_t size, Stream stream) {
    return pool_.reserve_or_allocate(size, stream);
  }
  static void free(Handle& handle, Stream /*stream*/) { handle = {}; }

 private:
  PersistentPool pool_{host_source()};
};

// It frees all at once, here after every 256 allocations, and that time is counted.
class TypedStreams {
 public:
  using Handle = void*;

  explicit TypedStreams(const std::string& /*spec*/) { arenas_.register_stream({}); }

  Handle allocate(std::size_t size, Stream stream) {
    return reinterpret_cast<void*>(arenas_.allocate(size, stream, {.zeroed = false}).address);
  }

  void free(Handle /*handle*/, Stream stream) {
    if (++count_ % 256 == 0) {
      arenas_.reset(stream);
    }
  }

 private:
  StreamArenas arenas_{host_source(), {.limit = GiB}};
  std::size_t count_ = 0;
};

template <typename Handle>
bool served(const Handle& handle) {
  return static_cast<bool>(handle);
}

struct Churn {
  std::size_t live = 0;
  std::size_t largest = 0;
};

struct Step {
  std::uint32_t victim = 0;
  std::uint32_t size = 0;
};

constexpr std::size_t timed_steps = 500'000;
constexpr std::size_t warm_up_steps = 300'000;
constexpr std::size_t sampled_steps = 100'000;

// Drawn beforehand, and never repeated, so that neither the generator's time nor a branch
// predictor's memory is measured.
std::vector<Step> draw_steps(Churn churn, int seed) {
  std::mt19937_64 random(static_cast<std::uint64_t>(seed));
  std::uniform_real_distribution<double> exponent(std::log(256.0),
                                                  std::log(static_cast<double>(churn.largest)));
  std::vector<Step> steps(churn.live + warm_up_steps + timed_steps + sampled_steps);
  for (Step& step : steps) {
    step = {static_cast<std::uint32_t>(random() % churn.live),
            static_cast<std::uint32_t>(std::exp(exponent(random)))};
  }
  return steps;
}

// Of steps that are timed one by one, so it includes one reading of the clock.
template <typename Action>
void report_slowest(benchmark::State& state, Action step) {
  std::vector<std::chrono::steady_clock::duration> times(sampled_steps);
  auto before = std::chrono::steady_clock::now();
  for (auto& time : times) {
    step();
    const auto after = std::chrono::steady_clock::now();
    time = after - std::exchange(before, after);
  }
  const auto slow = times.end() - sampled_steps / 1000;
  std::nth_element(times.begin(), slow, times.end());
  state.counters["p999"] = {std::chrono::duration<double, std::nano>(*slow).count(),
                            benchmark::Counter::kAvgThreads};
}

template <typename Subject>
void run_hot(benchmark::State& state, Subject& subject) {
  for ([[maybe_unused]] auto iteration : state) {
    auto handle = subject.allocate(4096, {});
    benchmark::DoNotOptimize(served(handle));
    subject.free(handle, {});
  }
}

template <typename Subject>
void run_churn(benchmark::State& state, Subject& subject, Churn churn) {
  const Stream stream{static_cast<std::uint64_t>(state.thread_index())};
  const std::vector<Step> steps = draw_steps(churn, state.thread_index());
  const Step* step = steps.data();
  std::vector<typename Subject::Handle> blocks(churn.live);
  for (auto& block : blocks) {
    block = subject.allocate(step++->size, stream);
  }
  const auto replace = [&] {
    subject.free(blocks[step->victim], stream);
    blocks[step->victim] = subject.allocate(step->size, stream);
    ++step;
  };
  for (std::size_t i = 0; i < warm_up_steps; ++i) {
    replace();
  }
  for ([[maybe_unused]] auto iteration : state) {
    replace();
  }
  report_slowest(state, replace);
  if (!std::all_of(blocks.begin(), blocks.end(), served<typename Subject::Handle>)) {
    state.SkipWithError("an allocation failed");
  }
  for (auto& block : blocks) {
    subject.free(block, stream);
  }
}

enum class Workloads { hot, few_blocks, all };

template <typename Subject>
void add(const std::string& name, const std::string& spec = "",
         Workloads workloads = Workloads::all) {
  const auto with = [&](const char* workload, auto run) {
    auto subject = std::make_shared<Subject>(spec);
    return benchmark::RegisterBenchmark((workload + (":" + name)).c_str(),
                                        [=](benchmark::State& state) { run(state, *subject); })
        ->UseRealTime();
  };
  const auto churn = [](Churn shape) {
    return [=](benchmark::State& state, Subject& subject) { run_churn(state, subject, shape); };
  };
  with("hot", run_hot<Subject>)->Iterations(4 * timed_steps);
  if (workloads != Workloads::hot) {
    with("churn 1k", churn({1'000, 16 * MiB}))->Iterations(timed_steps);
  }
  if (workloads == Workloads::all) {
    with("churn 100k", churn({100'000, 256 * KiB}))->Iterations(timed_steps);
    with("two threads", churn({1'000, 16 * MiB}))->Iterations(timed_steps)->Threads(2);
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::thread([] {}).join();  // glibc takes no locks in a process that never had a second thread
  add<Malloc>("malloc");
  add<ThroughCpp>("pool(host)", "pool(host)");
  add<ThroughCpp>("pool(sim)", "pool(sim)");
  add<ThroughC>("pool(host) from C", "pool(host)");
  add<ThroughC>("pool(sim) from C", "pool(sim)");
  add<TypedArena>("Arena");
  add<ThroughCpp>("arena(host)", "arena(host, size=6GiB, page=256)");
  // These are made for sizes that repeat.
  add<ThroughCpp>("cache(host)", "cache(host)", Workloads::hot);
  add<TypedPersistent>("PersistentPool", "", Workloads::hot);
  add<ThroughCpp>("persistent(host)", "persistent(host)", Workloads::hot);
  add<TypedStreams>("StreamArenas", "", Workloads::hot);
  if (std::getenv("TENURE_BENCH_CUDA") != nullptr) {
    add<OnStream<default_stream>>("pool(cuda) lazy", "pool(cuda:0)", Workloads::few_blocks);
    add<OnStream<per_thread_stream>>("pool(cuda) eager", "pool(cuda:0)", Workloads::few_blocks);
  }
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
  benchmark::ClearRegisteredBenchmarks();  // and their pools, while there is still a driver
  return 0;
}
