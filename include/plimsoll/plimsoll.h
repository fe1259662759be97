#pragma once

// Every public header of C++. The one for C is plimsoll/c_api.h.

#include "plimsoll/error.h"
#include "plimsoll/generate_profile.h"
#include "plimsoll/json.h"
#include "plimsoll/model.h"
#include "plimsoll/observed.h"
#include "plimsoll/precision.h"
#include "plimsoll/resource_profile.h"
#include "plimsoll/tuner_features.h"
