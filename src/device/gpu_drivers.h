#pragma once

// Reads GPUs as their drivers describe them, before the catalogue fills the gaps.

#include <filesystem>
#include <string_view>
#include <vector>

#include "device/accelerator.h"

namespace plimsoll {

/// A desktop alone keeps a card a few percent busy.
constexpr unsigned kBusyGpuPercent = 25;

std::vector<Accelerator> read_nvidia_cards(double seconds, std::vector<Finding>& findings);

/// `root` is the folder that holds sys, proc and dev.
std::vector<Accelerator> read_amd_cards(const std::filesystem::path& root, std::vector<Finding>& findings);

/// A card of which nothing else is known yet.
Accelerator detected_card(std::string_view vendor, std::string_view source);

/// Keeps the cards that a list such as CUDA_VISIBLE_DEVICES names, by index or by the start of a UUID. As in CUDA, an
/// entry that names no index or UUID ends the list.
void filter_visible(std::vector<Accelerator>& cards, std::string_view list);

/// Gives the card the id and the rates of its entry, if it has one.
void complete_from_catalogue(Accelerator& card, const std::vector<Accelerator>& catalogue);

}  // namespace plimsoll
