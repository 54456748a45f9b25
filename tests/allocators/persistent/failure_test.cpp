#include "allocators/persistent/fixture.hpp"
#include "support/random.hpp"

namespace tenure::test {
namespace {

class PersistentMarks : public PersistentTest {
 protected:
  static Failure broken(const std::string& work = "matmul") {
    return {Error(ErrorCode::driver, "bad launch"), work};
  }

  // Marks all of the slice with an error that nothing else carries.
  std::weak_ptr<const Error> mark_all() {
    const Failure failure = broken();
    marks.mark(slice.binding(), failure);
    return failure.error();
  }

  FailureMarks marks{pool};
  SliceHandle slice = pool.allocate(200);
};

TEST_F(PersistentMarks, AreClearedWhereWritten) {
  marks.mark(slice.binding(0, 100), broken());
  marks.note_write(slice.binding(40, 20));
  EXPECT_EQ(marks.read(slice.binding(40, 20)), slice.region().subregion(40, 20));
  EXPECT_THAT([&] { marks.read(slice.binding(0, 40)); },
              fails_with(ErrorCode::driver, "matmul failed: bad launch"));
  EXPECT_TRUE(marks.find(slice.binding(59, 2)));
  EXPECT_FALSE(marks.find(slice.binding(100, 100)));
}

TEST_F(PersistentMarks, SkipDependentWorkAndPassOnTheSameError) {
  const Binding a = slice.binding(0, 10);
  const Binding b = pool.allocate(8).binding();
  const Binding c = pool.allocate(8).binding();
  const auto never = [] { ADD_FAILURE() << "work ran on a failed input"; };
  const auto first = marks.run("load", {}, {a}, [] { throw Error(ErrorCode::io, "short read"); });
  EXPECT_TRUE(marks.run("matmul", {slice.binding(50, 1), a}, {b}, never));
  EXPECT_TRUE(marks.run("softmax", {b}, {c}, never));
  EXPECT_EQ(marks.find(c).value().error(), first.value().error());
  EXPECT_THAT([&] { marks.read(c); },
              fails_with(ErrorCode::io, "load failed: short read; skipped matmul, then softmax"));
  EXPECT_THAT(marks.find(b).value().skipped(), testing::ElementsAre("matmul"));

  bool ran = false;
  EXPECT_FALSE(marks.run("zero", {slice.binding(10, 10)}, {c}, [&] { ran = true; }));
  EXPECT_TRUE(ran);
  EXPECT_FALSE(marks.find(c));
}

TEST_F(PersistentMarks, KeepABoundedChain) {
  Failure failure = broken();
  for (int step = 0; step < 100; ++step) {
    failure = failure.skipping(std::to_string(step));
  }
  EXPECT_EQ(failure.skipped_count(), 100U);
  EXPECT_THAT(testing::PrintToString(failure), testing::EndsWith("62, then 36 more, then 99"));
}

TEST_F(PersistentMarks, GoWithReuseBindingAndRelease) {
  std::weak_ptr<const Error> error = mark_all();
  slice = {};
  EXPECT_TRUE(error.expired());
  slice = pool.try_reserve(200);
  EXPECT_FALSE(marks.find(slice.binding()));

  error = mark_all();
  LateHandle(pool).bind(slice, pool.cursor({}));
  EXPECT_FALSE(marks.find(slice.binding()));
  EXPECT_TRUE(error.expired());
}

TEST_F(PersistentMarks, ForgetAnErrorWhenNothingCarriesIt) {
  const std::weak_ptr<const Error> error = mark_all();
  const Binding output = pool.allocate(8).binding();
  marks.run("add", {slice.binding()}, {output}, [] {});
  marks.note_write(slice.binding());
  marks.note_write(slice.binding(0, 0));
  EXPECT_FALSE(error.expired());
  marks.mark(output, broken("other"));
  EXPECT_TRUE(error.expired());
}

TEST_F(PersistentMarks, RefuseAStaleBindingBeforeAnyWork) {
  Binding stale = slice.binding();
  stale.release();
  slice = {};
  slice = pool.try_reserve(200);
  EXPECT_THAT([&] { marks.mark(stale, broken()); }, fails_with(ErrorCode::not_found));
  EXPECT_THAT([&] { marks.run("add", {}, {stale}, [] { ADD_FAILURE(); }); },
              fails_with(ErrorCode::not_found));
}

TEST_F(PersistentMarks, AgreeWithAModelOfEachByte) {
  Random random(1);
  std::vector<std::string> model(slice.size());
  for (int step = 0; step < 3000; ++step) {
    const std::size_t offset = random.below(model.size() + 1);
    const std::size_t length = random.below(std::min(model.size() - offset, 30UL) + 1);
    const Binding range = slice.binding(offset, length);
    const auto begin = model.begin() + static_cast<std::ptrdiff_t>(offset);
    const auto end = begin + static_cast<std::ptrdiff_t>(length);
    const auto first = std::find_if(begin, end, [](const auto& work) { return !work.empty(); });
    const std::optional<Failure> found = marks.find(range);
    ASSERT_EQ(found ? found->work() : "", first != end ? *first : "");
    if (random.one_in(3)) {
      marks.mark(range, broken(std::to_string(step)));
      std::fill(begin, end, std::to_string(step));
    } else {
      marks.note_write(range);
      std::fill(begin, end, "");
    }
  }
}

}  // namespace
}  // namespace tenure::test
