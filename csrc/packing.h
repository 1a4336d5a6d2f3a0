// Lays sequences end to end. "Slots" are the sizes to pad up to, so that batches can share a CUDA graph.
#pragma once

#include <cstdint>
#include <vector>

namespace mi_fast {

using Sequences = std::vector<std::vector<int32_t>>;

struct PromptSlots {
  int32_t samples, images, text, tokens;
};

struct PackedPrompts {
  std::vector<int64_t> ids;      // [text]
  std::vector<int64_t> source;   // [tokens]: each encoder token's row in [all images' patches, ids].
  std::vector<int32_t> starts;   // [samples + 1]
  std::vector<int32_t> offsets;  // [samples]: the first token's position; past the patches if there is no image.
};

struct PackedTargets {
  std::vector<int64_t> ids;        // The decoder's input: `bos`, then the target without its last token.
  std::vector<int64_t> labels;     // -1 in padding.
  std::vector<int32_t> positions;  // Within each target.
  std::vector<int32_t> starts;
};

// images[i] is the index of sample i's image, or -1 for a sequence without patches.
PackedPrompts pack_prompts(const Sequences& prompts, const std::vector<int32_t>& images, int32_t patches,
                           PromptSlots slots, int32_t pad);
PackedTargets pack_targets(const Sequences& targets, int32_t sample_slots, int32_t token_slots, int32_t bos,
                           int32_t pad);

}  // namespace mi_fast
