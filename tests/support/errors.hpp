// A matcher for calls that must fail with a given code and say why.
#pragma once

#include <string>

#include <gmock/gmock.h>

#include "tenure/error.hpp"

namespace tenure::test {

template <typename Exception = Error>
auto fails_with(ErrorCode code, const std::string& words = "") {
  return testing::Throws<Exception>(
      testing::AllOf(testing::Property(&Exception::code, code),
                     testing::Property(&Exception::what, testing::HasSubstr(words))));
}

}  // namespace tenure::test
