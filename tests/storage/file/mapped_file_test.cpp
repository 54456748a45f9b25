#include <sys/stat.h>

#include "storage/file/folder.hpp"
#include "support/child.hpp"
#include "support/errors.hpp"

namespace tenure::test {
namespace {

using MappedFile = InFolder;

TEST_F(MappedFile, MapsTheWholeOrAnyPart) {
  const std::string bytes = noise(10'000, 1);
  write_file(bytes);
  for (const std::size_t offset : {0, 1, 4095, 4096, 4097, 9'999, 10'000}) {
    const Storage rest = map_file({.path = path, .offset = offset});
    EXPECT_EQ(rest.place(), Place{Kind::file});
    EXPECT_EQ(read_all(rest), bytes.substr(offset));
  }
  const Storage part = map_file({.path = path, .offset = 4090, .size = 10});
  EXPECT_EQ(std::string(static_cast<char*>(part.host_pointer()), 10), bytes.substr(4090, 10));
  EXPECT_TRUE(holds_in_child([&] { return read_all(part) == bytes.substr(4090, 10); }));
}

TEST_F(MappedFile, MapsAnEmptyFile) {
  write_file("");
  EXPECT_EQ(map_file({path}).size(), 0U);
  EXPECT_EQ(file_source({path})->allocate(0).size(), 0U);
}

TEST_F(MappedFile, NamesBothSizesWhenAskedForTooMuch) {
  write_file(noise(100, 1));
  const auto too_much = testing::AllOf(fails_with(ErrorCode::out_of_bounds, "map 101 bytes"),
                                       fails_with(ErrorCode::out_of_bounds, "has 100 bytes"));
  EXPECT_THAT([&] { map_file({.path = path, .size = 101}); }, too_much);
  EXPECT_THAT([&] { file_source({path})->allocate(101); }, too_much);
  EXPECT_THAT([&] { map_file({path, 101}); }, fails_with(ErrorCode::out_of_bounds, "offset 101"));
  EXPECT_THAT([&] { map_file({path, 2, unlimited}); }, fails_with(ErrorCode::out_of_bounds));
}

TEST_F(MappedFile, NamesAPathThatIsNoFile) {
  const std::string deep = dir + "/" + std::string(200, 'x');
  EXPECT_THAT([&] { map_file({deep}); }, fails_with(ErrorCode::not_found, deep));
  EXPECT_THAT([&] { file_source({path}); }, fails_with(ErrorCode::not_found, path));
  EXPECT_THAT([&] { map_file({dir}); }, fails_with(ErrorCode::invalid_argument, dir));
  ASSERT_EQ(::mkfifo(path.c_str(), 0600), 0);
  EXPECT_THAT([&] { map_file({path}); }, fails_with(ErrorCode::invalid_argument, "regular"));
  EXPECT_THAT([&] { map_file({path + '\0'}); }, fails_with(ErrorCode::invalid_argument, "NUL"));
}

TEST_F(MappedFile, RefusesWritingAndZeroing) {
  write_file("abc");
  const Storage storage = map_file({path});
  EXPECT_THAT([&] { fill(storage, 0); }, fails_with(ErrorCode::read_only));
  EXPECT_THAT([&] { copy(storage, region_of("xyz")); }, fails_with(ErrorCode::read_only));
  EXPECT_EQ(contents_of(path), "abc");
}

TEST_F(MappedFile, ItsSourceMapsTheFirstBytesEachTime) {
  write_file("0123456789");
  std::shared_ptr<Source> source = file_source({.path = path, .offset = 3});
  EXPECT_EQ(source->available(), 7U);
  const Storage kept = source->allocate(7);
  EXPECT_EQ(read_all(source->allocate(2)), "34");
  EXPECT_EQ(source->meter().used(), 7U);
  EXPECT_EQ(source->driver_calls(), 3U);
  source.reset();
  EXPECT_EQ(read_all(kept), "3456789");
}

}  // namespace
}  // namespace tenure::test
