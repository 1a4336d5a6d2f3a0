# The demo's wording. A model with no pretraining can read only words that it was trained on, so these are short, and
# the held-out tasks mostly use the trained ones' words, in other sentences.
open-domain_VQA:
  - "<QUESTION>"
  - "Answer this: <QUESTION>"
  - "Question: <QUESTION> Answer:"
  - "<QUESTION> Give one word."
  - "Look at the picture. <QUESTION>"
VQA_color:
  - "<QUESTION> <OPTION>"
  - "Pick the color. <QUESTION> <OPTION>"
  - "Question: <QUESTION> <OPTION>"
  - "<QUESTION> Which is right? <OPTION>"
  - "Look and choose. <QUESTION> <OPTION>"
VQA_counting:
  - "<QUESTION> <OPTION>"
  - "Count them. <QUESTION> <OPTION>"
  - "Question: <QUESTION> <OPTION>"
  - "<QUESTION> Pick the number. <OPTION>"
  - "Look at the picture. <QUESTION> <OPTION>"
VQA_object_presence:
  - "<QUESTION> <OPTION>"
  - "Check this: <QUESTION> <OPTION>"
  - "Question: <QUESTION> <OPTION>"
  - "<QUESTION> Say which is true. <OPTION>"
  - "Look at the picture and answer. <QUESTION> <OPTION>"
object_grounding:
  - "What shape is at <REGION>?"
  - "Name the shape in <REGION>."
  - "Box: <REGION> Shape:"
  - "<REGION> has what shape?"
  - "Look at <REGION> and say its shape."
descriptive_object_region_generate:
  - "Where is <TEXT>?"
  - "Find <TEXT>."
  - "Object: <TEXT> Box:"
  - "Give the box of <TEXT>."
  - "Look for <TEXT> and point to it."
object_region_selection:
  - "Which box has the <TEXT>? <OPTION>"
  - "Pick the <TEXT>. <OPTION>"
  - "Shape: <TEXT> Box: <OPTION>"
  - "One box is a <TEXT>. Which? <OPTION>"
  - "Point to the <TEXT> in the picture. <OPTION>"
image_caption:
  - "Describe the picture."
  - "What do you see?"
  - "Caption:"
  - "Name each thing and its place."
  - "Say what the picture shows."
object_relationship:
  - "How does <SUBJECT_REGION> lie to <OBJECT_REGION>?"
  - "Relate <SUBJECT_REGION> to <OBJECT_REGION>."
  - "Subject: <SUBJECT_REGION> Object: <OBJECT_REGION> Relation:"
  - "Give the relation of <SUBJECT_REGION> to <OBJECT_REGION>."
  - "Say how <SUBJECT_REGION> is placed to <OBJECT_REGION>."
visual_object_identification:
  - "<SUBJECT_REGION> is <RELATION> what?"
  - "Name the thing that <SUBJECT_REGION> is <RELATION>."
  - "Subject: <SUBJECT_REGION> Relation: <RELATION> Object:"
  - "What is <SUBJECT_REGION> <RELATION>?"
  - "<SUBJECT_REGION> is <RELATION> a thing. Name it."
if_region_overlap:
  - "Do <REGION> and <OTHER_REGION> overlap? <OPTION>"
  - "Does <REGION> touch <OTHER_REGION>? <OPTION>"
  - "Box: <REGION> Box: <OTHER_REGION> Overlap: <OPTION>"
  - "Say if <REGION> and <OTHER_REGION> touch. <OPTION>"
  - "Check <REGION> and <OTHER_REGION> for overlap. <OPTION>"

grounded_VQA:
  - "<QUESTION> Answer with a box. <OPTION>"
  - "Point to the answer. <QUESTION> <OPTION>"
  - "Question: <QUESTION> Box: <OPTION>"
  - "<QUESTION> Pick its place. <OPTION>"
  - "Look at each box and choose. <QUESTION> <OPTION>"
natural_language_visual_reasoning:
  - "<TEXT> Is that true? <OPTION>"
  - "Check if this is right: <TEXT> <OPTION>"
  - "Is it true of the picture? <TEXT> <OPTION>"
  - "<TEXT> Do you see that? <OPTION>"
  - "Look and say if it is true. <TEXT> <OPTION>"
visual_dialog:
  - "<CONTEXT> <QUESTION>"
  - "<CONTEXT> Answer: <QUESTION>"
  - "<CONTEXT> Question: <QUESTION> Say it in one word."
  - "Look at this. <CONTEXT> <QUESTION>"
  - "<CONTEXT> <QUESTION> Give the answer."
visual_spatial_reasoning:
  - "<TEXT> Is it placed right? <OPTION>"
  - "Check this relation: <TEXT> <OPTION>"
  - "Does the picture show this relation? <TEXT> <OPTION>"
  - "<TEXT> Is that how they lie? <OPTION>"
  - "Look at each place and answer. <TEXT> <OPTION>"
