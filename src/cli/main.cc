#include <algorithm>
#include <csignal>
#include <new>
#include <span>

#include "base/fail.h"
#include "cli/arguments.h"
#include "cli/console.h"
#include "cli/json_reports.h"

#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace plimsoll {
namespace {

int report(const Error& error, bool as_json) noexcept {
  try {
    print_note(std::string("plimsoll: ") + error.what() + "\n");
    if (as_json) print_error_json(error);
  } catch (...) {  // The output itself is what failed; the status still tells.
  }
  return static_cast<int>(error.kind());
}

int run_program(int argc, const char* const* argv) {
  // Known before parsing, since a usage error is reported as JSON too.
  const bool as_json = std::any_of(argv, argv + argc, [](std::string_view word) { return word == "--json"; });
  try {
    const Arguments arguments = parse_arguments(argc, argv);
    return arguments.command == nullptr ? 0 : arguments.command(arguments);
  } catch (const Error& error) {
    return report(error, as_json);
  } catch (const std::bad_alloc&) {
    return report(
        {ErrorKind::kDoesNotFit, "out_of_memory", "the system refused more memory; free some, or lower --ctx"},
        as_json);
  } catch (const std::exception& error) {
    return report({ErrorKind::kFailed, "internal_error", printable(error.what(), 400) + "; please report this"},
                  as_json);
  }
}

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A file size limit is then an error that names its file.
#if defined(__GLIBC__)
  // Left to itself, glibc raises this threshold and keeps large freed blocks resident, which no plan could bound.
  ::mallopt(M_MMAP_THRESHOLD, 128 * 1024);
#endif
  return plimsoll::run_program(argc, argv);
}
