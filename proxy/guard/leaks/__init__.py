"""The leak detector: the model's call syntax, written as text.

`scanner` finds markers in a stream of text, and `quoting` knows whether one is inside a quotation. `marker` takes
apart the text around it, and `evidence` weighs that. Calls have a check of their own, `arguments`.
"""
