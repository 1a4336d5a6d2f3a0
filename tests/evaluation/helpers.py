from mi_fast.evaluation import scoring


def score_file(path):
    """As scores.json holds them."""
    return scoring.score_file(path).to_json()
