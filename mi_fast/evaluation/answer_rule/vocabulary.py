"""The words that the rule knows, in their normalised form: lower case, and without apostrophes."""


def _set(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


# What announces an answer, as in "Answer: cat", "the correct option is cat" or \boxed{cat}.
ANNOUNCERS = _set("answer option choice verdict conclusion boxed")

# What starts a recital of the options, as in "The other options are: ...". "The best options are" is a hedge.
RECITALS = _set("options choices")
BEFORE_RECITALS = _set("the other given provided available remaining")

# These may stand beside an option without saying anything else: "So I think it is a cat."
FILLERS = _set(
    "a an the it its this that is was be would i id think say choose select pick so therefore thus hence and also "
    "actually clearly definitely really most likely probably correct best final text"
)

NEGATED_VERBS = _set(
    "isnt arent wasnt werent dont doesnt didnt cant cannot couldnt wont wouldnt shouldnt hasnt havent aint"
)
NEGATIONS = NEGATED_VERBS | _set(
    "not no non never neither nor without except unlike than doubt unlikely hardly wrong incorrect absent missing "
    "nothing none lack lacks lacking impossible unable unclear nicht kein keine pas não не"
)
TWO_WORD_NEGATIONS = frozenset([("anything", "but"), ("instead", "of"), ("far", "from"), ("rule", "out")])
AUXILIARIES = _set("is are was were does do did can could would will seems it")
# "Cat is not ..." rules out the option if one of these follows, or nothing does. "The cat is not asleep" does not.
VERDICTS = _set("correct right true valid it a an the what present visible shown there here fit apply match")
# What follows is supposed, and not asserted.
CONDITIONS = _set("if whether unless suppose assuming")
# A negation or condition reaches no further than one of these,
TURNS = _set("but so therefore thus hence because")
# or than a new clause that starts with one of these.
SUBJECTS = _set("it its this that there theres they theyre he she i im we answer")

# A sentence with one of these, and another option, takes back an answer.
DOUBTS = CONDITIONS | _set(
    "or either both maybe perhaps possibly possible could might may can alternatively otherwise actually wait sure "
    "equally correction but however though although too also well sorry mean meant instead rather no probably likely "
    "plausible seems looks resembles right correct answer answers option options"
)
# These options describe nothing, so to name one is always to offer it.
TRUTH_VALUES = _set("yes no true false")

# Options that are also everyday words, as in "There is no dog". They count at a clause's end, or before a FOLLOWER.
EVERYDAY_WORDS = _set("no none a i")
FOLLOWERS = SUBJECTS | TURNS | CONDITIONS | _set("or and as since is of the otherwise wait sorry actually")
# "There is no" is the start of a sentence that was cut off.
EXISTENCE = frozenset([("there", "is"), ("there", "are")])

# Sentences that come before an answer, and are no part of it.
COURTESIES = frozenset(["sure", "certainly", "of course", "okay", "ok"])
