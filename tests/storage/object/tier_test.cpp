// The block store's S3 tier. Its tests are here because the faulty server is.
#include "base/undo.hpp"
#include "storage/object/fixture.hpp"
#include "tiers/checksum.hpp"
#include "tiers/fixture.hpp"

namespace tenure::test {
namespace {

class S3Blocks : public WithFaultyS3 {
 protected:
  void SetUp() override {
    WithFaultyS3::SetUp();
    if (!has_checksums()) {
      GTEST_SKIP() << "the library was built without xxHash";
    }
  }

  // Each is like another process: all that they share is the server.
  BlockStore open_on(const Tier& first, std::size_t block_size = small_block) {
    constexpr std::chrono::minutes patience{4};
    return {{first, s3_tier(options)},
            {.block_size = block_size, .timeout = patience, .stall = patience}};
  }

  BlockStore open(std::size_t block_size = small_block) {
    return open_on(host_blocks(64, block_size), block_size);
  }

  void share(const std::vector<Key>& keys) {
    BlockStore writer = open();
    serve(writer, keys);
    writer.flush();
  }

  std::ptrdiff_t requests(const std::string& method) {
    const std::vector<Asked> log = server.log();
    return std::count_if(log.begin(), log.end(), [&](auto& one) { return one.method == method; });
  }

