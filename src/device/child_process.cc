#include "device/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "base/file_descriptor.h"
#include "base/stopwatch.h"

namespace plimsoll {
namespace {

[[noreturn]] void be_the_child(int pipe, std::span<std::byte> answer, const std::function<void()>& fill) noexcept {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_file{};
  ::setrlimit(RLIMIT_CORE, &no_core_file);
  // A child stuck in the kernel would otherwise hold the user's pipeline open.
  const int nowhere = ::open("/dev/null", O_RDWR);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (stream != pipe) ::dup2(nowhere, stream);
  }
  fill();
  while (!answer.empty()) {
    const ssize_t count = ::write(pipe, answer.data(), answer.size());
    if (count < 0 && errno != EINTR) break;
    if (count > 0) answer = answer.subspan(static_cast<size_t>(count));
  }
  ::_exit(0);
}

ChildOutcome receive_answer(int pipe, std::span<std::byte> answer, double seconds) {
  const Stopwatch waited;
  while (!answer.empty()) {
    const double left = seconds - waited.seconds();
    if (left <= 0) return ChildOutcome::kTimedOut;
    pollfd readable{.fd = pipe, .events = POLLIN};
    if (::poll(&readable, 1, static_cast<int>(left * 1000) + 1) <= 0) continue;
    const ssize_t count = ::read(pipe, answer.data(), answer.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return ChildOutcome::kCrashed;
    answer = answer.subspan(static_cast<size_t>(count));
  }
  return ChildOutcome::kAnswered;
}

/// Never waits for long: not even SIGKILL ends a process that is stuck inside a driver.
void reap_child(pid_t child) {
  if (::waitpid(child, nullptr, WNOHANG) != 0) return;
  ::kill(child, SIGKILL);
  const Stopwatch waited;
  while (::waitpid(child, nullptr, WNOHANG) == 0 && waited.seconds() < 0.5) ::usleep(200);
}

}  // namespace

ChildOutcome fill_in_child(std::span<std::byte> answer, const std::function<void()>& fill, double seconds) {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) return ChildOutcome::kNotStarted;
  const FileDescriptor from_child(ends[0]);
  const pid_t child = ::fork();
  if (child == 0) be_the_child(ends[1], answer, fill);
  ::close(ends[1]);
  if (child < 0) return ChildOutcome::kNotStarted;
  const ChildOutcome outcome = receive_answer(from_child.get(), answer, seconds);
  reap_child(child);
  return outcome;
}

}  // namespace plimsoll
