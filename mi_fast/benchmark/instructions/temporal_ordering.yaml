wikihow_next_step:
  title: WikiHow Next Step Generation
  source: wikiHow
  derivation: >-
    The headline after the pictured step. The context has only earlier steps; a prompt that holds the answer is
    dropped.
  max_tokens: 64
  instructions:
    - "Goal: <METHOD>\nDone so far:\n<CONTEXT>\nPictured step: <TEXT>\nFollowing step:"
    - "The picture shows the step \"<TEXT>\" of the guide \"<METHOD>\". These came earlier:\n<CONTEXT>\nWrite the step that comes after the pictured one."
    - "I am working through \"<METHOD>\" and have finished:\n<CONTEXT>\nNow I am on \"<TEXT>\", as in the image. What should I do after that?"
    - "Continue this how-to by one step. Its title is \"<METHOD>\", its latest step, illustrated here, is \"<TEXT>\", and before that it said:\n<CONTEXT>"
    - "Earlier steps:\n<CONTEXT>\nWhat follows \"<TEXT>\", which you see in the image, for someone whose aim is \"<METHOD>\"?"

wikihow_immediate_next_step_selection:
  title: WikiHow Next Step Selection
  source: wikiHow
  derivation: The next headline against half of the method's other steps.
  max_tokens: 64
  instructions:
    - "In the guide \"<METHOD>\", which step comes straight after the pictured one?\n\n<OPTION>"
    - "The image shows one stage of \"<METHOD>\". Pick the very next stage.\n\n<OPTION>"
    - "Goal: <METHOD>\nCurrent step: see the picture.\nStep that directly follows:\n\n<OPTION>"
    - "I am working through \"<METHOD>\" and have just done what the image shows. Which of these should I do right away?\n\n<OPTION>"
    - "All the steps below belong to one how-to. Select the one that follows the illustration with nothing in between. The how-to is: <METHOD>\n\n<OPTION>"

wikihow_text_image_step_order:
  title: WikiHow Text-Image Ordering
  source: wikiHow
  derivation: A picture with an adjacent step's text. The answer places the picture.
  instructions:
    - "In the guide \"<METHOD>\", is the pictured step the one before or the one after \"<TEXT>\"?\n\n<OPTION>"
    - "Starting from the step \"<TEXT>\" of \"<METHOD>\", say whether the image shows the previous step or the next.\n\n<OPTION>"
    - "Goal: <METHOD>\nCurrent step: <TEXT>\nRelative to it, the picture's step is:\n\n<OPTION>"
    - "I am working through \"<METHOD>\" and have reached \"<TEXT>\". Does the image show my previous step or my next one?\n\n<OPTION>"
    - "The illustration belongs to a step adjacent to \"<TEXT>\". Place the illustration in the order of the how-to \"<METHOD>\".\n\n<OPTION>"

wikihow_image_text_step_order:
  title: WikiHow Image-Text Ordering
  source: wikiHow
  derivation: A picture with an adjacent step's text. The answer places the text.
  instructions:
    - "In the guide \"<METHOD>\", is \"<TEXT>\" the step before or the step after the pictured one?\n\n<OPTION>"
    - "Starting from the stage of \"<METHOD>\" in the image, say whether this is the previous step or the next: <TEXT>\n\n<OPTION>"
    - "Goal: <METHOD>\nCurrent step: see the picture.\nRelative to it, the step \"<TEXT>\" is:\n\n<OPTION>"
    - "I am working through \"<METHOD>\" and have reached what the image shows. Is \"<TEXT>\" my previous step or my next one?\n\n<OPTION>"
    - "The sentence \"<TEXT>\" belongs to a step adjacent to the illustrated one. Place the sentence in the order of the how-to \"<METHOD>\".\n\n<OPTION>"
