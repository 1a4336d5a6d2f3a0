GC:
  title: Grounded Captioning
  source: Visual Genome
  derivation: Each region's phrase. Phrases of the same box (IoU 0.9) are references.
  max_tokens: 48
  instructions:
    - "Write a short caption for the area <REGION>."
    - "What can be seen within <REGION>? Reply with a phrase."
    - "Box: <REGION>\nBrief description of its contents:"
    - "Imagine the photo cropped to <REGION> and put what remains into a few words."
    - "Only one part of this image matters here, namely <REGION>. Tell me briefly what it shows."

VG:
  title: Visual Grounding
  source: Visual Genome
  derivation: Each phrase's region. Every region with the same phrase is a reference.
  output: box
  instructions:
    - "Draw a box around \"<TEXT>\"."
    - "Where in the photo do you see this: <TEXT>? Give the box."
    - "Caption: <TEXT>\nBox that it was written for:"
    - "The phrase \"<TEXT>\" fits one part of the picture. Mark that part."
    - "You get a short description of some area of the image, and you reply with that area's box.\n<TEXT>"

object_grounding:
  title: Grounded Object Identification
  source: COCO
  derivation: The category of one random object a photo. Crowds are never asked about.
  instructions:
    - "Name the kind of object at <REGION>."
    - "What sort of thing does the box <REGION> enclose?"
    - "Box: <REGION>\nObject category:"
    - "A detector has outlined <REGION> but left the label blank. Fill it in."
    - "Look at the object framed by <REGION> and reply with its class name alone."

region_generation:
  title: Object Grounding
  source: COCO
  derivation: All boxes of one category that has no crowd, in photos with two objects or more.
  output: boxes
  other_metrics: [box_map]
  instructions:
    - "Draw a box around every <TEXT> in the photo."
    - "Where is each \"<TEXT>\"? Give one box for each."
    - "Category: <TEXT>\nBoxes of all its instances:"
    - "Act as a detector for the class \"<TEXT>\" and list the box of everything that you find."
    - "The picture holds one or more objects of the following kind. Mark all of them.\n<TEXT>"

descriptive_object_region_generate:
  title: Referring Expression Grounding
  source: RefCOCO
  derivation: Each sentence of RefCOCO, RefCOCO+ and RefCOCOg, and its object's box.
  output: box
  instructions:
    - "Box the object meant by \"<TEXT>\"."
    - "Someone points something out with the words \"<TEXT>\". Where is it?"
    - "Referring expression: <TEXT>\nBox of the object referred to:"
    - "\"<TEXT>\" singles out one thing in this photo. Mark its outline with a box."
    - "Use the clue below to tell one object from all the others, and reply with its box.\n<TEXT>"

object_description_generate:
  title: Referring Expression Generation
  source: RefCOCO
  derivation: An object's box and one of its sentences. All of them are references.
  max_tokens: 64
  instructions:
    - "Describe the object at <REGION> so that it cannot be mistaken for another."
    - "How would you point out the thing in <REGION> using words only?"
    - "Box: <REGION>\nPhrase that singles out this object:"
    - "A partner sees the photo but not the box <REGION>. Write a clue that leads them to the object in it."
    - "Say what sets the object inside <REGION> apart from the rest of the scene, in one referring phrase."

text_localization:
  title: Text Localization
  source: COCO-Text
  derivation: A word among the photo's other words that have 500 square pixels a character or more.
  output: box
  instructions:
    - "Which region has the writing \"<TEXT>\"?\n\n<OPTION>"
    - "Find the lettering \"<TEXT>\" in the photo and pick its box.\n\n<OPTION>"
    - "Word to find: <TEXT>\nBox in which it is written:\n\n<OPTION>"
    - "\"<TEXT>\" can be read in exactly one of these places. Point to it.\n\n<OPTION>"
    - "Each candidate box holds some writing. Read them all and select the one that spells the following.\n<TEXT>\n\n<OPTION>"
