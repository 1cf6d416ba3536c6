"""The leak detector: the model's call syntax, written as text.

`scanner` finds the markers in a stream of text, `quoting` knows whether a marker is inside a quotation,
and `rules` judges it by its `site`: what stands on either side. Calls have a check of their own, `arguments`.
"""
