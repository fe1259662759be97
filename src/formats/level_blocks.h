#pragma once

// The block types whose weights are picked from a list of levels (see codebooks.h). Each function decodes one block.

#include "formats/block_fields.h"

namespace plimsoll::blocks {

void iq4_nl(Bytes block, float* out);
void iq4_xs(Bytes block, float* out);
void mxfp4(Bytes block, float* out);
void nvfp4(Bytes block, float* out);
void iq1_s(Bytes block, float* out);
void iq1_m(Bytes block, float* out);
void iq2_xxs(Bytes block, float* out);
void iq2_xs(Bytes block, float* out);
void iq2_s(Bytes block, float* out);
void iq3_xxs(Bytes block, float* out);
void iq3_s(Bytes block, float* out);

}  // namespace plimsoll::blocks
