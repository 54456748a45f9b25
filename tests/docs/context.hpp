// What the C++ examples are run with. They stand outside `tenure`, as a user's code does.
#pragma once

#include <gtest/gtest.h>

#include "support/graphs.hpp"

using tenure::test::contents;
using tenure::test::first_byte;
using tenure::test::last_byte;
using tenure::test::set_contents;
using tenure::test::TestGraph;
using tenure::test::TestStream;

inline tenure::Region on_device(tenure::Address address, std::size_t size) {
  return {{tenure::Kind::cuda}, address, size};
}
