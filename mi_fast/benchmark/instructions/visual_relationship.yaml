object_relationship:
  title: Visual Object Relationship
  source: Visual Genome
  derivation: >-
    The predicate in lower case. Every answer that the photo's annotations give to the same prompt is a reference.
  instructions:
    - "How is the subject at <SUBJECT_REGION> related to the object at <OBJECT_REGION>?"
    - "Give the verb or preposition that leads from the thing in <SUBJECT_REGION> to the thing in <OBJECT_REGION>."
    - "Subject: <SUBJECT_REGION>\nObject: <OBJECT_REGION>\nRelation:"
    - "Fill in the blank: the thing at <SUBJECT_REGION> ___ the thing at <OBJECT_REGION>."
    - "The box <OBJECT_REGION> holds the object of a relation whose subject is in <SUBJECT_REGION>. Name that relation."

visual_object_identification:
  title: Visual Object Identification
  source: Visual Genome
  derivation: >-
    The object's name, unless the predicate holds it. Every answer that the photo's annotations give to the same
    prompt is a reference.
  instructions:
    - "The subject at <SUBJECT_REGION> has the relation \"<RELATION>\" to something. What is that thing?"
    - "Name the object of the relation \"<RELATION>\" whose subject is in <SUBJECT_REGION>."
    - "Subject: <SUBJECT_REGION>\nRelation: <RELATION>\nName of the object:"
    - "Fill in the blank with a noun: the thing at <SUBJECT_REGION> <RELATION> ___."
    - "Start at <SUBJECT_REGION> and follow the link \"<RELATION>\". Say what kind of thing you arrive at."

visual_subject_identification:
  title: Visual Subject Identification
  source: Visual Genome
  derivation: >-
    The subject's name, unless the predicate holds it. Every answer that the photo's annotations give to the same
    prompt is a reference.
  instructions:
    - "Something has the relation \"<RELATION>\" to the object at <OBJECT_REGION>. What is that something?"
    - "Name the subject of the relation \"<RELATION>\" whose object is in <OBJECT_REGION>."
    - "Object: <OBJECT_REGION>\nRelation: <RELATION>\nName of the subject:"
    - "Fill in the blank with a noun: ___ <RELATION> the thing at <OBJECT_REGION>."
    - "The link \"<RELATION>\" ends at <OBJECT_REGION>. Say what kind of thing it starts from."

visual_object_region:
  title: Visual Object Localization
  source: Visual Genome
  derivation: >-
    The object's box, unless it is the given one (IoU 0.9). Every answer that the photo's annotations give to the same
    prompt is a reference.
  output: box
  instructions:
    - "The subject at <SUBJECT_REGION> has the relation \"<RELATION>\" to something. Where is that thing?"
    - "Draw a box around the object of the relation \"<RELATION>\" whose subject is in <SUBJECT_REGION>."
    - "Subject: <SUBJECT_REGION>\nRelation: <RELATION>\nBox of the object:"
    - "Fill in the blank with a box: the thing at <SUBJECT_REGION> <RELATION> the thing at ___."
    - "Start at <SUBJECT_REGION> and follow the link \"<RELATION>\". Mark the region that you arrive at."

visual_subject_region:
  title: Visual Subject Localization
  source: Visual Genome
  derivation: >-
    The subject's box, unless it is the given one (IoU 0.9). Every answer that the photo's annotations give to the
    same prompt is a reference.
  output: box
  instructions:
    - "Something has the relation \"<RELATION>\" to the object at <OBJECT_REGION>. Where is that something?"
    - "Draw a box around the subject of the relation \"<RELATION>\" whose object is in <OBJECT_REGION>."
    - "Object: <OBJECT_REGION>\nRelation: <RELATION>\nBox of the subject:"
    - "Fill in the blank with a box: the thing at ___ <RELATION> the thing at <OBJECT_REGION>."
    - "The link \"<RELATION>\" ends at <OBJECT_REGION>. Mark the region that it starts from."

visual_attribute:
  title: Grounded Object Attribute Identification
  source: VAW
  derivation: One attribute that the object has, against all that it is annotated to lack.
  instructions:
    - "Which word is true of the object at <REGION>?\n\n<OPTION>"
    - "Examine the thing inside <REGION> and pick a property that it has.\n\n<OPTION>"
    - "Box: <REGION>\nAttribute that applies:\n\n<OPTION>"
    - "How would you describe what <REGION> outlines, given only these choices?\n\n<OPTION>"
    - "All but one of the qualities below are wrong for the object in <REGION>. Find the right one.\n\n<OPTION>"
