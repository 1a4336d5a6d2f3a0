VQA_color:
  title: Color Recognition
  source: TDIUC
  derivation: Up to 7 wrong answers come from questions of the same type and opening words.
  instructions:
    - "<QUESTION> Choose the color.\n\n<OPTION>"
    - "Check the colors in the photo and answer: <QUESTION>\n\n<OPTION>"
    - "Color question: <QUESTION>\nWhich listed shade is right?\n\n<OPTION>"
    - "Which of these colors would you name if asked \"<QUESTION>\"\n\n<OPTION>"
    - "Find the thing that the question mentions, note its color, and select the matching entry.\n<QUESTION>\n\n<OPTION>"

VQA_object_presence:
  title: Object Detection
  source: TDIUC
  derivation: Up to 7 wrong answers come from questions of the same type and opening words.
  instructions:
    - "<QUESTION> Search the photo before you choose.\n\n<OPTION>"
    - "Say whether the picture contains what this question asks about: <QUESTION>\n\n<OPTION>"
    - "Presence check: <QUESTION>\nWhich reply is right for this image?\n\n<OPTION>"
    - "After scanning the whole scene, how would you respond to \"<QUESTION>\"\n\n<OPTION>"
    - "The question names something that may or may not be in view. Look for it and select your answer.\n<QUESTION>\n\n<OPTION>"

VQA_object_recognition:
  title: Object Recognition
  source: TDIUC
  derivation: Up to 7 wrong answers come from questions of the same type and opening words.
  instructions:
    - "<QUESTION> Choose the name of the object.\n\n<OPTION>"
    - "Recognize the item in the photo that this question is after: <QUESTION>\n\n<OPTION>"
    - "Object question: <QUESTION>\nWhich listed thing is it?\n\n<OPTION>"
    - "Which of these objects would you name if asked \"<QUESTION>\"\n\n<OPTION>"
    - "One of the things below is pictured and answers the question. Work out which.\n<QUESTION>\n\n<OPTION>"

VQA_scene_recognition:
  title: Scene Recognition
  source: TDIUC
  derivation: Up to 7 wrong answers come from questions of the same type and opening words.
  instructions:
    - "<QUESTION> Judge from the setting as a whole.\n\n<OPTION>"
    - "Take in the surroundings in the photo and answer: <QUESTION>\n\n<OPTION>"
    - "Scene question: <QUESTION>\nWhich listed reply suits this setting?\n\n<OPTION>"
    - "Considering the place and conditions pictured, how would you respond to \"<QUESTION>\"\n\n<OPTION>"
    - "The question concerns the overall environment, not a single object. Select the entry that fits.\n<QUESTION>\n\n<OPTION>"

VQA_counting:
  title: Counting
  source: TDIUC
  derivation: Up to 7 wrong answers come from questions of the same type and opening words.
  instructions:
    - "<QUESTION> Choose the number.\n\n<OPTION>"
    - "Count in the photo to answer this: <QUESTION>\n\n<OPTION>"
    - "Counting question: <QUESTION>\nWhich listed total is right?\n\n<OPTION>"
    - "What number do you arrive at when asked \"<QUESTION>\"\n\n<OPTION>"
    - "Find every instance of what the question mentions, add them up, and select the total.\n<QUESTION>\n\n<OPTION>"

VQA_sentiment_understanding:
  title: Sentiment Understanding
  source: TDIUC
  derivation: Up to 7 wrong answers come from questions of the same type and opening words.
  instructions:
    - "<QUESTION> Judge from the mood that the photo shows.\n\n<OPTION>"
    - "Read the expressions and body language in the picture, then answer: <QUESTION>\n\n<OPTION>"
    - "Question about feelings: <QUESTION>\nWhich listed reply fits?\n\n<OPTION>"
    - "Going by the emotion on display, how would you respond to \"<QUESTION>\"\n\n<OPTION>"
    - "The question concerns the emotional tone of the image. Select the entry that captures it.\n<QUESTION>\n\n<OPTION>"

VQA_positional_reasoning:
  title: Position Reasoning
  source: TDIUC
  derivation: Up to 7 wrong answers come from questions of the same type and opening words.
  instructions:
    - "<QUESTION> Judge from where things are placed.\n\n<OPTION>"
    - "Study the layout of the photo and answer: <QUESTION>\n\n<OPTION>"
    - "Position question: <QUESTION>\nWhich listed reply agrees with the arrangement?\n\n<OPTION>"
    - "Given how the objects sit relative to each other, how would you respond to \"<QUESTION>\"\n\n<OPTION>"
    - "Locate what the question mentions, see what lies around it, and select the right entry.\n<QUESTION>\n\n<OPTION>"

VQA_utility_affordance:
  title: Utility Affordance
  source: TDIUC
  derivation: Up to 7 wrong answers come from questions of the same type and opening words.
  instructions:
    - "<QUESTION> Think about what the pictured things are for.\n\n<OPTION>"
    - "Consider how the objects in the photo can be used, then answer: <QUESTION>\n\n<OPTION>"
    - "Question about use: <QUESTION>\nWhich listed reply fits?\n\n<OPTION>"
    - "Knowing what each item in view is good for, how would you respond to \"<QUESTION>\"\n\n<OPTION>"
    - "The question concerns the purpose of something in the image. Select the entry that answers it.\n<QUESTION>\n\n<OPTION>"

VQA_sport_recognition:
  title: Sport Understanding
  source: TDIUC
  derivation: Up to 7 wrong answers come from questions of the same type and opening words.
  instructions:
    - "<QUESTION> Choose the sport.\n\n<OPTION>"
    - "Look at the players, gear and venue, then answer: <QUESTION>\n\n<OPTION>"
    - "Sports question: <QUESTION>\nWhich listed reply is right?\n\n<OPTION>"
    - "How would a sports fan who saw this photo respond to \"<QUESTION>\"\n\n<OPTION>"
    - "The image has to do with an athletic activity. Recognize it and select the entry that answers the question.\n<QUESTION>\n\n<OPTION>"

image_quality:
  title: Image Quality
  source: VizWiz
  derivation: The most-voted of eight flaws. Photos with tied votes or none are dropped.
  instructions:
    - "What is the main flaw of this photo, if it has one?\n\n<OPTION>"
    - "Rate the shot technically and pick its most noticeable problem, or say that it has none.\n\n<OPTION>"
    - "Photo quality review.\nChief defect, if any:\n\n<OPTION>"
    - "The photographer wants to know whether to take this again. Which entry best describes what, if anything, went wrong?\n\n<OPTION>"
    - "Ignore the subject of the image and judge only how well it was captured. Select the fitting verdict.\n\n<OPTION>"
