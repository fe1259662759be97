#pragma once

// The command line's flags as a request for a survey.

#include "api/survey.h"
#include "cli/arguments.h"

namespace plimsoll {

/// `arguments` must outlive it.
SurveyRequest survey_request(const Arguments& arguments);

}  // namespace plimsoll
