#include "packing.h"

#include <stdexcept>

namespace mi_fast {
namespace {

void check_room(size_t needed, int32_t slots) {
  if (slots < 0 || needed > static_cast<size_t>(slots)) throw std::invalid_argument("the batch does not fit its slots");
}

}  // namespace

PackedPrompts pack_prompts(const Sequences& prompts, const std::vector<int32_t>& images, int32_t patches,
                           PromptSlots slots, int32_t pad) {
  if (images.size() != prompts.size()) throw std::invalid_argument("each prompt needs one image index");
  if (patches < 0 || slots.images < 0) throw std::invalid_argument("counts must not be negative");
  check_room(prompts.size(), slots.samples);
  const int64_t first_text_row = int64_t{slots.images} * patches;
  PackedPrompts packed;
  packed.starts.push_back(0);
  for (size_t sample = 0; sample < prompts.size(); ++sample) {
    const int32_t image = images[sample];
    if (image < -1 || image >= slots.images) throw std::invalid_argument("an image index is out of range");
    const int32_t own_patches = image < 0 ? 0 : patches;
    check_room(packed.source.size() + own_patches + prompts[sample].size(), slots.tokens);
    for (int32_t patch = 0; patch < own_patches; ++patch) packed.source.push_back(int64_t{image} * patches + patch);
    for (const int32_t id : prompts[sample]) {
      packed.source.push_back(first_text_row + static_cast<int64_t>(packed.ids.size()));
      packed.ids.push_back(id);
    }
    packed.starts.push_back(static_cast<int32_t>(packed.source.size()));
    packed.offsets.push_back(patches - own_patches);
  }
  check_room(packed.ids.size(), slots.text);
  check_room(packed.source.size(), slots.tokens);
  packed.ids.resize(slots.text, pad);
  packed.starts.resize(size_t{1} + slots.samples, int32_t{packed.starts.back()});
  packed.source.resize(slots.tokens, 0);
  packed.offsets.resize(slots.samples, 0);
  return packed;
}

PackedTargets pack_targets(const Sequences& targets, int32_t sample_slots, int32_t token_slots, int32_t bos,
                           int32_t pad) {
  check_room(targets.size(), sample_slots);
  PackedTargets packed;
  packed.starts.push_back(0);
  for (const auto& target : targets) {
    for (size_t position = 0; position < target.size(); ++position) {
      packed.ids.push_back(position ? target[position - 1] : bos);
      packed.labels.push_back(target[position]);
      packed.positions.push_back(static_cast<int32_t>(position));
    }
    packed.starts.push_back(static_cast<int32_t>(packed.ids.size()));
  }
  check_room(packed.ids.size(), token_slots);
  packed.starts.resize(size_t{1} + sample_slots, int32_t{packed.starts.back()});
  packed.ids.resize(token_slots, pad);
  packed.labels.resize(token_slots, -1);
  packed.positions.resize(token_slots, 0);
  return packed;
}

}  // namespace mi_fast
