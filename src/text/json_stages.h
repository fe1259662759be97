#pragma once

#include "base/json.h"
#include "text/tokenizer_parts.h"

namespace plimsoll {

// The small sections of a tokenizer.json. Each may be null. A field of the wrong type throws Json::exception.
void read_normalizer(const Json& json, TokenizerParts& parts);
void read_pre_tokenizer(const Json& json, TokenizerParts& parts);
void read_post_processor(const Json& json, TokenizerParts& parts);

}  // namespace plimsoll
