"""For an error that no rule knows: plainer histories, until upstream accepts one.

`steps.py` lists the steps and orders the trials, and `search.py` goes through them. The other modules are the steps.
"""
