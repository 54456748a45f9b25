#include "base/csv.hpp"

#include "support/errors.hpp"

namespace tenure::test {
namespace {

// "name=size;" for each row.
std::string read_csv(std::string_view bytes) {
  csv::Reader reader("f.csv", {{{"name", "id"}}, {{"size"}}, {{"note"}, false}});
  std::string rows;
  csv::for_each_row(bytes, reader, [&] {
    rows += std::string(reader.text(0)) + "=" + std::to_string(reader.whole(1)) + ";";
  });
  return rows;
}

TEST(Csv, ReadsWhatSpreadsheetsSave) {
  for (const char* text : {
           "name,size\na,1024\nb,2000",
           "\xef\xbb\xbfname,size\r\na,1024\r\n\r\nb,2000\r\n,\r\n",
           "Size ;Remark;ID\r1.024;x,y;a\r2.000;;b\r",
           "sep=|\nname|size\na|1024,0\nb|2 000\n",
           "A \"title,,\n\nname\tsize\t\na\t1024.0\t\nb\t2E+03\t\n",
           "\"name\", \"size\",note\n\"a\", \"1,024\",\"two\n\"\"lines\"\"\"\nb,\"2,000\"\n",
           "```csv\nname,size\na,1.024e3\nname,size\nb,2000.000\n```\n",
       }) {
    EXPECT_EQ(read_csv(text), "a=1024;b=2000;") << text;
  }
}

TEST(Csv, ReadsUtf16) {
  std::string little;
  std::string big;
  for (const char16_t unit : std::u16string_view(u"\ufeffname\tsize\r\né€😀\t1\u00a0024\r\n")) {
    little += {static_cast<char>(unit), static_cast<char>(unit >> 8)};
    big += {static_cast<char>(unit >> 8), static_cast<char>(unit)};
  }
  EXPECT_EQ(read_csv(little), "é€😀=1024;");
  EXPECT_EQ(read_csv(big), "é€😀=1024;");
}

TEST(Csv, ErrorsNameTheLineAndTheCause) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"\n", "f.csv: the file is empty"},
      {"title\nname,bytes\na,1\n", "f.csv: line 2: the header has no column 'size'"},
      {"name,id,size\n", "line 1: the columns 'name' and 'id' mean the same"},
      {"name,size\n\na\n", "line 3: size is empty"},
      {"name,size\na,1,024\n", "line 2: it has 3 fields, and the header has 2"},
      {"name,size\na,1\n\"b,2\nc,3\n", "line 3: a quote is never closed"},
      {"name,size\na,1.024\n", "line 2: size '1.024' is not a whole number"},
      {"name,size\na,\"1,02\"\n", "is not a whole number"},
      {"name,size\na,12e\n", "is not a whole number"},
      {"name,size\na,NaN\n", "is not a whole number"},
      {"name;size\na;2.000\n", "could mean two numbers"},
      {"name,size\na,9223372036854775808\n", "is too large"},
      {"name,size\na,1.23457E+11\n", "has lost digits"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { read_csv(each.first); },
                fails_with(ErrorCode::invalid_argument, each.second));
  }
}

}  // namespace
}  // namespace tenure::test
