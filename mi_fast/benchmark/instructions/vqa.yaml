VQA:
  title: Visual Question Answering
  source: Visual7W
  derivation: Telling's train and val questions, with their three wrong answers.
  max_tokens: 48
  instructions:
    - "<QUESTION>\n\n<OPTION>"
    - "Look at the picture and pick the reply that fits this question: <QUESTION>\n\n<OPTION>"
    - "Question: <QUESTION>\nOnly one of the listed answers agrees with the photo. Give that one.\n\n<OPTION>"
    - "Someone viewing this photo asks \"<QUESTION>\" Which response would you give them?\n\n<OPTION>"
    - "This is a multiple-choice quiz about an image. Read the question, check each candidate against what you see, and write the correct one.\n<QUESTION>\n\n<OPTION>"

open-domain_VQA:
  title: Open-Domain VQA
  source: VQAv2, Visual Genome
  derivation: >-
    VQAv2's chosen answer, or Visual Genome's without its final period. Every answer that the photo's annotations give
    to the same prompt is a reference.
  instructions:
    - "<QUESTION> Reply in a word or a short phrase."
    - "Use the photo to give a brief answer to this: <QUESTION>"
    - "Question about the picture: <QUESTION>\nShort answer:"
    - "A friend shows you this image and asks \"<QUESTION>\" What do you tell them, in a few words?"
    - "You will see a photo and a question on any aspect of it. Keep your reply brief.\n<QUESTION>"

compositional_VQA:
  title: Compositional VQA
  source: GQA
  derivation: The balanced questions and their short answers. Upstream files these under open-domain_VQA.
  instructions:
    - "<QUESTION> Work it out from how the things in the scene relate, and answer briefly."
    - "Trace the objects and relations that this question mentions, then give a short answer: <QUESTION>"
    - "Reasoning question on the scene: <QUESTION>\nShort answer:"
    - "What brief reply does \"<QUESTION>\" get, once you have linked up the objects in the photo?"
    - "The next question may take several steps of looking. State only the final answer.\n<QUESTION>"

outside_knowledge_VQA:
  title: Outside Knowledge VQA
  source: OK-VQA
  derivation: The commonest of ten answers, the earliest in a tie. All ten are kept for vqa_accuracy.
  other_metrics: [vqa_accuracy]
  instructions:
    - "<QUESTION> Draw on general knowledge as well as the photo, and answer briefly."
    - "Combine what you see with what you know of the world to give a short answer: <QUESTION>"
    - "General-knowledge question prompted by the picture: <QUESTION>\nShort answer:"
    - "How would a well-read person, shown this image, answer \"<QUESTION>\" in a few words?"
    - "The photo alone does not settle the next question, so bring in facts from elsewhere. Keep it short.\n<QUESTION>"

text_vqa:
  title: Text VQA
  source: TextVQA
  derivation: The val split. Only the commonest of ten answers is right, as in the paper. All are kept for vqa_accuracy.
  official_rows: [5000]
  split: test
  max_tokens: 48
  other_metrics: [vqa_accuracy]
  instructions:
    - "I left my glasses at home and can't make out the print, so <QUESTION> Just the words I need, please."
    - "Most everyday scenes contain something readable, be it a logo, a price or a jersey number, and this one is no exception. <QUESTION> No full sentence is required."
    - "(a) Spot any writing.\n(b) Read it.\n(c) As tersely as possible: <QUESTION>"
    - "ocr + short answer | <QUESTION>"
    - "<QUESTION>\nHint: it's spelled out somewhere, and three words are usually plenty."

grounded_VQA:
  title: Grounded VQA
  source: Visual7W
  derivation: Pointing's test split, with its four boxes. A wrong one at IoU 0.9 of another is removed.
  official_rows: [57265]
  split: test
  output: box
  instructions:
    - "Words won't help me here; I need coordinates. <QUESTION>\n\n<OPTION>"
    - "Rules\n- reply by location\n- exactly one location is correct\nRound 1\n<QUESTION>\n\n<OPTION>"
    - "Please show me rather than tell me, because '<QUESTION>' is easier settled by a rectangle than by a name.\n\n<OPTION>"
    - "<QUESTION> Where, exactly?\n\n<OPTION>"
    - "query = <QUESTION>\nbest matching bounding box =\n\n<OPTION>"
