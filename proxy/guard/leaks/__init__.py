"""The leak detector: the model's call syntax, written as text.

`scanner` finds markers in a stream of text with the patterns of `search`, and `quoting` knows whether one is inside a
quotation. For Harmony, `marker` takes apart the text around it, and `evidence` weighs that. The syntaxes of other
models are the table in `families`, and `foreign` judges them. Calls have a check of their own, `arguments`.
"""
