# OFA_MixedInstruct: the 53 multimodal tasks and Natural Instructions, pooled and shuffled.
# Add data=PATH. docs/departures.md says which of these settings are uncertain.
model: OFA-Sys/ofa-large
mixture: mixed
prompt_mode: instruction
missing_image: black
max_rows_per_task: 10000
epochs: 3
batch_size: 64
# lr is left to its default, which for OFA is the paper's 1e-5.

# In place of their own. A model that was trained here keeps what it was trained with.
for_released_weights:
  image_size: 384
