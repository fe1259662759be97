#pragma once

// Every public header.

#include "plimsoll/error.h"
#include "plimsoll/generate_profile.h"
#include "plimsoll/json.h"
#include "plimsoll/observed.h"
#include "plimsoll/precision.h"
#include "plimsoll/resource_profile.h"
#include "plimsoll/tuner_features.h"
