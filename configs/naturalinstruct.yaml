# OFA_NaturalInstruct: Natural Instructions alone, with the task's definition as the instruction and a black image.
# Add data=PATH. docs/departures.md says which of these settings are uncertain.
model: OFA-Sys/ofa-large
mixture: text
prompt_mode: instruction
missing_image: black
epochs: 3
batch_size: 64
# lr is left to its default, which for OFA is the paper's 1e-5.

# In place of their own. A model that was trained here keeps what it was trained with.
for_released_weights:
  image_size: 384
