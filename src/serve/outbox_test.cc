#include "serve/outbox.h"

#include <gtest/gtest.h>

namespace plimsoll::serve {
namespace {

TEST(Outbox, AFullPoolHoldsUpItsWriterButLosesNothingAndStarvesNoOther) {
  BlockPool pool(3 * BlockPool::kBlockBytes, 2);
  int wakeups = 0;
  Outbox slow(pool, [&] { ++wakeups; });
  Outbox other(pool, [] {});
  std::string sent;
  for (int number = 0; number < 12'000; ++number) sent += std::to_string(number);
  slow.send(sent);
  slow.set_filler([] { return "never inside an event"; });
  slow.keep_alive();
  EXPECT_FALSE(slow.catch_up());
  other.send("short");
  EXPECT_TRUE(other.catch_up());

  std::string received;
  char buffer[1000];
  while (slow.has_news()) received.append(buffer, slow.read(buffer).bytes);
  EXPECT_EQ(received, sent);
  EXPECT_EQ(wakeups, 1);
  slow.close(Outbox::State::kEnded);
  EXPECT_EQ(slow.read(buffer).state, Outbox::State::kEnded);
}

}  // namespace
}  // namespace plimsoll::serve
