#include "storage/remote/nixl_protocol.hpp"

#include "support/errors.hpp"

namespace tenure::test {
namespace {

using remote::nixl::Message;
using remote::nixl::Trailer;
using remote::nixl::Verdict;

TEST(NixlProtocol, MetadataWithATrailerIsWholeOrRefused) {
  EXPECT_FALSE(Trailer::of("NIXL's own"));
  std::string bytes = Trailer{1, 2, 3, "inner"}.appended_to("NIXL's own");
  const Trailer read = Trailer::of(bytes).value();
  EXPECT_EQ(std::tie(read.identity, read.edition, read.verdicts, read.metadata),
            std::make_tuple(1U, 2U, 3U, "inner"));
  EXPECT_THAT([&] { Trailer::of(bytes.substr(0, bytes.size() - 1)); },
              fails_with(ErrorCode::invalid_argument, "damaged"));
  bytes[0] = '?';
  EXPECT_THAT([&] { Trailer::of(bytes); }, fails_with(ErrorCode::invalid_argument, "damaged"));
}

TEST(NixlProtocol, AMessageKeepsAnEmptyNotificationApartFromNone) {
  Message message{.id = 7, .direction = remote::Direction::write, .ranges = {{1, 2, 3}}};
  const std::string bare = message.serialize();
  EXPECT_EQ(Message::deserialize(bare).serialize(), bare);
  EXPECT_FALSE(Message::deserialize(bare).notification);
  EXPECT_THAT([&] { Message::deserialize(bare.substr(0, bare.size() - 1)); },
              fails_with(ErrorCode::invalid_argument, "cut short"));
  message.notification = "";
  EXPECT_EQ(Message::deserialize(message.serialize()).notification, "");
}

TEST(NixlProtocol, NoTornOrForeignVerdictIsTakenForConsent) {
  const std::string consent = Verdict{}.serialize(7);
  const std::string refusal =
      Verdict{remote::Fault{ErrorCode::out_of_bounds, std::string(1000, 'x')}}.serialize(8);
  EXPECT_FALSE(Verdict::deserialize(consent, 7).value().refusal);
  EXPECT_EQ(Verdict::deserialize(refusal, 8).value().refusal.value().code,
            ErrorCode::out_of_bounds);
  EXPECT_FALSE(Verdict::deserialize(consent, 8));
  for (std::size_t cut = 0; cut < Verdict::size; ++cut) {
    const auto torn = Verdict::deserialize(refusal.substr(0, cut) + consent.substr(cut), 8);
    EXPECT_TRUE(!torn || torn->refusal) << cut;
  }
}

}  // namespace
}  // namespace tenure::test
