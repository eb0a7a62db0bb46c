"""The earlier names, until their callers have moved."""

from terafit.learner.models.text.word_lists import load_word_lists

with_word_lists = load_word_lists
