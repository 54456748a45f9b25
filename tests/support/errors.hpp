// A matcher for calls that must fail with a given code and say why.
//
// gmock's `Throws` could do this, but instantiates much more for each lambda that it is given.
#pragma once

#include <exception>
#include <ostream>
#include <string>
#include <utility>

#include <gmock/gmock.h>

#include "tenure/error.hpp"

namespace tenure::test {

template <typename Exception>
struct FailsWith {
  // NOLINTBEGIN(readability-identifier-naming): gmock's names
  using is_gtest_matcher = void;

  template <typename Call>
  bool MatchAndExplain(const Call& call, std::ostream* why) const {
    try {
      (void)call();
    } catch (const Exception& error) {
      explain(why, "throws code " + std::to_string(int(error.code())) + ": " + error.what());
      return error.code() == code && std::string(error.what()).find(words) != std::string::npos;
    } catch (const std::exception& error) {
      explain(why, std::string("throws another type: ") + error.what());
      return false;
    }
    explain(why, "throws nothing");
    return false;
  }

  void DescribeTo(std::ostream* text) const {
    *text << "fails with code " << int(code) << " and the words \"" << words << '"';
  }
  void DescribeNegationTo(std::ostream* text) const { DescribeTo(&(*text << "never ")); }
  // NOLINTEND(readability-identifier-naming)

  static void explain(std::ostream* why, const std::string& text) {
    if (why != nullptr) {
      *why << text;
    }
  }

  ErrorCode code;
  std::string words;
};

template <typename Exception = Error>
FailsWith<Exception> fails_with(ErrorCode code, std::string words = "") {
  return {code, std::move(words)};
}

}  // namespace tenure::test
