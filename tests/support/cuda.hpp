// CUDA for tests. The test program loads the stand-in driver as it starts, and the product then
// finds it under its usual name. With TENURE_REAL_CUDA=1 it loads the machine's driver instead.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "stand_in/control.h"
#include "stand_in/cuda_api.hpp"
#include "tenure/tenure.hpp"

// A function of the driver, or one of control.h without its prefix: STAND_IN(run_all)().
#define CU(name) reinterpret_cast<decltype(&stand_in::name)>(tenure::test::driver_symbol(#name))
#define STAND_IN(name) \
  reinterpret_cast<decltype(&stand_in_##name)>(tenure::test::driver_symbol("stand_in_" #name))

// For a test that holds streams, injects faults or counts calls.
#define NEEDS_STAND_IN()                                       \
  if (!tenure::test::on_stand_in()) {                          \
    GTEST_SKIP() << "it needs the stand-in driver's controls"; \
  }                                                            \
  static_assert(true)

#define NEEDS_TWO_DEVICES()                      \
  if (tenure::cuda_devices().size() < 2) {       \
    GTEST_SKIP() << "it needs two CUDA devices"; \
  }                                              \
  static_assert(true)

namespace tenure::test {

void* driver_symbol(const char* name);
bool on_stand_in();

// Makes a device's primary context current.
class CurrentDevice {
 public:
  explicit CurrentDevice(int device);
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice();
};

// A stream that is valid for a place: a real, non-blocking one where a device can reach it.
class TestStream {
 public:
  explicit TestStream(Place place = {Kind::cuda});
  TestStream(const TestStream&) = delete;
  TestStream& operator=(const TestStream&) = delete;
  ~TestStream();

  operator Stream() const { return stream_; }
  stand_in::CUstream raw() const { return reinterpret_cast<stand_in::CUstream>(stream_.handle); }

 private:
  Place place_;
  Stream stream_;
};

// The bytes of any memory, after the work on `stream`.
std::string contents(const View& view, Stream stream = {});
void set_contents(const View& view, const std::string& bytes, Stream stream = {});

}  // namespace tenure::test
