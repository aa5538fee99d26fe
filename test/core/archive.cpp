#include "core/archive.hpp"

#include "test/support/checks.hpp"

using namespace tutti;

namespace {

struct Message {
  std::vector<std::string> words;
  std::variant<std::monostate, Shape, double> choice;
  Array array;
  static auto fields(auto& self) { return std::tie(self.words, self.choice, self.array); }
};

}  // namespace

TEST_CASE("a message survives the trip, also into an object that held another") {
  const Message messages[] = {
      {{"a", "", "bc"}, Shape{1, 2}, array<int>({2, 1}, {7, 8})}, {{"d"}, 0.5, scalar(true)}, {}};
  Message got;
  for (const Message& sent : messages) {
    detail::Writer writer;
    writer(sent);
    detail::Reader(writer.bytes())(got);
    CHECK(got.words == sent.words);
    CHECK(got.choice == sent.choice);
    CHECK(test::same(got.array, sent.array));
    detail::Reader cut(std::string_view(writer.bytes()).substr(0, writer.bytes().size() - 1));
    CHECK_THROWS_AS(cut.get<Message>(), Error);
  }
}
