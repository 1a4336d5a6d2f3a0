select_overlap_most_region:
  title: Most-overlapping Region Selection
  source: Visual Genome
  derivation: >-
    Overlap is the shared area, among the options shown, and never ties. The answer's rank by size is drawn first.
  output: box
  instructions:
    - "Which region shares the largest area with <REGION>?\n\n<OPTION>"
    - "Pick the box that covers more of <REGION> than any other does.\n\n<OPTION>"
    - "Reference box: <REGION>\nCandidate with the greatest overlap:\n\n<OPTION>"
    - "Lay each listed box over <REGION>. For which one is the common part biggest?\n\n<OPTION>"
    - "Rank the candidates by the size of their intersection with <REGION>, and give the top one.\n\n<OPTION>"

select_overlap_least_region:
  title: Least-overlapping Region Selection
  source: Visual Genome
  derivation: >-
    Overlap is the shared area, among the options shown, and never ties. The answer's rank by size is drawn first.
  output: box
  instructions:
    - "Which region shares the smallest area with <REGION>?\n\n<OPTION>"
    - "Pick the box that covers less of <REGION> than any other does.\n\n<OPTION>"
    - "Reference box: <REGION>\nCandidate with the slightest overlap:\n\n<OPTION>"
    - "Lay each listed box over <REGION>. For which one is the common part tiniest?\n\n<OPTION>"
    - "Rank the candidates by the size of their intersection with <REGION>, and give the bottom one.\n\n<OPTION>"

select_overlaped_region:
  title: Overlapping Region Selection
  source: Visual Genome
  derivation: >-
    Overlap is the shared area, among the options shown, and never ties. The answer's rank by size is drawn first.
  output: box
  instructions:
    - "Which region shares some area with <REGION>?\n\n<OPTION>"
    - "Pick the box that covers part of <REGION>.\n\n<OPTION>"
    - "Reference box: <REGION>\nCandidate that intersects it:\n\n<OPTION>"
    - "Lay each listed box over <REGION>. Which one has a part in common with it?\n\n<OPTION>"
    - "All but one of the candidates lie clear of <REGION>. Find the exception.\n\n<OPTION>"

select_nonoverlaped_region:
  title: Non-overlapping Region Selection
  source: Visual Genome
  derivation: >-
    Overlap is the shared area, among the options shown, and never ties. The answer's rank by size is drawn first.
  output: box
  instructions:
    - "Which region shares no area with <REGION>?\n\n<OPTION>"
    - "Pick the box that lies wholly outside <REGION>.\n\n<OPTION>"
    - "Reference box: <REGION>\nCandidate that is disjoint from it:\n\n<OPTION>"
    - "Lay each listed box over <REGION>. Which one has nothing in common with it?\n\n<OPTION>"
    - "All but one of the candidates cut into <REGION>. Find the exception.\n\n<OPTION>"

if_region_overlap:
  title: Region Overlapping Detection
  source: Visual Genome
  derivation: A coin picks two regions that overlap or two that do not.
  instructions:
    - "Do <REGION> and <OTHER_REGION> share any area?\n\n<OPTION>"
    - "Say whether the box <OTHER_REGION> covers part of the box <REGION>.\n\n<OPTION>"
    - "First box: <REGION>\nSecond box: <OTHER_REGION>\nDo they intersect?\n\n<OPTION>"
    - "If you shaded <REGION> and then <OTHER_REGION>, would any spot be shaded twice?\n\n<OPTION>"
    - "Compare the extent of <REGION> with that of <OTHER_REGION>, and decide whether the two overlap.\n\n<OPTION>"

region_area:
  title: Region Area
  source: Visual Genome
  derivation: One region a photo, in pixels. The prompt gives the photo's size, since boxes may be shown as bins.
  metric: accuracy
  max_tokens: 8
  instructions:
    - "The picture is <WIDTH> pixels wide and <HEIGHT> high. How many pixels does <REGION> cover?"
    - "Compute the area of <REGION> in square pixels, for an image of width <WIDTH> and height <HEIGHT>."
    - "Image width: <WIDTH>\nImage height: <HEIGHT>\nBox: <REGION>\nIts area in pixels:"
    - "If you cropped <REGION> from this photo, which is <WIDTH> pixels across and <HEIGHT> down, how many pixels would the crop have?"
    - "Work out how wide and how tall the box <REGION> is in pixels, and give the product. The full frame is <WIDTH> pixels wide by <HEIGHT> tall."
