"""What a question takes for granted. "Is it daytime?" can be asked of any photo, and "Is the bus red?" cannot."""

import re

# Things that few photos show. A line has those that pass for each other or come together.
_KINDS = (
    "airplane plane jet aircraft airport runway",
    "banana apple fruit broccoli carrot vegetable",
    "bear teddy",
    "bed pillow bedroom",
    "bench",
    "bicycle bike motorcycle scooter",
    "bird",
    "boat ship",
    "bus buses truck",
    "cake donut doughnut",
    "cat kitten",
    "clock",
    "couch sofa",
    "cow cattle sheep",
    "dog puppy",
    "elephant",
    "frisbee",
    "giraffe",
    "horse",
    "hydrant",
    "kite",
    "laptop computer keyboard monitor",
    "oven stove microwave refrigerator fridge kitchen",
    "pizza sandwich",
    "racket racquet tennis",
    "batter pitcher catcher umpire baseball",
    "skateboard skateboarder skater",
    "skier ski snowboard snowboarder",
    "suitcase luggage",
    "surfboard surfer",
    "toilet sink bathroom",
    "train",
    "umbrella",
    "vase",
    "zebra",
)
_KIND_OF_WORD = {word + ending: kind for kind in _KINDS for word in kind.split() for ending in ("", "s")}
_WORD = re.compile(r"[a-z]+")
# Such as "the bus", "this red bus" and "how many buses". "Is this a bus?" takes nothing for granted.
_POINTED_AT = re.compile(r"\b(?:the|this|that|these|those|his|her|many) (?!an? |any )(?=([a-z]+)(?: ([a-z]+))?)")


def kinds_mentioned(text: str) -> set[str]:
    return {_KIND_OF_WORD[word] for word in _WORD.findall(text.lower()) if word in _KIND_OF_WORD}


def kinds_taken_for_granted(question: str) -> set[str]:
    words = [word for pair in _POINTED_AT.findall(question.lower()) for word in pair]
    return {_KIND_OF_WORD[word] for word in words if word in _KIND_OF_WORD}