  // A call gives up on a server that takes more than a moment to show that it is back.
  static bool eventually(const std::function<bool()>& condition) {
    for (int tries = 0; tries < 10'000; ++tries) {
      if (condition()) {
        return true;
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return false;
  }
};

TEST_F(S3Blocks, AStoreFindsWhatAnotherWroteAfterItOpened) {
  BlockStore reader = open();
  const std::vector<Key> keys = keys_from(1, 40);
  EXPECT_EQ(reader.lookup({}, keys), 0);
  share(keys_from(1, 30));
  share(keys_from(32, 9));
  EXPECT_EQ(reader.lookup({}, keys), 30);
  EXPECT_EQ(reader.prefetch({}, keys), 30);
  for (const Key key : keys_from(1, 30)) {
    EXPECT_EQ(leased_bytes(reader.lease({}, key)), bytes_for(key));
  }
  EXPECT_EQ(reader.stats()[1].hits, 30);
  reader.erase({}, 3);
  reader.flush();
  EXPECT_EQ(open().lookup({}, keys), 2);
}

TEST_F(S3Blocks, ClearingFindsEveryBlockSizeAndSparesOtherNamespaces) {
  const Namespace other({.model = "other"});
  for (const std::size_t size : {16, 160, 256}) {
    BlockStore writer = open(size);
    serve(writer, keys_from(1, 3));
    writer.put(other, 1, region_of(bytes_for(size, size)));
  }
  BlockStore store = open();
  EXPECT_TRUE(store.lease({}, 1));
  EXPECT_EQ(store.clear({}), 1);
  for (const std::size_t size : {16, 160, 256}) {
    const auto sized = store.with_block_size(size);
    EXPECT_EQ(sized->lookup({}, keys_from(1, 1)) + sized->lookup({}, keys_from(3, 1)), 0);
    EXPECT_EQ(leased_bytes(sized->lease(other, 1)), bytes_for(size, size));
  }
}

TEST_F(S3Blocks, EachLayoutOfASaveIsLoadedOnlyInItself) {
  const Storage memory = host_source()->allocate(small_block);
  const std::vector<Key> keys{1};
  const std::vector<std::size_t> blocks{0};
  const auto layout = [&](std::size_t layers) {
    return Layout::contiguous(memory, {.layers = layers, .part_size = small_block / 2 / layers});
  };
  const auto load = [&](std::size_t layers) {
    BlockStore store = open();
    const BlockTransfer transfer = store.load({}, keys, layout(layers), blocks);
    transfer.wait();
    return transfer.failed().empty() ? read_all(memory) : "a miss";
  };
  for (const std::size_t layers : {2, 4}) {
    EXPECT_EQ(load(layers), "a miss");
    copy(memory, region_of(bytes_for(layers)));
    open().save({}, keys, layout(layers), blocks).wait();
  }
  EXPECT_EQ(load(2), bytes_for(2));
  EXPECT_EQ(load(4), bytes_for(4));
}

TEST_F(S3Blocks, AKeyThatIsThereIsNotWrittenAgain) {
  share({1});
  server.behave();
  BlockStore second = open();
  second.put({}, 1, region_of(bytes_for(2)));
  second.flush();
  EXPECT_EQ(requests("PUT"), 0);
  EXPECT_EQ(leased_bytes(open().lease({}, 1)), bytes_for(1));
}

TEST_F(S3Blocks, AnotherNamespaceOrBlockSizeIsNeverAHit) {
  share({1});
  const std::string object = server.objects().begin()->second;
  const Namespace other({.model = "other"});
  EXPECT_EQ(open().lookup(other, keys_from(1, 1)), 0);
  EXPECT_EQ(open(small_block / 2).lookup({}, keys_from(1, 1)), 0);

  // Nor if someone copies the object to their names.
  const auto misplace = [&](std::size_t size, const Namespace& space, Key key) {
    server.set_object(
        "v1/" + std::to_string(size) + "/" + to_string(space.digest()) + "/" + to_string(key),
        object.substr(0, 64 + size));
    BlockStore store = open(size);
    EXPECT_EQ(store.lookup(space, {&key, 1}), 1);
    EXPECT_FALSE(store.lease(space, key));
  };
  misplace(small_block, other, 1);
  misplace(small_block, {}, Key(1, 1));
  misplace(small_block / 2, {}, 1);
}

TEST_F(S3Blocks, ReadsAndWritesVersion1) {
  const std::string name =
      "v1/16/0123456789abcdef0000000000000007/0000000000000002fedcba9876543210";
  const std::string sample =
      contents_of(TENURE_SOURCE_DIR "/tests/storage/object/samples/version-1.block");
  const Namespace space = Namespace::from_digest({7, 0x0123456789abcdef});
  const Key key(0xfedcba9876543210, 2);
  BlockStore writer = open(16);
  writer.put(space, key, region_of("sixteen KV bytes"));
  writer.flush();
  EXPECT_EQ(server.objects(), (Texts{{name, sample}}));
  server.set_object(name, sample);
  EXPECT_EQ(leased_bytes(open(16).lease(space, key)), "sixteen KV bytes");
}

TEST_F(S3Blocks, ReadsAndWritesVersion2) {
  const std::string name =
      "v1/16/0123456789abcdef0000000000000007/0000000000000002fedcba9876543210";
  const std::string sample =
      contents_of(TENURE_SOURCE_DIR "/tests/storage/object/samples/version-2.block");
  const Namespace space = Namespace::from_digest({7, 0x0123456789abcdef});
  const Key key(0xfedcba9876543210, 2);
  const BlockShape shape{1, 2, 8, {2, 2}, "float16"};
  open_on(engine_blocks(shape), 16).put(space, key, region_of("sixteen KV bytes"));
  EXPECT_EQ(server.objects(), (Texts{{name, sample}}));
  server.set_object(name, sample);
  EXPECT_EQ(leased_bytes(open_on(engine_blocks(shape), 16).lease(space, key)), "sixteen KV bytes");
}

TEST_F(S3Blocks, EachLayoutFindsOnlyItsOwnBlocksAndThoseOfNone) {
  const auto open_as = [&](const char* dtype) {
    return open_on(engine_blocks({2, 2, 64, {32}, dtype}));
  };
  share({1});
  open_as("float16").put({}, 2, region_of(bytes_for(2)));
  EXPECT_EQ(open_as("bfloat16").lookup({}, keys_from(1, 2)), 1);
  EXPECT_FALSE(open_as("bfloat16").lease({}, 2));
  open_as("bfloat16").put({}, 2, region_of(bytes_for(3)));
  EXPECT_EQ(leased_bytes(open_as("bfloat16").lease({}, 1)), bytes_for(1));
  EXPECT_EQ(leased_bytes(open_as("bfloat16").lease({}, 2)), bytes_for(3));
  EXPECT_EQ(leased_bytes(open_as("float16").lease({}, 2)), bytes_for(2));
  EXPECT_EQ(leased_bytes(open().lease({}, 2)), bytes_for(2));
  open().erase({}, 2);
  EXPECT_EQ(server.objects().size(), 1);
}

TEST_F(S3Blocks, AnExpiredBlockIsWrittenAgainOnAHit) {
  BlockStore store = open();
  serve(store, keys_from(1, 3));
  store.flush();
  const Texts objects = server.objects();
  Bucket(options).remove(objects.begin()->first);
  server.behave();
  EXPECT_EQ(serve(store, keys_from(1, 3)), 3);
  store.flush();
  EXPECT_EQ(server.objects(), objects);
  EXPECT_EQ(requests("PUT"), 1);
}

TEST_F(S3Blocks, APutAfterAFailedErasureReplacesTheOldBytes) {
  share({1});
  BlockStore store = open();
  server.misbehave(refusal(403, "AccessDenied"));
  store.erase({}, 1);
  server.behave();
  store.put({}, 1, region_of(bytes_for(2)));
  store.flush();
  EXPECT_EQ(leased_bytes(open().lease({}, 1)), bytes_for(2));
}

TEST_F(S3Blocks, AnErasureTakesItsOwnLayoutEvenIfTheListingLags) {
  open_on(engine_blocks({2, 2, 64, {32}, "float16"})).put({}, 1, region_of(bytes_for(1)));
  BlockStore store = open_on(engine_blocks({2, 2, 64, {32}, "bfloat16"}));
  store.put({}, 1, region_of(bytes_for(2)));
  store.flush();
  ASSERT_EQ(server.objects().size(), 2);
  server.misbehave([&](Asked& asked) {
    return asked.key.empty() ? Reply{200, "<ListBucketResult></ListBucketResult>"}
                             : server.answer(asked);
  });
  store.erase({}, 1);
  EXPECT_THAT(server.objects(), testing::IsEmpty());
}

TEST_F(S3Blocks, AnUploadThatLandsAfterItsErasureIsAMissAndIsDeleted) {
  const Reply cut_short{.body = "answer", .cut_at = 1, .then = Reply::Then::close};
  for (const Reply& unclear : {cut_short, refusal(504, "GatewayTimeout")}) {
    BlockStore store = open();
    std::optional<Asked> late;
    server.misbehave([&](Asked& asked) {
      if (asked.method != "PUT" || late) {
        return server.answer(asked);
      }
      late = asked;
      return unclear;
    });
    put_block(store, 1);
    store.flush();
    server.behave();
    store.erase({}, 1);
    const auto land = [&] { server.answer(late.value()); };
    land();
    EXPECT_EQ(store.lookup({}, keys_from(1, 1)), 0);
    EXPECT_THAT(server.objects(), testing::IsEmpty());
    land();
    EXPECT_FALSE(store.lease({}, 1));

    // Other bytes under that key are a hit, until the upload lands on them.
    open().put({}, 1, region_of(bytes_for(2)));
    EXPECT_EQ(store.lookup({}, keys_from(1, 1)), 1);
    land();
    EXPECT_FALSE(store.lease({}, 1));

    put_block(store, 1);
    store.flush();
    EXPECT_EQ(leased_bytes(open().lease({}, 1)), bytes_for(1));
    store.erase({}, 1);
    land();
    store.close();
    EXPECT_THAT(server.objects(), testing::IsEmpty());
  }
}

TEST_F(S3Blocks, ADamagedObjectIsAMissAndTheNextPutMendsIt) {
  share({1});
  const auto [name, sound] = *server.objects().begin();
  std::vector<std::string> damaged{"", sound.substr(0, 64), sound.substr(1), sound + "x"};
  for (std::size_t at = 0; at < sound.size(); at += at < 64 ? 1 : 51) {
    damaged.push_back(sound);
    damaged.back()[at] = static_cast<char>(sound[at] ^ 1 << at % 8);
  }
  BlockStore store = open();
  for (const std::string& object : damaged) {
    server.set_object(name, object);
    EXPECT_FALSE(store.lease({}, 1));
    EXPECT_EQ(store.lookup({}, keys_from(1, 1)), 0);
    put_block(store, 1);
    store.flush();
    EXPECT_EQ(server.objects()[name], sound);
    store.erase({}, 1);
  }
  EXPECT_THAT(store.stats()[1].last_error, testing::HasSubstr("checksum"));
}

TEST_F(S3Blocks, ABitThatFlipsOnTheWayCostsNoBlock) {
  share({1});
  BlockStore store = open();
  ASSERT_EQ(store.lookup({}, keys_from(1, 1)), 1);
  bool flipped = false;
  server.misbehave([&](Asked& asked) {
    Reply reply = server.answer(asked);
    if (asked.method == "GET" && !std::exchange(flipped, true)) {
      reply.body.back() ^= 1;
    }
    return reply;
  });
  EXPECT_EQ(leased_bytes(store.lease({}, 1)), bytes_for(1));
  EXPECT_EQ(requests("GET"), 2);
}

TEST_F(S3Blocks, AnOutageIsAMissOrAnErrorAndTheStoreRecovers) {
  share(keys_from(1, 2));
  std::uint64_t fresh = 100;
  for (const Reply& outage : {refusal(503, "ServiceUnavailable"), Reply{.then = Reply::Then::reset},
                              refusal(403, "AccessDenied")}) {
    BlockStore store = open();
    ASSERT_EQ(store.lookup({}, keys_from(1, 2)), 2);
    server.misbehave(outage);
    EXPECT_FALSE(store.lease({}, 1));
    EXPECT_EQ(serve(store, keys_from(fresh, 20)), 0);
    EXPECT_EQ(leased_bytes(store.lease({}, fresh)), bytes_for(fresh));
    EXPECT_THROW(store.flush(), Error);
    EXPECT_GT(store.stats()[1].errors, 0);

    server.behave();
    EXPECT_TRUE(eventually([&] { return succeeds([&] { store.flush(); }); }));
    EXPECT_EQ(leased_bytes(store.lease({}, 1)), bytes_for(1));
    EXPECT_EQ(open().lookup({}, keys_from(fresh, 20)), 20);
    store.check();
    fresh += 100;
  }
}

TEST_F(S3Blocks, AFullServerIsStillReadAndIsNotSentEveryBlock) {
  share({1});
  options.connections = 1;
  BlockStore store = open();
  server.misbehave([&](Asked& asked) {
    return asked.method == "PUT" ? refusal(507, "StorageFull") : server.answer(asked);
  });
  serve(store, keys_from(100, 30));
  EXPECT_THAT([&] { store.flush(); }, testing::ThrowsMessage<Error>(testing::HasSubstr("Full")));
  EXPECT_EQ(leased_bytes(store.lease({}, 1)), bytes_for(1));
  const std::vector<Asked> log = server.log();
  const auto sends_block = [](auto& one) { return one.method == "PUT" && one.key[0] == 'v'; };
  EXPECT_EQ(std::count_if(log.begin(), log.end(), sends_block), 1 + options.retries);

  server.behave();
  EXPECT_TRUE(eventually([&] { return succeeds([&] { store.flush(); }); }));
  EXPECT_EQ(server.objects().size(), 31);
}

TEST_F(S3Blocks, OnlyOneCallWaitsForASilentServer) {
  share({1});
  options.timeout = std::chrono::seconds(2);
  options.retries = 1;
  std::unique_ptr<BlockStore> store;
  ASSERT_TRUE(eventually([&] { return succeeds([&] { store.reset(new BlockStore(open())); }); }));
  server.misbehave(Reply{.then = Reply::Then::stall});
  for (int call = 0; call < 50; ++call) {
    EXPECT_EQ(store->lookup({}, keys_from(1, 1)), 0);
  }
  EXPECT_LE(requests("HEAD"), 1);
  EXPECT_THAT(store->stats()[1].last_error, testing::HasSubstr("timed out"));
  server.behave();
  EXPECT_TRUE(eventually([&] { return leased_bytes(store->lease({}, 1)) == bytes_for(1); }));
}

TEST_F(S3Blocks, OpensFromASpecOrSaysWhyNot) {
  const std::string spec = "tiers(s3(url=" + options.url + "/kv, timeout_ms=999000))";
  const auto store = open_store(spec, {.block_size = small_block});
  serve(*store, keys_from(1, 3));
  store->flush();
  EXPECT_EQ(open_store(spec, {.block_size = small_block})->lookup({}, keys_from(1, 4)), 3);
  EXPECT_TRUE(server.objects().begin()->first.starts_with("kv/v1/256/"));
  EXPECT_THAT([&] { open_tier("s3(url=" + options.url + ", size=1GiB)"); },
              fails_with(ErrorCode::invalid_configuration, "lifecycle rule"));
  server.misbehave(refusal(404, "NoSuchBucket"));
  EXPECT_THAT([&] { open(); }, fails_with(ErrorCode::not_found, "NoSuchBucket"));
}

}  // namespace
}  // namespace tenure::test
