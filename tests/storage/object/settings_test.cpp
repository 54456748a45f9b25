// URLs, credentials and XML. No client is made here, and nothing is contacted.
#include "storage/object/settings.hpp"

#include <arpa/inet.h>

#include "storage/object/fixture.hpp"
#include "storage/object/xml.hpp"

namespace tenure::test {
namespace {

using s3::Credentials;

class S3Settings : public WithAwsVariables {
 protected:
  static s3::Settings resolve(const S3Options& options = {.url = "http://localhost/b"}) {
    return s3::resolve_settings(options);
  }

  static std::string parts(const S3Options& options) {
    const s3::Settings found = resolve(options);
    return found.endpoint.bucket_url + " " + found.endpoint.prefix + " " + found.region;
  }

  static void expect_refusal(const S3Options& options, const std::string& words) {
    EXPECT_THAT([&] { resolve(options); },
                testing::AllOf(fails_with(ErrorCode::invalid_configuration, words),
                               testing::Not(fails_with(ErrorCode::invalid_configuration, "hush"))));
  }
};

TEST_F(S3Settings, ReadsEachFormOfUrl) {
  EXPECT_EQ(parts({" HTTP://LocalHost:9000/b/ "}), "http://localhost:9000/b  us-east-1");
  EXPECT_EQ(parts({"http://[::1]:1/b/a b/%C3%A9%40/100%"}),
            "http://[::1]:1/b a b/é@/100%/ us-east-1");
  EXPECT_EQ(parts({"s3://b/p", "https://h.test/base/", "auto"}), "https://h.test/base/b p/ auto");
  EXPECT_EQ(parts({.url = "s3://b/p", .endpoint = "https://h.test", .virtual_host = true}),
            "https://b.h.test p/ us-east-1");
  set("AWS_REGION", "from-env-1");
  set("AWS_ENDPOINT_URL", "http://localhost:1");
  EXPECT_EQ(parts({"s3://b"}), "http://localhost:1/b  from-env-1");
  EXPECT_EQ(parts({"https://s3.eu-west-2.amazonaws.com/b/p"}),
            "https://s3.eu-west-2.amazonaws.com/b p/ eu-west-2");
  EXPECT_EQ(parts({"https://s3-logs.s3-us-west-1.amazonaws.com/p"}),
            "https://s3-logs.s3-us-west-1.amazonaws.com p/ us-west-1");
  EXPECT_EQ(parts({"https://b.s3.amazonaws.com"}), "https://b.s3.amazonaws.com  from-env-1");
}

TEST_F(S3Settings, RefusesBadOptionsWithoutQuotingASecret) {
  for (const auto& [url, words] : Texts{{"http://id:hush@localhost/b", "credentials belong"},
                                        {"http://id:12/hush@localhost/b", "credentials belong"},
                                        {"http://localhost/b?X-Amz-Signature=hush", "'?'"},
                                        {"id:hush", "starts with none"},
                                        {"file:///hush", "starts with none"},
                                        {"http://localhost:hush/b", "bad port"},
                                        {"http://localhost:65536/b", "bad port"},
                                        {"http://[::1/b", "no valid host"},
                                        {"http:///b", "no valid host"},
                                        {"http://localhost", "no valid bucket"},
                                        {"http://localhost/b/%2E%2E/c", "'..'"},
                                        {"s3://b", "needs an endpoint"}}) {
    expect_refusal({url}, words);
  }
  const std::string url = "http://localhost/b";
  expect_refusal({url, "http://localhost"}, "names its own");
  expect_refusal({.url = url, .region = "a:b"}, "not a region");
  expect_refusal({.url = url, .timeout = {}}, "`timeout`");
  expect_refusal({.url = url, .retries = -1}, "`retries`");
  expect_refusal({.url = url, .part_size = MiB}, "`part_size`");
  expect_refusal({.url = url, .connections = 0}, "`connections`");
}

TEST_F(S3Settings, ANamedProfileComesFirstThenTheVariablesThenTheFiles) {
  write("credentials",
        "\xef\xbb\xbf[default]\r\nAWS_ACCESS_KEY_ID=a\r\naws_secret_access_key = b # mine\r\n"
        "; aws_session_token = old\r\n\r\n[ work ] # ours\r\n  aws_access_key_id: \"c\"\r\n"
        "  aws_secret_access_key = d\r\n  aws_session_token = e==");
  write("config",
        "[profile work]\ns3 =\n  region = nested\nregion = eu-north-1\nsts =\n  region = nested\n"
        "[profile only]\naws_access_key_id = f\naws_secret_access_key = g\n");
  EXPECT_EQ(resolve().credentials, (Credentials{"id", secret, token}));
  const s3::Settings work = resolve({.url = "http://localhost/b", .profile = "work"});
  EXPECT_EQ(work.credentials, (Credentials{"c", "d", "e=="}));
  EXPECT_EQ(work.region, "eu-north-1");
  EXPECT_EQ(resolve({.url = "http://localhost/b", .anonymous = true}).credentials, Credentials{});
  set_credentials("", "", "");
  EXPECT_EQ(resolve().credentials, (Credentials{"a", "b", ""}));
  set("AWS_PROFILE", "only");
  EXPECT_EQ(resolve().credentials, (Credentials{"f", "g", ""}));
}

TEST_F(S3Settings, SaysWhatIsWrongWithTheCredentials) {
  const S3Options options{"http://localhost/b"};
  set_credentials("id", secret, "hush\r\nHeader: 1");
  expect_refusal(options, "not printable");
  set_credentials("", secret, "");
  expect_refusal(options, "only one of");
  set_credentials("", "", "");
  expect_refusal(options, "there are no credentials");
  for (const auto& [text, words] :
       Texts{{"[default]\naws_access_key_id = id\nhush", "no aws_secret_access_key"},
             {"[default]\ncredential_process = echo hush", "does not follow"},
             {std::string("\xff\xfe[\0", 4), "UTF-8"}}) {
    write("credentials", text);
    expect_refusal(options, words);
  }
  set("AWS_SHARED_CREDENTIALS_FILE", dir);
  expect_refusal(options, "Is a directory");
}

TEST_F(S3Settings, TellsTheRangesOfMetadataServicesFromOthers) {
  const auto in_range = [](const std::string& text) {
    sockaddr_in four{AF_INET, 0, {}, {}};
    sockaddr_in6 six{AF_INET6, 0, 0, {}, 0};
    return ::inet_pton(AF_INET, text.c_str(), &four.sin_addr) == 1
               ? s3::is_metadata_address(reinterpret_cast<sockaddr&>(four))
               : ::inet_pton(AF_INET6, text.c_str(), &six.sin6_addr) == 1 &&
                     s3::is_metadata_address(reinterpret_cast<sockaddr&>(six));
  };
  for (const char* text :
       {"169.254.0.1", "::ffff:169.254.0.1", "fd00:ec2::1", "fd20:ce::254", "64:ff9b::a9fe:1"}) {
    EXPECT_TRUE(in_range(text)) << text;
  }
  for (const char* text : {"127.0.0.1", "169.253.0.1", "::1", "fd00:ec3::1", "a9fe::1"}) {
    EXPECT_FALSE(in_range(text)) << text;
  }
}

TEST_F(S3Settings, ReadsXmlAndNoCutOfItAsMore) {
  const std::string xml =
      "<R xmlns=\"a/b\"><KeyCount>1</KeyCount><Empty/><Key> "
      "&lt;&amp;amp;&#233;&#x1F600;&no;&</Key></R>";
  EXPECT_EQ(s3::text_of(xml, "Key"), " <&amp;é😀&no;&");
  EXPECT_TRUE(s3::has_element(xml, "Empty"));
  EXPECT_EQ(s3::text_of(s3::make_element("A", "<&amp;>"), "A"), "<&amp;>");
  for (std::size_t size = 0; size <= xml.size(); ++size) {
    EXPECT_EQ(s3::has_element(xml.substr(0, size), "R"), size == xml.size());
  }
}

}  // namespace
}  // namespace tenure::test
