#pragma once

// Asks the system about the user, the environment, the time zone and the CPU.

#include <ctime>
#include <filesystem>
#include <string>

namespace plimsoll::os {

/// The home folder in the user's account, whatever the environment says. Empty if there is no account.
std::filesystem::path account_home();

/// Empty if it is not set.
std::string environment_variable(const char* name);
/// Null removes the variable.
void set_environment(const char* name, const char* value);

std::tm local_time(std::time_t time);

/// Whether this is an Arm CPU with the dot product instructions, which only the kernel may ask it.
bool has_arm_dot_product();

}  // namespace plimsoll::os
