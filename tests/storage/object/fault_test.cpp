// The client against a server that fails, lies and stalls.
#include "storage/object/fixture.hpp"

namespace tenure::test {
namespace {

using Then = Reply::Then;

class S3Faults : public WithFaultyS3 {
 protected:
  S3Faults() { server.set_object("k", bytes); }

  // The right reply, and then `change` to it.
  FaultyS3::Fault altered(const std::function<void(Reply&)>& change) {
    return [this, change](Asked& asked) {
      Reply reply = server.answer(asked);
      change(reply);
      return reply;
    };
  }

  FaultyS3::Fault cut(std::size_t at, Then then, bool has_length = true) {
    return altered([=](Reply& reply) {
      reply.cut_at = at;
      reply.then = then;
      reply.has_length = has_length;
    });
  }

  const std::string bytes = pattern(100'000);
};

TEST_F(S3Faults, RetriesWhatMayPassAndThenGivesUp) {
  for (const Reply& reply : {refusal(503, "SlowDown"), Reply{500, "<html>"}, Reply{429},
                             refusal(400, "RequestTimeout"), Reply{.then = Then::reset}}) {
    const Bucket bucket(options);
    server.misbehave(reply, 2);
    bucket.put("new", region_of(bytes));
    EXPECT_TRUE(server.objects()["new"] == bytes);
    server.misbehave(reply, 1);
    EXPECT_TRUE(fetch(bucket, "k", bytes.size()) == bytes);
    server.misbehave(reply);
    EXPECT_THAT([&] { Bucket(options).remove("k"); },
                fails_with(ErrorCode::transport, "/bucket/k in 3 attempts"));
    EXPECT_EQ(server.log().size(), 3);
  }
}

TEST_F(S3Faults, ARefusalIsNotRetriedAndHoldsNoSecret) {
  server.misbehave(refusal(403, "InvalidToken", token + " hush%2Fhush%2Btoken%3D \x1b" + secret));
  EXPECT_THAT(
      [&] { Bucket(options).put("k", region_of("x")); },
      fails_with(ErrorCode::not_accessible, "403 InvalidToken ([secret] [secret] ?[secret])"));
  ASSERT_EQ(server.log().size(), 1);
  Texts headers = server.log()[0].headers;
  EXPECT_EQ(headers["x-amz-security-token"], token);
  EXPECT_THAT(headers["authorization"],
              testing::HasSubstr(
                  "=content-md5;host;x-amz-content-sha256;x-amz-date;x-amz-security-token,"));
}

TEST_F(S3Faults, FollowsNoRedirectAndUsesNoProxyForLoopback) {
  FaultyS3 other;
  set("http_proxy", other.endpoint());
  set("no_proxy", "");
  server.misbehave(Reply{307, "", {{"Location", other.endpoint() + "/bucket/k"}}});
  EXPECT_THAT([&] { fetch(Bucket(options), "k", 1); },
              fails_with(ErrorCode::transport, "never followed"));
  server.misbehave(Reply{301, "", {{"x-amz-bucket-region", "eu-west-3"}}});
  EXPECT_THAT([&] { Bucket(options).list(); }, fails_with(ErrorCode::transport, "eu-west-3"));
  EXPECT_EQ(other.connections(), 0);
}

TEST_F(S3Faults, ReadsTheCredentialsFileAgainWhenATokenExpires) {
  const std::string start =
      "[p]\naws_access_key_id=a\naws_secret_access_key=hush\naws_session_token=";
  write("credentials", start + "first");
  options.profile = "p";
  const Bucket bucket(options);
  server.misbehave([&](Asked& asked) {
    return asked.headers["x-amz-security-token"] == "second" ? server.answer(asked)
                                                             : refusal(400, "ExpiredToken");
  });
  const Bucket finder(options);  // a HEAD is told only the status
  EXPECT_THAT([&] { bucket.list(); }, fails_with(ErrorCode::not_accessible, "ExpiredToken"));
  EXPECT_THAT([&] { finder.size_of("k"); }, fails_with(ErrorCode::not_accessible, "credentials"));
  write("credentials", start + "second");
  EXPECT_EQ(bucket.list().size(), 1);
  EXPECT_EQ(finder.size_of("k"), bytes.size());
}

TEST_F(S3Faults, TheBadAddressOfAProxyIsNotQuoted) {
  options.url.replace(options.url.find("127.0.0.1"), 9, "127.1");  // not recognised as loopback
  set("no_proxy", "");
  set("NO_PROXY", "");
  const std::string address = server.endpoint().substr(7);
  for (const std::string& proxy : {"htp://me:hush@" + address, "http://me:hush@" + address + "x"}) {
    set("http_proxy", proxy);
    EXPECT_THAT([&] { Bucket(options).list(); },
                testing::AllOf(fails_with(ErrorCode::transport, "http_proxy"),
                               testing::Not(fails_with(ErrorCode::transport, "hush"))));
  }
}

TEST_F(S3Faults, AnErrorWithTheStatus200IsNoSuccess) {
  options.retries = 1;
  const Bucket bucket(options);
  Reply error = refusal(200, "InternalError");
  error.headers["Content-Type"] = "application/xml";
  const auto refused = fails_with(ErrorCode::transport, "200 InternalError");
  server.misbehave(error);
  EXPECT_THAT([&] { bucket.put("new", region_of("x")); }, refused);
  EXPECT_THAT([&] { bucket.remove("k"); }, refused);
  EXPECT_THAT([&] { fetch(bucket, "k", 4); }, refused);
  server.misbehave(Reply{200, "<html>Sign in</html>", {{"Content-Type", "text/html"}}}, 1);
  EXPECT_EQ(fetch(bucket, "k", 4), bytes.substr(0, 4));

  error.headers["ETag"] = "1";  // an object may hold anything
  server.misbehave(error);
  EXPECT_EQ(fetch(bucket, "k", error.body.size()), error.body);
}

TEST_F(S3Faults, NoPartIsSentWithoutAnUploadId) {
  server.misbehave(Reply{200, "<Result><UploadId/></Result>"});
  EXPECT_THAT([&] { Bucket(options).put("k", region_of(pattern(5 * MiB + 1))); },
              fails_with(ErrorCode::transport, "no upload id"));
  EXPECT_EQ(server.log().size(), 1);
}

TEST_F(S3Faults, ListedKeysAreDecodedOnlyIfTheServerSaysThatItEncodedThem) {
  for (const auto& [mark, key] :
       Texts{{"<EncodingType>url</EncodingType>", "a +\1"}, {"", "a+%2B%01"}}) {
    server.misbehave(Reply{200,
                           "<ListBucketResult><Contents><Key>a+%2B%01</Key><Size>1</Size>"
                           "</Contents>" +
                               mark + "</ListBucketResult>"});
    EXPECT_THAT(Bucket(options).list(), testing::ElementsAre(ObjectInfo{key, 1}));
  }
}

TEST_F(S3Faults, ACutBodyIsFetchedAgainOrIsAnError) {
  for (const FaultyS3::Fault& fault : {cut(0, Then::close), cut(9, Then::reset),
                                       cut(0, Then::close, false), cut(60, Then::close, false)}) {
    options.retries = 1;
    const Bucket bucket(options);
    server.misbehave(fault, 1);
    EXPECT_TRUE(fetch(bucket, "k", 70'000, 7) == bytes.substr(7, 70'000));
    server.misbehave(fault, 1);
    EXPECT_THAT(bucket.list(), testing::ElementsAre(ObjectInfo{"k", bytes.size()}));
    server.misbehave(fault);
    EXPECT_THAT([&] { fetch(bucket, "k", 70'000); }, fails_with(ErrorCode::transport));
    EXPECT_THAT([&] { bucket.list(); }, fails_with(ErrorCode::transport));
  }
}

TEST_F(S3Faults, AStallOrATrickleTimesOut) {
  options.timeout = std::chrono::milliseconds(100);
  options.retries = 1;
  for (const FaultyS3::Fault& fault : {altered([](Reply& reply) { reply.then = Then::stall; }),
                                       cut(50'000, Then::stall), cut(0, Then::trickle)}) {
    server.misbehave(fault);
    EXPECT_THAT([&] { fetch(Bucket(options), "k", bytes.size()); },
                fails_with(ErrorCode::transport, "timed out"));
  }
  options.retries = 100;
  server.misbehave(cut(50'000, Then::stall), 1);
  EXPECT_TRUE(fetch(Bucket(options), "k", bytes.size()) == bytes);
}

TEST_F(S3Faults, AServerThatIgnoresTheRangeStillGivesTheRightBytes) {
  const Bucket bucket(options);
  server.misbehave([&](Asked& asked) {
    asked.headers.erase("range");
    return server.answer(asked);
  });
  for (const std::size_t offset : {0, 1, 99'000}) {
    std::string room(1002, '-');
    bucket.get("k", region_of(room).subregion(1, 1000), offset);
    EXPECT_TRUE(room == "-" + bytes.substr(offset, 1000) + "-");
  }
  EXPECT_THAT([&] { fetch(bucket, "k", 1000, 99'001); },
              fails_with(ErrorCode::out_of_bounds, "outside the object of 100000"));
}

TEST_F(S3Faults, AWrongRangeIsAnError) {
  options.retries = 0;
  const auto labelled = [](const std::string& range, const std::string& body, bool has_length) {
    return Reply{206, body, {{"Content-Range", range}}, has_length, {}, Then::close};
  };
  for (const Reply& reply :
       {Reply{206, "0123"}, Reply{204}, labelled("bytes 0-3/10", "0123", true),
        labelled("bytes 3-6/10", "3456", true), labelled("bytes 2-5/10", "0123456789", true),
        labelled("bytes 2-5/10", "0123456789", false), labelled("bytes 2-4/10", "234", true),
        labelled("bytes", "0123", true)}) {
    server.misbehave(reply);
    EXPECT_THAT([&] { fetch(Bucket(options), "k", 4, 2); }, fails_with(ErrorCode::transport));
  }
}

TEST_F(S3Faults, AListingThatGoesInCirclesIsAnError) {
  server.misbehave(Reply{200,
                         "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>"
                         "a</NextContinuationToken></ListBucketResult>"});
  EXPECT_THAT([&] { Bucket(options).list(); }, fails_with(ErrorCode::transport, "next page"));
}

TEST_F(S3Faults, AFailedUploadIsAbortedAndLeavesTheObject) {
  options.retries = 0;
  const std::string large = pattern(5 * MiB + 1);
  for (const std::string method : {"PUT", "POST"}) {
    server.misbehave([&](Asked& asked) {
      const bool fails = asked.method == method && asked.query.contains("uploadId");
      return fails ? refusal(method == "PUT" ? 500 : 200, "InternalError") : server.answer(asked);
    });
    EXPECT_THAT([&] { Bucket(options).put("k", region_of(large)); },
                fails_with(ErrorCode::transport, "InternalError"));
    EXPECT_EQ(server.open_uploads(), 0);
    EXPECT_TRUE(server.objects()["k"] == bytes);
  }
}

TEST_F(S3Faults, AnUploadWhoseLastAnswerIsLostSucceedsOnlyIfItIsThere) {
  const std::string large = pattern(5 * MiB + 1);
  const auto ends_upload = [](const Asked& asked) {
    return asked.method == "POST" && asked.query.contains("uploadId");
  };
  server.misbehave([&](Asked& asked) {
    const Reply reply = server.answer(asked);
    return ends_upload(asked) && reply.status == 200 ? Reply{.then = Then::reset} : reply;
  });
  Bucket(options).put("k", region_of(large));
  EXPECT_TRUE(server.objects()["k"] == large);
  server.misbehave([&](Asked& asked) {
    return ends_upload(asked) ? refusal(404, "NoSuchUpload") : server.answer(asked);
  });
  EXPECT_THAT([&] { Bucket(options).put("k", region_of(large)); },
              fails_with(ErrorCode::not_found));
}

TEST_F(S3Faults, AReadNeverMixesTwoVersions) {
  options.connections = 1;
  const Storage staged = open_source("disk(dir='" + dir + "')")->allocate(5 * MiB + 1);
  const std::string direct = pattern(staged.size());
  server.misbehave([&](Asked& asked) {
    server.set_object("k", direct);
    return server.answer(asked);
  });
  const Storage room = host_source()->allocate(staged.size());
  for (const Storage* target : {&staged, &room}) {
    EXPECT_THAT([&] { Bucket(options).get("k", *target); },
                fails_with(ErrorCode::operation_failed, "replaced while"));
  }
}

}  // namespace
}  // namespace tenure::test
