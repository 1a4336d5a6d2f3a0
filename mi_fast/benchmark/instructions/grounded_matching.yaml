region_caption_match:
  title: Region-Caption Matching
  source: Visual Genome
  derivation: A coin shows the region's phrase or another that neither nests with it nor says the same.
  instructions:
    - "Is \"<TEXT>\" a fitting caption for the area <REGION>?\n\n<OPTION>"
    - "Look inside <REGION> and judge whether this phrase describes it: <TEXT>\n\n<OPTION>"
    - "Box: <REGION>\nCaption: <TEXT>\nDo the two belong together?\n\n<OPTION>"
    - "Someone captioned the part <REGION> of this photo with \"<TEXT>\". Were they right?\n\n<OPTION>"
    - "The phrase below was written for some part of the image. Decide whether that part is <REGION>.\n<TEXT>\n\n<OPTION>"

GC_selection:
  title: Grounded Caption Selection
  source: Visual Genome
  derivation: Up to 4 wrong phrases of the photo, which neither nest with the region nor say the same.
  max_tokens: 48
  instructions:
    - "Which caption fits the area <REGION>?\n\n<OPTION>"
    - "Look inside <REGION> and pick the phrase that describes it.\n\n<OPTION>"
    - "Box: <REGION>\nMatching description:\n\n<OPTION>"
    - "If the photo were cropped to <REGION>, which of these would serve as its title?\n\n<OPTION>"
    - "The phrases below were written for different parts of the image. Find the one meant for <REGION>.\n\n<OPTION>"

VG_selection:
  title: Visual Grounding Selection
  source: Visual Genome
  derivation: Up to 4 wrong regions that do not nest with a right one. The answer's rank by size is drawn first.
  output: box
  instructions:
    - "Which region shows \"<TEXT>\"?\n\n<OPTION>"
    - "Pick the box whose contents fit this phrase: <TEXT>\n\n<OPTION>"
    - "Caption: <TEXT>\nCandidate that it was written for:\n\n<OPTION>"
    - "\"<TEXT>\" describes just one of the listed areas. Point to it.\n\n<OPTION>"
    - "Compare each box below with the description, and give the best match.\n<TEXT>\n\n<OPTION>"

descriptive_object_region_select:
  title: Referring Expression Selection
  source: RefCOCO
  derivation: The object among all the photo's others that are below IoU 0.5 of each other.
  output: box
  instructions:
    - "Which box holds the object meant by \"<TEXT>\"?\n\n<OPTION>"
    - "Pick the region of the one thing that these words refer to: <TEXT>\n\n<OPTION>"
    - "Referring expression: <TEXT>\nCandidate referred to:\n\n<OPTION>"
    - "Someone says \"<TEXT>\" to point out an object. Select its outline.\n\n<OPTION>"
    - "The boxes below mark objects in the photo. Use the clue to tell which one is intended.\n<TEXT>\n\n<OPTION>"

object_region_match:
  title: Object-Region Matching
  source: COCO
  derivation: A coin shows an object's category, or another of the photo that is not annotated at its place.
  instructions:
    - "Is \"<TEXT>\" the right label for the object at <REGION>?\n\n<OPTION>"
    - "Check whether the box <REGION> outlines an object of this kind: <TEXT>\n\n<OPTION>"
    - "Box: <REGION>\nCategory: <TEXT>\nDo the two agree?\n\n<OPTION>"
    - "A detector tagged <REGION> as \"<TEXT>\". Did it get that right?\n\n<OPTION>"
    - "Identify the thing framed by <REGION>, then say whether it belongs to the class \"<TEXT>\".\n\n<OPTION>"

object_region_selection:
  title: Object-Region Selection
  source: COCO
  derivation: One object against the photo's objects of other categories.
  output: box
  instructions:
    - "Which region outlines the <TEXT>?\n\n<OPTION>"
    - "Pick the box around an object of this kind: <TEXT>\n\n<OPTION>"
    - "Category: <TEXT>\nCandidate that belongs to it:\n\n<OPTION>"
    - "The label \"<TEXT>\" suits only one of the listed boxes. Point to it.\n\n<OPTION>"
    - "Each box below frames one object. Identify them, and give the one in the class \"<TEXT>\".\n\n<OPTION>"

object_match:
  title: Object Matching
  source: COCO
  derivation: A coin picks two objects of one category or of two. Photos that allow only one answer are dropped.
  instructions:
    - "Are the objects at <REGION> and <OTHER_REGION> of the same kind?\n\n<OPTION>"
    - "Compare the thing in <REGION> with the thing in <OTHER_REGION> and say whether they share a category.\n\n<OPTION>"
    - "First box: <REGION>\nSecond box: <OTHER_REGION>\nSame class of object?\n\n<OPTION>"
    - "Would one label do for both <REGION> and <OTHER_REGION>?\n\n<OPTION>"
    - "Identify what <REGION> outlines. Do likewise for <OTHER_REGION>. Then decide whether the two names agree.\n\n<OPTION>"

missing_object_selection:
  title: Missing Object Selection
  source: COCO
  derivation: >-
    One category of the photo that touches neither region, or None, which is right as often as any other option.
    Upstream's target can join several.
  instructions:
    - "Which listed object is in neither <REGION> nor <OTHER_REGION>? Answer None if there is no such object.\n\n<OPTION>"
    - "Inspect <REGION> and <OTHER_REGION>, then pick the item that both of them lack, or None.\n\n<OPTION>"
    - "First box: <REGION>\nSecond box: <OTHER_REGION>\nObject absent from both (None if all are there):\n\n<OPTION>"
    - "Cross off whatever you can see in <REGION> or in <OTHER_REGION>. What is left? Say None if nothing is.\n\n<OPTION>"
    - "At most one of the things below is missing from the two areas <REGION> and <OTHER_REGION>. Name it, or else reply None.\n\n<OPTION>"

region_text_match:
  title: Region-Text Matching
  source: COCO-Text
  derivation: A coin shows a word's own transcription, or another word of the photo.
  instructions:
    - "Does the writing at <REGION> say \"<TEXT>\"?\n\n<OPTION>"
    - "Read the lettering inside <REGION> and check it against this: <TEXT>\n\n<OPTION>"
    - "Box: <REGION>\nTranscription: <TEXT>\nIs the transcription right?\n\n<OPTION>"
    - "A scanner read \"<TEXT>\" from the area <REGION>. Was it correct?\n\n<OPTION>"
    - "The word below appears somewhere in the photo. Decide whether it is the one in <REGION>.\n<TEXT>\n\n<OPTION>"
