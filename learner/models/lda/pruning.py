"""The earlier names, until their callers have moved."""

from terafit.learner.models.text.pruning import no_words_message, prune_words

choose_words, nothing_left = prune_words, no_words_message
