image_caption:
  title: Image Captioning
  source: COCO
  max_tokens: 80
  instructions:
    - "Write a one-sentence caption for this photo."
    - "What is going on in the picture? Reply in a sentence."
    - "A photo is attached.\nOne-line description:"
    - "Someone who cannot see this image asks what it shows. Tell them in a single sentence."
    - "Take in the main subjects and their surroundings, then sum up the scene in one line."

multimodal_factual_checking:
  title: Multimodal Factual Checking
  source: MOCHEG
  instructions:
    - "Evidence: <CONTEXT>\nClaim: <TEXT>\nDo the evidence and the picture bear the claim out?\n\n<OPTION>"
    - "Is the statement \"<TEXT>\" true? Judge from the image and from these notes:\n<CONTEXT>\n\n<OPTION>"
    - "<CONTEXT>\nWeigh the passage above together with the photo, and say whether they confirm this: <TEXT>\n\n<OPTION>"
    - "You are a fact-checker looking into \"<TEXT>\". Besides the image, you have gathered this:\n<CONTEXT>\nDoes the claim hold?\n\n<OPTION>"
    - "Answer yes if the picture and the sources support the assertion, no if they refute it, and not sure otherwise.\nAssertion: <TEXT>\nSources: <CONTEXT>\n\n<OPTION>"

text_legibility:
  title: Text Legibility
  source: COCO-Text
  instructions:
    - "Can the writing at <REGION> be read?\n\n<OPTION>"
    - "Try to make out the lettering inside <REGION> and rate how readable it is.\n\n<OPTION>"
    - "Box with text: <REGION>\nLegibility:\n\n<OPTION>"
    - "If you had to transcribe the area <REGION>, would you find it legible or not?\n\n<OPTION>"
    - "Some text in photos is too small, blurred or hidden to decipher. Classify the text in <REGION> accordingly.\n\n<OPTION>"

text_type:
  title: Text Type Classification
  source: COCO-Text
  instructions:
    - "How was the writing at <REGION> produced?\n\n<OPTION>"
    - "Examine the lettering inside <REGION> and pick its type.\n\n<OPTION>"
    - "Box with text: <REGION>\nKind of writing:\n\n<OPTION>"
    - "Did a hand, a machine or something else make the characters in <REGION>?\n\n<OPTION>"
    - "Text in photos is sorted by the way it was made. Put the text in <REGION> into its class.\n\n<OPTION>"

visual_text_extraction:
  title: Visual Text Extraction
  source: Hateful Memes
  split: test
  max_tokens: 128
  instructions:
    - "Transcribe the words written on this picture."
    - "What does the text on the image say?"
    - "An image with writing on it is attached.\nIts wording, in full:"
    - "Someone who cannot see this picture wants its text read out. Give it word for word."
    - "Leave the scene aside and copy out only the lettering laid over it, from start to finish."

visual_dialog:
  title: Visual Dialogue
  source: VisDial
  split: test
  max_tokens: 48
  instructions:
    - "Conversation about the photo so far:\n<CONTEXT>\nNew question: <QUESTION>\nReply:"
    - "Answer \"<QUESTION>\" from the picture. It continues this exchange:\n<CONTEXT>"
    - "You can see the image and your partner cannot. Your earlier turns were:\n<CONTEXT>\nNow they ask: <QUESTION> What do you say?"
    - "<QUESTION> Respond briefly, using the photo and the chat history below.\n<CONTEXT>"
    - "Previous turns:\n<CONTEXT>\nCarry on this dialogue about the image by replying to its latest question, which is: <QUESTION>"

medic_disaster_types:
  title: Disaster Type Classification
  source: MEDIC
  split: test
  instructions:
    - "What type of disaster, if any, does this photo show?\n\n<OPTION>"
    - "Sort the picture into one of these disaster categories, or mark it as showing none.\n\n<OPTION>"
    - "Emergency image triage.\nDisaster pictured, if there is one:\n\n<OPTION>"
    - "A relief team has received this image. Which label tells them what has happened, if anything has?\n\n<OPTION>"
    - "Look for signs of a catastrophe in the scene, and select the entry that matches what you find.\n\n<OPTION>"
