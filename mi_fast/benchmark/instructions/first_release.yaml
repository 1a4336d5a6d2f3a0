# The first set of instructions, for the tasks that are now worded otherwise. Data that was built for it keeps it.
commonsense_VQA:
  - "Who and what is where: <CONTEXT>\n<QUESTION> Pick the most plausible answer.\n\n<OPTION>"
  - "Use common sense about this scene to answer: <QUESTION>\nThe names stand for these regions: <CONTEXT>\n\n<OPTION>"
  - "Locations: <CONTEXT>\nQuestion: <QUESTION>\nLikeliest explanation:\n\n<OPTION>"
  - "Someone watching this film still asks \"<QUESTION>\" Which reply makes most sense? For reference: <CONTEXT>\n\n<OPTION>"
  - "The answer is not shown outright, so infer it from the situation. First find those mentioned: <CONTEXT>\nThen select the best response to this: <QUESTION>\n\n<OPTION>"

visual_nli:
  - "Does it follow from the photo that \"<TEXT>\"?\n\n<OPTION>"
  - "Take the picture as given, and judge whether this statement holds: <TEXT>\n\n<OPTION>"
  - "Hypothesis: <TEXT>\nIs it borne out by the image?\n\n<OPTION>"
  - "Someone claims \"<TEXT>\" Going only by this photo, are they right?\n\n<OPTION>"
  - "Answer yes if the image confirms the sentence, no if it contradicts it, and not sure if it leaves it open.\n<TEXT>\n\n<OPTION>"

visual_spatial_reasoning:
  - "Are things placed as \"<TEXT>\" says?\n\n<OPTION>"
  - "Check the positions of the objects in the photo, and judge whether this is true: <TEXT>\n\n<OPTION>"
  - "Spatial statement: <TEXT>\nDoes the image agree with it?\n\n<OPTION>"
  - "Someone describes the layout with \"<TEXT>\" Are they right?\n\n<OPTION>"
  - "The sentence below tells where one thing is relative to another. Decide whether that is so in the picture.\n<TEXT>\n\n<OPTION>"

natural_language_visual_reasoning:
  - "Is \"<TEXT>\" true of these shapes?\n\n<OPTION>"
  - "Examine the shapes in the three boxes, and judge whether this holds: <TEXT>\n\n<OPTION>"
  - "Statement: <TEXT>\nDoes the diagram agree with it?\n\n<OPTION>"
  - "Someone looks at this arrangement of shapes and says \"<TEXT>\" Are they right?\n\n<OPTION>"
  - "The sentence below is about the number, color or position of the pictured shapes. Decide whether it is correct.\n<TEXT>\n\n<OPTION>"

multimodal_factual_checking:
  - "Evidence: <CONTEXT>\nClaim: <TEXT>\nDo the evidence and the picture bear the claim out?\n\n<OPTION>"
  - "Is the statement \"<TEXT>\" true? Judge from the image and from these notes:\n<CONTEXT>\n\n<OPTION>"
  - "<CONTEXT>\nWeigh the passage above together with the photo, and say whether they confirm this: <TEXT>\n\n<OPTION>"
  - "You are a fact-checker looking into \"<TEXT>\". Besides the image, you have gathered this:\n<CONTEXT>\nDoes the claim hold?\n\n<OPTION>"
  - "Answer yes if the picture and the sources support the assertion, no if they refute it, and not sure otherwise.\nAssertion: <TEXT>\nSources: <CONTEXT>\n\n<OPTION>"

visual_text_extraction:
  - "Transcribe the words written on this picture."
  - "What does the text on the image say?"
  - "An image with writing on it is attached.\nIts wording, in full:"
  - "Someone who cannot see this picture wants its text read out. Give it word for word."
  - "Leave the scene aside and copy out only the lettering laid over it, from start to finish."

visual_dialog:
  - "Conversation about the photo so far:\n<CONTEXT>\nNew question: <QUESTION>\nReply:"
  - "Answer \"<QUESTION>\" from the picture. It continues this exchange:\n<CONTEXT>"
  - "You can see the image and your partner cannot. Your earlier turns were:\n<CONTEXT>\nNow they ask: <QUESTION> What do you say?"
  - "<QUESTION> Respond briefly, using the photo and the chat history below.\n<CONTEXT>"
  - "Previous turns:\n<CONTEXT>\nCarry on this dialogue about the image by replying to its latest question, which is: <QUESTION>"

medic_disaster_types:
  - "What type of disaster, if any, does this photo show?\n\n<OPTION>"
  - "Sort the picture into one of these disaster categories, or mark it as showing none.\n\n<OPTION>"
  - "Emergency image triage.\nDisaster pictured, if there is one:\n\n<OPTION>"
  - "A relief team has received this image. Which label tells them what has happened, if anything has?\n\n<OPTION>"
  - "Look for signs of a catastrophe in the scene, and select the entry that matches what you find.\n\n<OPTION>"

region_area:
  - "The picture is <WIDTH> pixels wide and <HEIGHT> high. How many pixels does <REGION> cover?"
  - "Compute the area of <REGION> in square pixels, for an image of width <WIDTH> and height <HEIGHT>."
  - "Image width: <WIDTH>\nImage height: <HEIGHT>\nBox: <REGION>\nIts area in pixels:"
  - "If you cropped <REGION> from this photo, which is <WIDTH> pixels across and <HEIGHT> down, how many pixels would the crop have?"
  - "Multiply the two sides of the box <REGION> and give the whole number. The full frame is <WIDTH> pixels wide by <HEIGHT> tall."

text_vqa:
  - "<QUESTION> Read the writing in the photo and answer briefly."
  - "Use the words and numbers visible in the image to give a short answer: <QUESTION>"
  - "Question on the text in the picture: <QUESTION>\nShort answer:"
  - "Going by what is written in this scene, what is the brief reply to \"<QUESTION>\""
  - "Signs, labels or other lettering in the photo hold the answer to the next question. Keep it short.\n<QUESTION>"

grounded_VQA:
  - "<QUESTION> Answer with one of the listed regions.\n\n<OPTION>"
  - "Pick the region of the photo that answers this question: <QUESTION>\n\n<OPTION>"
  - "Question: <QUESTION>\nThe answer is a place in the picture. Which of these boxes is it?\n\n<OPTION>"
  - "If someone asked \"<QUESTION>\" and you could only point, which region would you point to?\n\n<OPTION>"
  - "Each candidate below marks part of the image. Read the question and give the box around the thing it asks for.\n<QUESTION>\n\n<OPTION>"
