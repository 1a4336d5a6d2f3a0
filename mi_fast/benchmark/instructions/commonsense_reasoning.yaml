commonsense_VQA:
  title: Commonsense VQA
  source: VCR
  split: test
  metric: rouge_l
  other_metrics: [accuracy]
  max_tokens: 96
  instructions:
    - "Who and what is where: <CONTEXT>\n<QUESTION> Pick the most plausible answer.\n\n<OPTION>"
    - "Use common sense about this scene to answer: <QUESTION>\nThe names stand for these regions: <CONTEXT>\n\n<OPTION>"
    - "Locations: <CONTEXT>\nQuestion: <QUESTION>\nLikeliest explanation:\n\n<OPTION>"
    - "Someone watching this film still asks \"<QUESTION>\" Which reply makes most sense? For reference: <CONTEXT>\n\n<OPTION>"
    - "The answer is not shown outright, so infer it from the situation. First find those mentioned: <CONTEXT>\nThen select the best response to this: <QUESTION>\n\n<OPTION>"

visual_nli:
  title: Visual Entailment
  source: SNLI-VE
  split: test
  instructions:
    - "Does it follow from the photo that \"<TEXT>\"?\n\n<OPTION>"
    - "Take the picture as given, and judge whether this statement holds: <TEXT>\n\n<OPTION>"
    - "Hypothesis: <TEXT>\nIs it borne out by the image?\n\n<OPTION>"
    - "Someone claims \"<TEXT>\" Going only by this photo, are they right?\n\n<OPTION>"
    - "Answer yes if the image confirms the sentence, no if it contradicts it, and not sure if it leaves it open.\n<TEXT>\n\n<OPTION>"

visual_spatial_reasoning:
  title: Visual Spatial Reasoning
  source: VSR
  split: test
  instructions:
    - "Are things placed as \"<TEXT>\" says?\n\n<OPTION>"
    - "Check the positions of the objects in the photo, and judge whether this is true: <TEXT>\n\n<OPTION>"
    - "Spatial statement: <TEXT>\nDoes the image agree with it?\n\n<OPTION>"
    - "Someone describes the layout with \"<TEXT>\" Are they right?\n\n<OPTION>"
    - "The sentence below tells where one thing is relative to another. Decide whether that is so in the picture.\n<TEXT>\n\n<OPTION>"

natural_language_visual_reasoning:
  title: Natural Language for Visual Reasoning
  source: NLVR
  split: test
  instructions:
    - "Is \"<TEXT>\" true of these shapes?\n\n<OPTION>"
    - "Examine the shapes in the three boxes, and judge whether this holds: <TEXT>\n\n<OPTION>"
    - "Statement: <TEXT>\nDoes the diagram agree with it?\n\n<OPTION>"
    - "Someone looks at this arrangement of shapes and says \"<TEXT>\" Are they right?\n\n<OPTION>"
    - "The sentence below is about the number, color or position of the pictured shapes. Decide whether it is correct.\n<TEXT>\n\n<OPTION>"
