// `Bucket` and the object kind of storage, on a server that behaves.
#include "base/undo.hpp"
#include "storage/object/fixture.hpp"
#include "support/child.hpp"

namespace tenure::test {
namespace {

using S3Objects = WithFaultyS3;

TEST_F(S3Objects, PutGetListAndRemoveShareOneConnection) {
  options.url += "/in here";
  const Bucket bucket(options);
  server.set_object("in here too", "x");
  for (const std::string key : {"a", "b/1", "b/2", "b/é +"}) {
    bucket.put(key, region_of(key));
  }
  bucket.put("empty", {});
  EXPECT_EQ(server.log()[3].target, "/bucket/in%20here/b/%C3%A9%20%2B");
  EXPECT_EQ(fetch(bucket, "b/2", 2, 1), "/2");
  EXPECT_EQ(fetch(bucket, "empty", 0), "");
  EXPECT_EQ(bucket.size_of("b/1"), 3);
  EXPECT_EQ(bucket.list("b/"), (std::vector<ObjectInfo>{{"b/1", 3}, {"b/2", 3}, {"b/é +", 6}}));
  bucket.remove("a");
  bucket.remove("a");
  EXPECT_EQ(bucket.size_of("a"), std::nullopt);
  EXPECT_EQ(bucket.list().size(), 4);
  EXPECT_THAT([&] { fetch(bucket, "a", 1); }, fails_with(ErrorCode::not_found, "NoSuchKey"));
  EXPECT_THAT([&] { bucket.open("a"); }, fails_with(ErrorCode::not_found, "in here/a"));
  EXPECT_EQ(server.connections(), 1);
}

TEST_F(S3Objects, BadRangesAndKeysAreRefused) {
  const Bucket bucket(options);
  server.set_object("k", "abc");
  for (const std::size_t offset : {2UL, 3UL, unlimited - 1, unlimited}) {
    EXPECT_THAT([&] { fetch(bucket, "k", 2, offset); }, fails_with(ErrorCode::out_of_bounds));
  }
  server.behave();
  for (const std::string& key :
       {std::string(), std::string("../other/k"), std::string("/k"), std::string(1025, 'k'),
        std::string("a\0b", 3), std::string("caf\xe9")}) {
    EXPECT_THAT([&] { bucket.remove(key); }, fails_with(ErrorCode::invalid_argument, "the key"));
  }
  EXPECT_THAT([&] { bucket.put("k/", region_of("x")); },
              fails_with(ErrorCode::invalid_argument, "ends in a slash"));
  EXPECT_TRUE(server.log().empty());
}

TEST_F(S3Objects, AStorageIsWrittenWholeAndReadByRange) {
  const Bucket bucket(options);
  const Storage object = bucket.open("k", 5);
  EXPECT_TRUE(object.place().remote());
  EXPECT_THAT([&] { object.host_pointer(); }, fails_with(ErrorCode::not_accessible));
  EXPECT_THAT([&] { contents(object); }, fails_with(ErrorCode::not_found));
  copy(object, region_of("hello"));
  EXPECT_EQ(contents(bucket.open("k").view(1, 3)), "ell");
  EXPECT_THAT([&] { copy(object.view(0, 2), region_of("ye")); },
              fails_with(ErrorCode::invalid_argument, "written whole"));
  EXPECT_THAT([&] { fill(object.view(1, 4), 0); }, fails_with(ErrorCode::invalid_argument));
  EXPECT_THAT([&] { copy(bucket.open("other", 5), object); },
              fails_with(ErrorCode::invalid_argument));
  EXPECT_EQ(server.objects(), (Texts{{"k", "hello"}}));
  bucket.put("k", region_of("a longer one"));
  EXPECT_THAT([&] { contents(object); },
              fails_with(ErrorCode::operation_failed, "12 bytes, not 5"));
}

TEST_F(S3Objects, CopiesToAndFromEveryKind) {
  const Storage object = Bucket(options).open("k", 5000);
  for (const std::string& kind : all_kinds) {
    SCOPED_TRACE(kind);
    const KindUnderTest other(kind, 4 * MiB);
    const Storage local = other.source->allocate(object.size());
    const TestStream stream(local.place());
    if (!local.place().read_only()) {
      server.set_object("k", pattern(5000, 1));
      copy(local, object, stream);
      EXPECT_TRUE(contents(local, stream) == other.reads_as(pattern(5000, 1)));
      fill(local, 'x', stream);
    }
    copy(object, local, stream);
    EXPECT_TRUE(server.objects()["k"] == other.reads_as(std::string(5000, 'x')));
  }
}

TEST_F(S3Objects, LargeOnesGoInPartsWhetherStagedOrNot) {
  options.connections = 2;
  const Bucket bucket(options);
  const std::string bytes = pattern(10 * MiB + 3);
  const Storage device = cuda_source()->allocate(bytes.size());
  bucket.put("direct", region_of(bytes));
  EXPECT_EQ(server.log().size(), 5);
  bucket.get("direct", device);
  bucket.put("staged", device);
  EXPECT_TRUE(fetch(bucket, "staged", bytes.size() - 1, 1) == bytes.substr(1));
  fill(bucket.open("staged"), 'f');
  EXPECT_EQ(fetch(bucket, "staged", 4, bytes.size() - 4), "ffff");
  EXPECT_EQ(server.open_uploads(), 0);
}

TEST_F(S3Objects, TheSourceMakesZeroedObjectsAndLeavesNoneBehind) {
  const auto source = open_source("s3(url=" + options.url + ", capacity=100, timeout_ms=99000)");
  {
    const Storage storage = source->allocate(60);
    EXPECT_EQ(contents(storage), std::string(60, '\0'));
    const Storage device = cuda_source()->allocate(60);
    copy(device, storage);
    EXPECT_EQ(contents(device), std::string(60, '\0'));
    EXPECT_TRUE(server.objects().empty());
    fill(storage, 'x');
    EXPECT_EQ(contents(storage.view(58, 2)), "xx");
    EXPECT_EQ(server.objects().size(), 1);
    EXPECT_FALSE(source->try_allocate(41));
  }
  EXPECT_TRUE(server.objects().empty());
  EXPECT_EQ(source->available(), 100);
  server.misbehave(refusal(404, "NoSuchBucket"));
  EXPECT_THAT([&] { s3_source(options); }, fails_with(ErrorCode::not_found, "NoSuchBucket"));
}

TEST_F(S3Objects, AForkedChildUsesItsOwnConnectionAndLeavesItsParentsObjects) {
  std::optional<Storage> storage = s3_source(options)->allocate(3);
  fill(*storage, 'p');
  EXPECT_TRUE(holds_in_child([&] {
    const bool read = contents(*storage) == "ppp";
    const bool refused = !succeeds([&] { fill(*storage, 'c'); });
    storage.reset();
    return read && refused;
  }));
  EXPECT_EQ(contents(*storage), "ppp");
  EXPECT_EQ(server.connections(), 2);
}

}  // namespace
}  // namespace tenure::test
