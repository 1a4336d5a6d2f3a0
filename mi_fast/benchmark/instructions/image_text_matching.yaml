ITM:
  title: Image-Text Matching
  source: COCO
  derivation: A coin shows one of the photo's captions, or another photo's.
  instructions:
    - "Is \"<TEXT>\" a true description of this photo?\n\n<OPTION>"
    - "Check this caption against the picture and say whether it fits: <TEXT>\n\n<OPTION>"
    - "Caption: <TEXT>\nWas it written for this image?\n\n<OPTION>"
    - "An editor wants to print \"<TEXT>\" under this photo. Would that be accurate?\n\n<OPTION>"
    - "The sentence below describes either this picture or an unrelated one. Decide whether it is this one.\n<TEXT>\n\n<OPTION>"

image_text_selection:
  title: Image-Text Selection
  source: COCO
  derivation: One of the photo's captions against four of other photos.
  max_tokens: 80
  instructions:
    - "Which caption was written for this photo?\n\n<OPTION>"
    - "Pick the sentence that tells what the picture shows.\n\n<OPTION>"
    - "Several captions follow.\nThe one that fits the image:\n\n<OPTION>"
    - "An editor needs a line to print under this photo. Which of these is accurate?\n\n<OPTION>"
    - "All but one of the sentences below describe other pictures. Find the exception.\n\n<OPTION>"

question_image_match:
  title: Question-Image Matching
  source: VQAv2
  derivation: >-
    A coin shows the photo's own question or another's. Both must take a rare thing for granted, such as 'the bus',
    and a wrong one a thing that the photo's own questions never mention.
  instructions:
    - "Does the question \"<QUESTION>\" make sense for this photo?\n\n<OPTION>"
    - "Without answering it, say whether this question is about the picture: <QUESTION>\n\n<OPTION>"
    - "Question: <QUESTION>\nCould it be answered from this image?\n\n<OPTION>"
    - "Someone asked \"<QUESTION>\" Were they looking at this photo?\n\n<OPTION>"
    - "The question below was put about either this picture or an unrelated one. Decide whether it was this one.\n<QUESTION>\n\n<OPTION>"
