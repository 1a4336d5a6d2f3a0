image_caption:
  title: Image Captioning
  source: COCO
  derivation: A row for each caption, with all the photo's captions as references.
  max_tokens: 80
  other_metrics: [cider]
  instructions:
    - "Write a one-sentence caption for this photo."
    - "What is going on in the picture? Reply in a sentence."
    - "A photo is attached.\nOne-line description:"
    - "Someone who cannot see this image asks what it shows. Tell them in a single sentence."
    - "Take in the main subjects and their surroundings, then sum up the scene in one line."

multimodal_factual_checking:
  title: Multimodal Factual Checking
  source: MOCHEG
  derivation: >-
    A row for each claim, with its first proof picture and its evidence, less sentences with a verdict word. Upstream
    shows the ruling. Val claims go to valid/.
  instructions:
    - "Evidence: <CONTEXT>\nClaim: <TEXT>\nGoing by the evidence and the picture, is the claim true, is it false, or can one not be sure?\n\n<OPTION>"
    - "Is the statement \"<TEXT>\" true? Judge from the image and from these notes:\n<CONTEXT>\n\n<OPTION>"
    - "<CONTEXT>\nWeigh the passage above together with the photo, and say whether they confirm this, refute it or leave it open: <TEXT>\n\n<OPTION>"
    - "You are a fact-checker looking into \"<TEXT>\". Besides the image, you have gathered this:\n<CONTEXT>\nDoes the claim hold?\n\n<OPTION>"
    - "Answer yes if the picture and the sources support the assertion, no if they refute it, and not sure otherwise.\nAssertion: <TEXT>\nSources: <CONTEXT>\n\n<OPTION>"

text_legibility:
  title: Text Legibility
  source: COCO-Text
  derivation: Every box of writing outside the test split.
  instructions:
    - "Can the writing at <REGION> be read?\n\n<OPTION>"
    - "Try to make out the lettering inside <REGION> and rate how readable it is.\n\n<OPTION>"
    - "Box with text: <REGION>\nLegibility:\n\n<OPTION>"
    - "If you had to transcribe the area <REGION>, would you find it legible or not?\n\n<OPTION>"
    - "Some text in photos is too small, blurred or hidden to decipher. Classify the text in <REGION> accordingly.\n\n<OPTION>"

text_type:
  title: Text Type Classification
  source: COCO-Text
  derivation: Every box of writing outside the test split, in three classes.
  instructions:
    - "How was the writing at <REGION> produced?\n\n<OPTION>"
    - "Examine the lettering inside <REGION> and pick its type.\n\n<OPTION>"
    - "Box with text: <REGION>\nKind of writing:\n\n<OPTION>"
    - "Did a hand, a machine or something else make the characters in <REGION>?\n\n<OPTION>"
    - "Text in photos is sorted by the way it was made. Put the text in <REGION> into its class.\n\n<OPTION>"

visual_text_extraction:
  title: Visual Text Extraction
  source: Hateful Memes
  derivation: The text of each meme in test_unseen.
  official_rows: [2000]
  split: test
  max_tokens: 128
  instructions:
    - "OCR, verbatim."
    - "I'd like to quote this meme in an email but can't copy and paste from it. Could you type it up for me?"
    - "Do not explain, translate or comment. All that's wanted is every printed word, top to bottom."
    - "Memes pair a photograph with a caption. This one's caption goes"
    - "1) Find the overlaid text.\n2) Reproduce it exactly."

visual_dialog:
  title: Visual Dialogue
  source: VisDial
  derivation: >-
    Each of a val dialogue's ten turns, after the earlier ones and without the caption. Its 100 candidates are kept
    for mrr.
  official_rows: [20640]
  split: test
  max_tokens: 48
  other_metrics: [mrr]
  instructions:
    - "<CONTEXT>\nQ: <QUESTION> A:"
    - "We're playing a guessing game, and I'm the one who isn't allowed to peek. <QUESTION> Don't forget what we've covered already, namely\n<CONTEXT>"
    - "## Log\n<CONTEXT>\n## Unanswered\n<QUESTION>\n## Your short message"
    - "A follow-up such as '<QUESTION>' may lean on whatever was said before (<CONTEXT>), so bear that in mind, look, and keep your response casual and brief."
    - "<QUESTION>\n\np.s. earlier messages, if any, were\n<CONTEXT>"

medic_disaster_types:
  title: Disaster Type Classification
  source: MEDIC
  derivation: The test split, with its 7 disaster types. Upstream lists 12 options from three tasks.
  official_rows: [15688]
  split: test
  other_metrics: [weighted_f1]
  instructions:
    - "Thousands of social media posts arrive during a crisis, many of them unrelated to it, and each has to be filed under exactly one heading. File this one.\n\n<OPTION>"
    - "hazard type (may be none)\n\n<OPTION>"
    - "Oh no, has something terrible happened here? Or am I worrying over nothing? Please tell me what I'm looking at.\n\n<OPTION>"
    - "If nothing is amiss, go with not disaster; failing that, name nature's culprit, or settle for other disaster when no name applies.\n\n<OPTION>"
    - "INCIDENT FORM\nSection 2, nature of event, where applicable (tick one)\n\n<OPTION>"
