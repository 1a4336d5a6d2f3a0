commonsense_VQA:
  title: Commonsense VQA
  source: VCR
  derivation: The val split, with its four answers. The context gives the box of each person or object that is named.
  official_rows: [26534]
  split: test
  metric: rouge_l
  other_metrics: [accuracy]
  max_tokens: 96
  instructions:
    - "I walked in halfway through this movie and I'm lost. <QUESTION> A sensible guess will do. (Names, in case they help: <CONTEXT>)\n\n<OPTION>"
    - "<QUESTION>\n[<CONTEXT>]\n\n<OPTION>"
    - "People can usually tell what has happened, what will happen and what others are thinking from a single glance. Try it yourself, with the cast placed like so (<CONTEXT>). <QUESTION>\n\n<OPTION>"
    - "# Cast\n<CONTEXT>\n\n# To infer\n<QUESTION>\n\n# Possibilities\n\n<OPTION>"
    - "Given these whereabouts - <CONTEXT> - only one response to '<QUESTION>' would strike most viewers as plausible, and that's the one we need.\n\n<OPTION>"

visual_nli:
  title: Visual Entailment
  source: SNLI-VE
  derivation: The test split. Entailment, contradiction and neutral are yes, no and not sure.
  official_rows: [17901]
  split: test
  instructions:
    - "1. Treat what you see as fact.\n2. Read this: <TEXT>\n3. Certainly true means yes, certainly false means no, and anything else means not sure.\n\n<OPTION>"
    - "I wrote down '<TEXT>' from memory. Now that we have the photograph back, was I right, was I wrong, or is there no telling?\n\n<OPTION>"
    - "<TEXT> Yes, no, or impossible to say?\n\n<OPTION>"
    - "Evidence can prove a claim (yes), disprove it (no) or leave it open (not sure), and here the claim is '<TEXT>' while the only evidence is visual.\n\n<OPTION>"
    - "entailed (yes) / contradicted (no) / neutral (not sure) -> <TEXT>\n\n<OPTION>"

visual_spatial_reasoning:
  title: Visual Spatial Reasoning
  source: VSR
  derivation: The zero-shot test split, which had 731 rows until March 2023.
  official_rows: [1222, 731]
  split: test
  instructions:
    - "<TEXT> Really?\n\n<OPTION>"
    - "Left, right, above, behind, touching, facing: such words are easily mixed up. Please confirm that none was in '<TEXT>'\n\n<OPTION>"
    - "spatial claim = <TEXT>\naccurate =\n\n<OPTION>"
    - "My notes on who or what was where read as follows. <TEXT> I need a yes if I can trust them and a no if I can't.\n\n<OPTION>"
    - "Provided that things really stand this way - <TEXT> - say yes; otherwise say no.\n\n<OPTION>"

natural_language_visual_reasoning:
  title: Natural Language for Visual Reasoning
  source: NLVR
  derivation: >-
    Version 1's public test split, with the first of each scene's six pictures. NLVR's own scripts score all six.
  official_rows: [990]
  split: test
  other_metrics: [consistency]
  instructions:
    - "Three panels, each with a few colored shapes. One sentence, which has to be exactly right to earn a yes. Here it comes. <TEXT>\n\n<OPTION>"
    - "true or not? <TEXT>\n\n<OPTION>"
    - "My puzzle book insists that '<TEXT>' but I keep losing count. Can you tell me if the book is correct?\n\n<OPTION>"
    - "<TEXT>\n^ yes when the drawing makes this true, no when it doesn't\n\n<OPTION>"
    - "Logic exercise 1. Evaluate the proposition (<TEXT>) over the figure provided, paying attention to quantities, colors and positions.\n\n<OPTION>"
