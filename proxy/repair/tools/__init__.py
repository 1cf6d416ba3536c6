"""Tools that upstream refuses.

Each repair has two halves. A `find_` function reads the error, and returns what is wrong in terms that can be cached.
The other half changes every tool that has that fault, in this turn and in later ones.
"""
