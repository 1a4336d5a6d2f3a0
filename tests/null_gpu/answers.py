"""Ends each generated answer after a few tokens. A search that reads only zeros would never see its `</s>`."""

from mi_fast.models.ofa.tokens.vocabulary import EOS

_USUAL_STEPS = 4
_SOME_TOKEN = 100


def patch(search_module):
    collect_finished = search_module._Search._collect_finished

    def collect_or_end(search, candidates):
        going = collect_finished(search, candidates)
        steps = search.beams.history.shape[2]
        if steps < min(max(_USUAL_STEPS, search.settings.min_tokens + 1), search.steps):
            return going
        for hypotheses in search.finished:
            hypotheses.append(search_module.Hypothesis([_SOME_TOKEN] * (steps - 1) + [EOS], score=0.0, logprob=0.0))
        return []

    search_module._Search._collect_finished = collect_or_end
